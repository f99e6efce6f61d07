import json

import pytest

from otel_runtree import ConvertError, convert
from tests.sources.examples import CAPTURES, HAND_WRITTEN, agent_run, items_of, lines, request


def adopted(folder, **changes):
    [item] = items_of(folder, HAND_WRITTEN | changes)
    return item


def test_our_own_items_come_back_byte_for_byte(tmp_path):
    files = [file for capture in CAPTURES for file in capture.glob("*.jsonl")]
    (tmp_path / "secret.json").write_bytes(lines(request(agent_run(question="Use sk-ant-api03-" + "a1B2" * 20))))
    written = [item.to_json() for item in convert(tmp_path / "secret.json", *files)][::-1]
    assert [item.to_json() for item in items_of(tmp_path, b"\n".join(written))] == written
    resaved = json.dumps([json.loads(line) for line in written], indent=1, sort_keys=True).encode()
    assert [item.to_dict() for item in items_of(tmp_path, resaved)] == [json.loads(line) for line in written]


def test_the_newest_revision_of_an_id_wins(tmp_path):
    [item] = items_of(tmp_path, request(agent_run()))
    revisions = [
        item.to_dict() | {"revision": n, "task_description": text} for n, text in [(1, "a"), (3, "b"), (2, "c")]
    ]
    assert [(item.revision, item.task_description) for item in items_of(tmp_path, lines(*revisions))] == [(3, "b")]


def test_a_newer_format_is_refused(tmp_path):
    with pytest.raises(ConvertError, match=r"input.json:1: this item has schema_version 2.*upgrade"):
        adopted(tmp_path, schema_version=2)


def test_a_hand_written_item_keeps_its_own_keys_and_gains_ours(tmp_path):
    item = adopted(tmp_path).to_dict()
    assert {key: item[key] for key in ("id", "difficulty", "usage", "agents")}.items() <= HAND_WRITTEN.items()
    assert [(turn["step_type"], turn["run_id"], turn["text"]) for turn in item["conversation"]] == [
        ("user", "top", "Find a book"),
        ("action", "s", "search()"),
        ("observation", "s", '{"hits":2}'),
    ]
    assert (item["conversation"][1]["turn_id"], item["conversation"][1]["screenshot"]) == ("t1", "a.png")
    assert [(run["run_type"], run["status"]) for run in item["run_tree"]] == [("chain", "success"), ("tool", None)]
    assert (item["run_tree"][1]["extra"], item["metadata_table"], item.get("warnings")) == ({"n": 1}, [], None)


def test_a_turn_range_may_be_written_as_text(tmp_path):
    top, search = HAND_WRITTEN["run_tree"]
    assert adopted(tmp_path, run_tree=[top, search | {"turn_range": ["1", 2.0]}]) == adopted(tmp_path)


def test_converting_a_hand_written_item_again_changes_nothing(tmp_path):
    once = adopted(tmp_path).to_json()
    assert [item.to_json() for item in items_of(tmp_path, once)] == [once]


def test_an_item_without_a_tree_gets_a_root(tmp_path):
    [item] = items_of(
        tmp_path, {"id": 7, "task_description": "Greet", "conversation": [{"speaker": "Agent", "text": "Hi"}]}
    )
    assert (item.id, [(run.id, run.turn_range) for run in item.run_tree]) == ("7", [("run-root", (0, 0))])


@pytest.mark.parametrize(
    "links",
    [[("a", None), ("a", "a")], [("a", "b"), ("b", "a")], [("a", None), ("b", "gone")], [("a,b", None), ("c", "a,b")]],
)
def test_a_tree_that_potato_cannot_draw_is_mended_with_a_warning(tmp_path, links):
    item = adopted(tmp_path, run_tree=[{"id": own, "parent_id": parent} for own, parent in links])
    ids = [run.id for run in item.run_tree]
    assert len(set(ids)) == len(ids) >= 2
    assert "," not in "".join(ids)
    assert all(run.parent_id in ids[:position] for position, run in enumerate(item.run_tree[1:], 1))
    assert {warning.code for warning in item.warnings} == {"mended_item"}


def test_a_run_beneath_a_cycle_keeps_its_parent(tmp_path):
    links = [("top", None), ("leaf", "a"), ("a", "b"), ("b", "a")]
    item = adopted(tmp_path, run_tree=[{"id": own, "parent_id": parent} for own, parent in links])
    assert {run.id: run.parent_id for run in item.run_tree} == {"top": None, "a": "top", "leaf": "a", "b": "a"}


def test_a_tree_too_deep_for_potato_is_flattened_at_the_limit(tmp_path):
    item = adopted(tmp_path, run_tree=[{"id": f"r{n}", "parent_id": f"r{n - 1}" if n else None} for n in range(2000)])
    assert (len(item.run_tree), item.run_tree[299].parent_id, item.run_tree[-1].parent_id) == (2000, "r298", "r298")


def test_half_a_surrogate_pair_does_not_reach_a_sink(tmp_path):
    [item] = items_of(tmp_path, json.dumps(HAND_WRITTEN | {"note": "\ud83d"}).encode())
    assert item.to_dict()["note"] == "\ufffd"
