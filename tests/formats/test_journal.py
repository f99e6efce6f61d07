"""Every release must open the journals that earlier ones wrote, and deliver all that they hold."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import msgspec
import pytest
import zstandard

from otel_runtree import RunTreeSpanProcessor
from otel_runtree.drivers.live.journal import codec
from otel_runtree.drivers.live.journal.journal import Journal
from otel_runtree.model.span import LogRecord, Trace
from otel_runtree.pipeline.build import ItemBuilder, ItemSettings
from tests.builders import agent, tokens
from tests.drivers.live.agents import codes_of, eventually, items_in, record, tools_of
from tests.drivers.sidecar.running import runtree, serving
from tests.sinks.otlp.receivers import receiving

SAMPLE = Path(__file__).with_name("journal-1.sql").read_text("utf-8")
BACKLOG_ITEM = json.loads(Path(__file__).with_name("journal-1-backlog.json").read_bytes())
OPEN, RETAINED, BACKLOG, REFUSED, SET_ASIDE, EXPIRED = range(1, 7)


def name(trace_number):
    return f"{trace_number:032x}"


@pytest.fixture(scope="module")
def backend():
    with receiving("protobuf") as receiver:
        yield receiver


@pytest.fixture(scope="module")
def sidecar(tmp_path_factory, backend):
    folder = tmp_path_factory.mktemp("journal")
    (folder / "state").mkdir()
    dump = SAMPLE.replace("/srv/runs", str(folder / "runs")).replace("otlp+http://backend.example:4318", backend.url)
    with closing(sqlite3.connect(folder / "state/journal.sqlite")) as database:
        database.executescript(dump)
    with serving(folder, "--to", backend.url, "--retention", "1e9", "--gap-wait", "0.1") as served:
        yield served


def forwarded(backend, trace_number):
    def spans():
        return {int(span.span_id, 16): span for span in backend.taken if span.trace_id == name(trace_number)}

    return eventually(spans)


def test_an_open_trace_is_finished_by_its_root(sidecar):
    sidecar.send(record(OPEN, 1))
    item = sidecar.item(OPEN)
    assert (item["task_description"], tools_of(item)) == ("Book me a seat.", ["tool2", "tool4"])
    assert (item["usage"]["input_tokens"], item["complete"]) == (120, False)
    assert "span 5: it has no name" in [warning["message"] for warning in item["warnings"]]


def test_a_retained_trace_is_revised_and_only_its_new_span_forwarded(sidecar, backend):
    sidecar.send(record(RETAINED, 4))
    item = sidecar.item(RETAINED)
    assert (item["revision"], tools_of(item), item["complete"]) == (2, ["tool2", "tool4"], True)
    assert list(forwarded(backend, RETAINED)) == [4]


def test_the_backlog_is_delivered_whole(sidecar, backend):
    assert eventually(lambda: sidecar.items().get(BACKLOG_ITEM["id"])) == BACKLOG_ITEM
    spans = forwarded(backend, BACKLOG)
    kinds = {number: span.attributes["openinference.span.kind"] for number, span in spans.items()}
    assert (kinds, spans[3].attributes["llm.token_count.total"]) == ({1: "AGENT", 2: "TOOL", 3: "LLM"}, 127)
    assert (spans[2].status_message, spans[2].attributes["place"]) == ("sold out", {"city": "Évora"})


def test_what_was_refused_or_set_aside_is_listed_and_sent_again(sidecar):
    listed = runtree(sidecar.folder, "refused", "--state", "state", "--json", "--retry").stdout.splitlines()
    assert [(row["id"], row["time"], row["cause"]) for row in map(json.loads, listed)] == [
        (name(REFUSED), "2025-06-15T15:06:42Z", "no thanks"),
        (name(SET_ASIDE), "2025-06-15T15:06:43Z", "KeyError: 'role'"),
    ]
    assert tools_of(sidecar.item(REFUSED)) == tools_of(sidecar.item(SET_ASIDE)) == ["tool2"]


def test_a_span_of_an_expired_trace_is_a_part(sidecar):
    sidecar.send(record(EXPIRED, 2))
    assert eventually(lambda: sidecar.items().get(f"{name(EXPIRED)}-{2:016x}"))["trace_id"] == name(EXPIRED)


@pytest.mark.parametrize(
    ("query", "unpack"),
    [("SELECT entries FROM chunks", codec.unpack_entries), ("SELECT trace FROM contents", codec.unpack_trace)],
    ids=["spans", "items"],
)
def test_no_stored_field_is_passed_over(query, unpack):
    """Decoding ignores a key that it does not know, so renaming a field would otherwise lose it in silence."""
    with closing(sqlite3.connect(":memory:")) as database:
        database.executescript(SAMPLE)
        blobs = [blob for (blob,) in database.execute(query)]
    stored = [msgspec.msgpack.decode(zstandard.decompress(blob)) for blob in blobs]
    assert stored
    assert [without_usage_attributes(unpack(blob)) for blob in blobs] == stored


def without_usage_attributes(value):
    """The value as MessagePack holds it, less the optional field that reading fills in."""
    plain = msgspec.msgpack.decode(msgspec.msgpack.encode(value))
    for placed in plain.get("spans", ()) if isinstance(plain, dict) else ():
        del placed["usage_attributes"]
    return plain


def test_a_waiting_item_that_lacks_the_usage_attributes_gains_them():
    """Without them, a backend would count the agent's tokens on its own span and again on the span that we add."""
    span = agent("planner", None, 0, 9, tokens(10, 2))
    trace = ItemBuilder(ItemSettings(), with_spans=True).build(Trace(span.trace_id, [span]))
    [placed] = codec.unpack_trace(codec.pack(without_usage_attributes(trace))).spans
    assert placed.usage_attributes == {"gen_ai.usage.input_tokens": None, "gen_ai.usage.output_tokens": None}


