import pytest
from msgspec.structs import replace

from otel_runtree.drivers.live import compact
from otel_runtree.drivers.live.journal.codec import pack, unpack_entries, unpack_trace
from otel_runtree.model.span import Trace
from otel_runtree.otlp.otlp_json import decode_traces
from otel_runtree.pipeline.build import ItemBuilder, ItemSettings
from tests.drivers.live.agents import ROOT, record
from tests.slow import mostly_slow

CAPTURES = sorted(path.parent for path in ROOT.glob("tests/corpus/*/*/traces.jsonl"))


def built(records, **settings):
    finished = unpack_trace(
        pack(ItemBuilder(ItemSettings(**settings), with_spans=True).build_session("a", [Trace("a", records)]))
    )
    spans = [
        replace(one.span, attributes=dict(one.span.attributes), events=list(one.span.events)) for one in finished.spans
    ]
    return replace(finished, spans=[replace(one, span=span) for one, span in zip(finished.spans, spans, strict=True)])


@pytest.fixture(autouse=True)
def every_text_is_long(monkeypatch):
    monkeypatch.setattr(compact, "_LONG_TEXT", 20)


@pytest.mark.parametrize("capture", mostly_slow(CAPTURES), ids=lambda path: path.name)
def test_a_compacted_trace_gives_the_same_item_and_spans(capture):
    lines = [line for file in sorted(capture.glob("*.jsonl")) for line in file.read_bytes().splitlines()]
    packed = pack([entry for line in lines for entry in decode_traces(line).records])
    assert built(list(map(compact.Compactor().compact, unpack_entries(packed)))) == built(unpack_entries(packed))


@pytest.mark.parametrize("settings", [{}, {"content": False}, {"keep_attributes": ("*",)}])
def test_a_packed_text_is_redacted_like_any_other(settings):
    spans = [record(1, 1), record(1, 2, result="🙂 the key is ghp_" + "a1B2" * 9)]
    assert built(list(map(compact.Compactor().compact, spans)), **settings) == built(spans, **settings)
