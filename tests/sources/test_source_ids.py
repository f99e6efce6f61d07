"""An item keeps the ids that reading replaced, and its own ids do not depend on that."""

import json

import jsonschema
import pytest

from otel_runtree import Item, convert
from tests.builders import ROOT
from tests.labels.stores import command
from tests.sources.examples import items_of
from tests.sources.test_langfuse import ASKED, TRACE_ROW, observation

TRACE, RUN = "0b7e5c1a-92d4-4f6b-8a31-5e2c7d9f0a14", "6f1d2e3c-4b5a-4c79-9e80-1a2b3c4d5e6f"
TIMES = {"start_time": "2026-09-21T10:00:00Z", "end_time": "2026-09-21T10:00:02Z"}


def flat(trace_id, span_id):
    attributes = {"openinference.span.kind": "LLM", "input.value": "Is it in?", "output.value": "Yes."}
    return {"trace_id": trace_id, "span_id": span_id, "name": "chat", "attributes": attributes, **TIMES}


LANGSMITH = {"id": RUN, "trace_id": TRACE, "run_type": "llm", "name": "chat", "inputs": {"messages": ASKED}, **TIMES}


@pytest.mark.parametrize("row", [flat(TRACE, RUN), LANGSMITH, observation(id=RUN, traceId=TRACE)], ids=range(3))
def test_uuids_are_kept_beside_the_ids_that_were_made_of_them(tmp_path, row):
    [item] = items_of(tmp_path, [row])
    assert (item.id, item.run_tree[-1].span_id) == (TRACE.replace("-", ""), "9481364b6f0edff6")
    ids = item.source_ids[item.id]
    assert (ids.trace_id, ids.span_ids) == (TRACE, {item.run_tree[-1].span_id: RUN})
    assert Item.from_json(json.dumps(item.to_dict(), indent=1)).source_ids == item.source_ids
    jsonschema.validate(item.to_dict(), json.loads((ROOT / "docs/item.schema.json").read_bytes()))


@pytest.mark.parametrize("span_id", ["b2" * 8, "0x" + "B2" * 8, "2b", "srKysrKysrI="])
def test_another_spelling_of_the_same_bytes_is_not_kept(tmp_path, span_id):
    [item] = items_of(tmp_path, [flat("5a" * 16, span_id)])
    assert item.source_ids == {}


@pytest.mark.parametrize("settings", [{"redact_patterns": ["Ana"]}, {"content": False}], ids=str)
def test_private_words_in_an_id_are_left_out_also_of_a_stored_item(tmp_path, settings):
    (tmp_path / "spans.json").write_text(json.dumps([flat("what did Ana order today", "the answer that Ana got")]))
    [stored] = convert(tmp_path / "spans.json")
    (tmp_path / "item.json").write_bytes(stored.to_json())
    for name in ("spans.json", "item.json"):
        [item] = convert(tmp_path / name, **settings)
        ids = item.source_ids[item.id]
        assert (ids.trace_id, list(ids.span_ids.values())) == (None, [None])
        assert b"Ana" not in item.to_json()


@pytest.mark.parametrize("flags", [[], ["--no-content"], ["--redact-patterns", "order"]], ids=str)
def test_an_item_that_is_built_again_from_its_kept_spans_has_the_same_ids(tmp_path, flags):
    download = TRACE_ROW | {"id": "order-17", "observations": [observation(id=RUN, traceId="order-17")]}
    (tmp_path / "export.json").write_text(json.dumps(download))
    command("convert", tmp_path / "export.json", "--to", tmp_path / "runs", "--keep-spans", *flags)
    [item], [again] = convert(tmp_path / "runs"), convert(*(tmp_path / "runs/.spans").glob("*.jsonl*"))
    assert again.source_ids == item.source_ids
    assert item.source_ids[item.id].trace_id == (None if "order" in flags else "order-17")