def restored(folder, sample):
    with closing(sqlite3.connect(folder / "journal.sqlite")) as database:
        database.executescript(sample)
    return closing(Journal(folder))


def test_format_2_keeps_its_crashes_and_recognises_resent_records(tmp_path):
    with restored(tmp_path, Path(__file__).with_name("journal-2.sql").read_text("utf-8")) as journal:
        assert journal.spans.crashes() == {name(1): 2}
        journal.spans.expire(name(2), 0)
        for number in (2, 3):
            log = LogRecord(name(number), f"{2:016x}", 5, "note", {"a": 1})
            journal.spans.add({name(number): [record(number, 1), log, record(number, 2), record(number, 3)]})
            assert journal.spans.entries(name(number)) == [record(number, 3)]


def test_a_trace_stored_in_format_1_is_recognised_after_it_has_expired(tmp_path):
    with restored(tmp_path, SAMPLE) as journal:
        entries = journal.spans.entries(name(RETAINED))
        journal.spans.expire(name(RETAINED), 0)
        assert entries
        assert journal.spans.add({name(RETAINED): entries}) == []


def test_format_3_and_its_spool_are_resumed(tmp_path):
    """The spool has the rest of trace 1, a trace with a torn frame and a loss, and in its second file a third trace."""
    slot = shutil.copytree(Path(__file__).with_name("spool-1"), tmp_path / "state/slot-0")
    with restored(slot, Path(__file__).with_name("journal-3.sql").read_text("utf-8")) as journal:
        results = [span.attributes.get("gen_ai.tool.call.result") for span in journal.spans.entries(name(1))]
        assert results == [None, page := "a line of the page\n" * 300, page + "more"]
    RunTreeSpanProcessor(tmp_path / "runs", state=tmp_path / "state").shutdown()
    items = [item for _, item in sorted(items_in(tmp_path / "runs").items())]
    assert [(item["id"], item["revision"], item["complete"], tools_of(item)) for item in items] == [
        (name(1), 2, True, ["tool2", "tool3", "tool4"]),
        (name(2), 1, False, ["tool3"]),
        (name(3), 1, True, ["tool2"]),
    ]
    assert ("dropped_spans" in codes_of(items[1]), list(slot.glob("spool*"))) == (True, [])
