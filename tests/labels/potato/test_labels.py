import csv
import io
import json

import pytest
from click.testing import CliRunner
from msgspec.structs import replace

from otel_runtree.cli import main
from tests.potato_items import ASK, REPORT, ROOT, TOOL, TRACE_ID, delegation


def on_turns(scheme, answers):
    return [{"schema": scheme, "name": "_data"}, json.dumps({"v": 1, "turns": answers})]


VERDICT = [{"schema": "verdict", "name": "success"}, "success"]
FAULTS = on_turns("faults", {f"{ASK}:call0": {"agent_id": "scout", "step_type": "action", "values": ["slow", "rude"]}})
RATING = on_turns("rating", {f"{REPORT}:answer": {"value": 4}})


def project(folder, answers, item=None, user="ann"):
    (folder / "item.json").write_bytes((item or delegation()).to_json())
    home = folder / ".potato/labels" / user
    home.mkdir(parents=True, exist_ok=True)
    (home / "user_state.json").write_text(json.dumps({"user_id": user, "instance_id_to_label_to_value": answers}))


def ingest(folder, potato_id, data):
    record = {"id": potato_id, "source": "trace_ingestion", "data": data | {"id": potato_id}}
    (folder / ".potato/labels/runtime_items.jsonl").write_text(json.dumps(record) + "\n")


def labels(folder, *flags):
    return CliRunner().invoke(main, ["labels", str(folder), *flags])


def rows(result, *columns):
    return [tuple(json.loads(line)[column] for column in columns) for line in result.stdout.splitlines()]


def test_each_label_is_a_row_with_its_trace_span_agent_and_tool(tmp_path):
    project(tmp_path, {TRACE_ID: [VERDICT, FAULTS, RATING, on_turns("cleared", {})]})
    result = labels(tmp_path)
    assert rows(result, "scheme", "value", "span_id", "run_id", "agent", "tool", "text") == [
        ("verdict", "success", ROOT, "run-lead", "lead", None, None),
        ("faults", "slow", TOOL, "run-forecast-1", "scout", "forecast", 'forecast(city="Oslo")'),
        ("faults", "rude", TOOL, "run-forecast-1", "scout", "forecast", 'forecast(city="Oslo")'),
        ("rating", 4, REPORT, "run-llm-3", "scout", None, "It snows."),
    ]
    assert set(rows(result, "annotator", "trace_id", "missing")) == {("ann", TRACE_ID, None)}
    assert result.exit_code == 0


def test_the_summary_counts_per_agent_and_tool(tmp_path):
    for user in ["ann", "bo"]:
        project(tmp_path, {TRACE_ID: [FAULTS]}, user=user)
    result = labels(tmp_path, "--summary")
    assert rows(result, "by", "name", "value", "count")[1:3] == [
        ("agent", "scout", "slow", 2),
        ("tool", "forecast", "rude", 2),
    ]
    assert "forecast  faults  rude (2), slow (2)" in result.stderr


def test_labels_whose_turn_or_item_is_gone_are_reported(tmp_path):
    other = "9" * 32
    project(tmp_path, {TRACE_ID: [FAULTS], other: [VERDICT]}, delegation(conversation=[]))
    result = labels(tmp_path)
    assert rows(result, "missing", "trace_id", "span_id", "agent")[1:] == [
        ("turn", TRACE_ID, ASK, "scout"),
        ("item", other, None, None),
    ]
    assert "the turn of 2 labels is gone" in result.stderr


def test_a_webhook_label_joins_the_copy_that_the_annotator_saw_unless_the_folder_has_the_item(tmp_path):
    potato_id = f"webhook_{TRACE_ID}-r2"
    project(tmp_path, {potato_id: [FAULTS]}, delegation(conversation=[]))
    ingest(tmp_path, potato_id, delegation(trace_id=TRACE_ID).to_dict())
    columns = "item_id", "trace_id", "span_id", "missing", "stale"
    assert rows(labels(tmp_path), *columns)[0] == (potato_id, TRACE_ID, TOOL, "turn", True)
    (tmp_path / "item.json").unlink()
    assert rows(labels(tmp_path), *columns)[0] == (potato_id, TRACE_ID, TOOL, None, False)


