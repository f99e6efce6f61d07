"""An item of format version 1 that uses every key. Every release must open it, whole: never edit the sample."""

import json
from pathlib import Path

import jsonschema
import msgspec
import pytest

import otel_runtree

SAMPLE = Path(__file__).with_name("item-1.json")
WRITTEN = json.loads(SAMPLE.read_bytes())


@pytest.fixture(params=["as indented", "as one line"])
def item(request, tmp_path):
    line = tmp_path / "items.jsonl"
    line.write_text(json.dumps(WRITTEN, separators=(",", ":")) + "\n")
    (item,) = otel_runtree.convert(SAMPLE if request.param == "as indented" else line)
    return item


def test_it_is_written_back_as_it_was(item):
    assert item.to_dict() == json.loads(item.to_json()) == WRITTEN


def test_each_key_is_understood_rather_than_carried_along(item):
    parts = [(item, WRITTEN)]
    for key in ("agents", "conversation", "run_tree"):
        parts += zip(getattr(item, key), WRITTEN[key], strict=True)
    for part, written in parts:
        assert json.loads(msgspec.json.encode({key: getattr(part, key) for key in written})) == written


def test_the_published_schema_accepts_it():
    jsonschema.validate(WRITTEN, json.loads((SAMPLE.parents[2] / "docs/item.schema.json").read_bytes()))


def test_an_item_of_a_later_version_is_refused(tmp_path):
    later = tmp_path / "later.json"
    later.write_text(json.dumps(WRITTEN | {"schema_version": 1000}))
    with pytest.raises(otel_runtree.ConvertError, match=r"schema_version 1000.*upgrade"):
        list(otel_runtree.convert(later))


def test_the_keys_that_were_added_to_version_1_are_understood_too():
    written = json.loads(SAMPLE.with_name("item-1-more-keys.json").read_bytes())
    item = otel_runtree.Item.from_json(json.dumps(written))
    assert item.to_dict() == written
    assert not any(part.extra for part in (item, *item.agents, *item.conversation, *item.run_tree))
