"""Redaction as the builder applies it, on recorded traces."""

import json
from pathlib import Path

import msgspec
import pytest

from otel_runtree.model.settings import resolve
from otel_runtree.model.span import Trace
from otel_runtree.otlp import otlp_json
from otel_runtree.pipeline.build import ItemBuilder, ItemSettings
from tests.builders import agent, assistant, call, captures, llm, user
from tests.slow import mostly_slow

CORPUS = Path(__file__).parents[2] / "corpus"
SCENARIO = json.loads((CORPUS / "scenario.json").read_text("utf-8"))
STEPS = [step for played in SCENARIO["agents"].values() for step in played["steps"]]
SAID = [
    SCENARIO["task"],
    *(agent["instructions"] for agent in SCENARIO["agents"].values()),
    *(step["say"] for step in STEPS),
    *(text for step in STEPS for call in step["calls"] for key, text in call.items() if key != "tool"),
]
KEY = "ghp_" + "q7Zx0Lm3Vb9Tn2Kd5Rw8Hs1Fj4Gp6Yc0Ue3I"
every_capture = pytest.mark.parametrize("capture", mostly_slow(captures()), ids=lambda path: path.name)


def records_of(capture, swap=("", "")):
    decoders = {"traces.jsonl": otlp_json.decode_traces, "logs.jsonl": otlp_json.decode_logs}
    return [
        record
        for name, decode in decoders.items()
        if (capture / name).exists()
        for line in (capture / name).read_text("utf-8").replace(*swap).splitlines()
        for record in decode(line.encode()).records
    ]


def finished(records, **settings):
    """The largest trace, as an item and as the spans that would be forwarded."""
    trace_ids = [record.trace_id for record in records]
    trace_id = max(set(trace_ids), key=trace_ids.count)
    builder = ItemBuilder(resolve(ItemSettings, settings | {"keep_attributes": "*"}), with_spans=True)
    return builder.build(Trace(trace_id, [record for record in records if record.trace_id == trace_id]))


@every_capture
def test_a_key_reaches_neither_the_item_nor_a_forwarded_span(capture):
    done = finished(records_of(capture, ("Lisbon", KEY)))
    assert done.item.redactions.keys() == {"api_key"}
    assert KEY[:12] not in repr(done)


@every_capture
def test_without_content_nothing_said_is_left_but_the_tree_and_usage_are(capture):
    records = records_of(capture)
    whole, bare = finished(records), finished(records, content=False)
    assert whole.item.redactions == {}
    left = repr(bare)
    assert [text for text in SAID if text[:10] in left] == []
    assert [msgspec.structs.replace(run, error=None) for run in bare.item.run_tree] == [
        msgspec.structs.replace(run, error=None) for run in whole.item.run_tree
    ]


def test_half_a_surrogate_pair_costs_one_character():
    done = finished(records_of(CORPUS / "captures/pydantic-ai", ("Lisbon", "\\ud83d")))
    assert json.loads(done.item.to_json())["task_description"] == SCENARIO["task"].replace("Lisbon", "\ufffd")
    assert "\ufffd" in msgspec.json.encode(done.spans).decode()


def test_a_password_that_is_a_number_is_masked_in_attributes_and_forwarded_spans_too():
    top = agent("clerk", None, 0, 9)
    asking = llm(top, 1, 2, [user("Let me in")], assistant(call("unlock", "c1", password=73914826)))
    done = finished([top, asking])
    assert "73914826" not in repr(done.item) + repr(done.spans)