def test_turns_without_ids_are_found_by_position(tmp_path):
    item = delegation()
    item.conversation = [replace(turn, turn_id=None) for turn in item.conversation]
    project(tmp_path, {TRACE_ID: [on_turns("note", {"t5": {"value": "cold"}})]}, item)
    assert rows(labels(tmp_path), "text", "tool") == [("Snow.", "forecast")]


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1", "@A1", "\t=1", "  =1"])
def test_csv_holds_no_formula(tmp_path, text):
    project(tmp_path, {TRACE_ID: [[{"schema": "note", "name": "text_box"}, text]]}, delegation(task_description="=A1"))
    [row] = csv.DictReader(io.StringIO(labels(tmp_path, "--format", "csv").stdout))
    assert (row["value"], row["option"], row["task"]) == (f"'{text}", "", "'=A1")


def test_a_csv_file_keeps_other_scripts_and_line_ends(tmp_path):
    project(tmp_path, {TRACE_ID: [[{"schema": "note", "name": "text_box"}, '雪,\n"snø" \ud83d']]})
    labels(tmp_path, "--out", str(tmp_path / "labels.csv"))
    with (tmp_path / "labels.csv").open(encoding="utf-8-sig", newline="") as file:
        assert [row["value"] for row in csv.DictReader(file)] == ['雪,\n"snø" \ufffd']


def test_a_broken_state_costs_only_its_own_labels(tmp_path):
    project(tmp_path, {TRACE_ID: [[{"schema": "faults", "name": "_data"}, '{"turns": '], VERDICT]})
    project(tmp_path, "nonsense", user="bo")
    result = labels(tmp_path)
    assert rows(result, "annotator", "scheme") == [("ann", "verdict")]
    assert "bo/user_state.json" in result.stderr
    assert "scheme faults" in result.stderr
    assert result.exit_code == 1


def test_a_project_of_ones_own_is_read_where_it_is(tmp_path):
    project(tmp_path, {TRACE_ID: [FAULTS]})
    (tmp_path / ".potato/labels").rename(tmp_path / "annotation_output")
    (tmp_path / ".potato").rmdir()
    result = labels(tmp_path)
    assert rows(result, "span_id", "missing") == [(TOOL, None)] * 2
    assert result.exit_code == 0


def test_a_file_that_cannot_be_read_is_named_when_an_item_is_lacking(tmp_path):
    project(tmp_path, {TRACE_ID: [VERDICT]})
    (tmp_path / "item.json").write_bytes(delegation().to_json()[:90])
    result = labels(tmp_path)
    assert rows(result, "missing") == [("item",)]
    assert "item.json" in result.stderr
    assert result.exit_code == 1


@pytest.mark.parametrize("name", ["labels.jsonl", "item.json"])
def test_labels_are_not_written_where_they_would_be_taken_for_items(tmp_path, name):
    project(tmp_path, {TRACE_ID: [VERDICT]})
    assert "write it elsewhere" in labels(tmp_path, "--out", str(tmp_path / name)).stderr
    assert rows(labels(tmp_path, "--out", "-"), "missing") == [(None,)]


def test_the_folder_of_the_output_is_made_or_the_failure_named(tmp_path):
    project(tmp_path, {TRACE_ID: [VERDICT]})
    labels(tmp_path, "--out", str(tmp_path / "new/labels.csv"))
    assert "verdict" in (tmp_path / "new/labels.csv").read_text("utf-8")
    assert "cannot write" in labels(tmp_path, "--out", str(tmp_path / "item.json/labels.csv")).stderr


def test_a_folder_that_was_never_annotated_says_so(tmp_path):
    result = labels(tmp_path)
    assert "no Potato project" in result.stderr
    assert result.exit_code == 1
