"""`otel-runtree export`."""

import csv
import json

import pyarrow.parquet
import pytest
from click.testing import CliRunner

from otel_runtree.cli import main
from tests.sources.examples import CORPUS, lines

CAPTURE = CORPUS / "captures" / "pydantic-ai"
FORMATS = ["openai-chat", "trl", "atif", "parquet", "csv"]


@pytest.fixture(autouse=True)
def _own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def export(path, form, *arguments, status=0):
    result = CliRunner().invoke(main, ["export", str(path), "--format", form, *map(str, arguments)])
    assert result.exit_code == status, (result.output, result.exception)
    return result


def exported(*arguments):
    return [json.loads(line) for line in export(*arguments).stdout.splitlines()]


def file_of(tmp_path, value):
    (tmp_path / "in.jsonl").write_bytes(lines(value))
    return tmp_path / "in.jsonl"


def test_each_agent_has_a_chat_in_which_parallel_calls_stay_parallel():
    assert len(exported(CAPTURE, "openai-chat")) == 3
    [chat], [for_trl] = (
        exported(CAPTURE, *form, "--agent", "researcher") for form in (["openai-chat"], ["trl", "--parallel-calls"])
    )
    roles = [message["role"] for message in chat["messages"]]
    assert roles == ["system", "user", "assistant", "tool", "tool", "assistant"]
    assert roles == [message["role"] for message in for_trl["messages"]]
    assert [tool["function"]["name"] for tool in chat["tools"]] == ["get_weather", "search_sights"]
    arguments = [line["messages"][2]["tool_calls"][0]["function"]["arguments"] for line in (chat, for_trl)]
    assert arguments == ['{"city": "Lisbon, PT"}', {"city": "Lisbon, PT"}]


def test_for_trl_each_call_has_a_message_and_its_result_follows():
    result = export(CAPTURE, "trl", "--agent", "researcher")
    messages = json.loads(result.stdout)["messages"][2:-1]
    names = [
        message.get("name") or [call["function"]["name"] for call in message["tool_calls"]] for message in messages
    ]
    assert names == [["get_weather"], "get_weather", ["search_sights"], "search_sights"]
    assert "(--parallel-calls keeps them): 1" in result.stderr


def test_a_folder_gets_a_trajectory_in_each_file_whatever_the_ids(tmp_path):
    ids = ["plain", "PLAIN", "../up", "a/b", "a:b", ".hidden", "雪" * 300]
    turns = [{"step_type": "user", "speaker": "user", "text": "Hi"}]
    items = ({"id": item_id, "task_description": "Hi", "conversation": turns} for item_id in ids)
    (path := tmp_path / "in.jsonl").write_bytes(lines(*items))
    export(path, "atif", "--out", f"{tmp_path}/out/")
    export(path, "atif", "--out", tmp_path / "out")
    files = list((tmp_path / "out").iterdir())
    assert sorted(json.loads(file.read_bytes())["trajectory_id"] for file in files) == sorted(ids)
    assert len({file.name.lower() for file in files if not file.name.startswith(".")}) == len(ids)
    export(path, "atif", "--out", tmp_path / "one-file")
    assert (tmp_path / "one-file").read_bytes().count(b"\n") == len(ids)


def test_history_is_left_out_and_counted_or_kept_without_weight(tmp_path):
    words = [("user", "Hello", True), ("agent", "Hi", True), ("user", "Weather?", False), ("agent", "Rain", False)]
    steps = [{"source": source, "message": text, "is_copied_context": copied} for source, text, copied in words]
    path = file_of(tmp_path, {"agent": {"name": "clerk"}, "steps": [*steps, {"source": "user", "message": "Bye"}]})
    [chat] = exported(path, "openai-chat")
    assert [message["content"] for message in chat["messages"]] == ["Weather?", "Rain"]
    said = export(path, "openai-chat").stderr
    assert "keeps them): 2" in said
    assert "last reply left out: 1" in said
    [chat] = exported(path, "openai-chat", "--with-history")
    assert [message.get("weight") for message in chat["messages"]] == [None, 0, None, None]


def test_each_run_holds_only_its_own_usage(tmp_path):
    export(CAPTURE, "parquet", "--out", tmp_path / "t")
    [item], runs = (
        pyarrow.parquet.read_table(tmp_path / f"t/{name}.parquet").to_pylist() for name in ("items", "runs")
    )
    assert sum(run["input_tokens"] or 0 for run in runs) == item["input_tokens"] == 5410
    assert sum(run["cost_usd"] or 0 for run in runs) == pytest.approx(item["cost_usd"])
    assert [(run["name"], run["cost_usd"]) for run in runs if run["is_agent"]] == [
        (name, None) for name in ("orchestrator", "researcher", "booker")
    ]


def test_csv_cells_stay_text_and_a_cut_is_counted(tmp_path):
    chat = [{"role": "user", "content": "=1+1"}, {"role": "assistant", "content": "雪" * 40_000}]
    said = export(file_of(tmp_path, chat), "csv", "--out", tmp_path / "t").stderr
    with (tmp_path / "t/turns.csv").open(encoding="utf-8-sig", newline="") as file:
        assert next(csv.DictReader(file))["text"] == "'=1+1"
    assert "Parquet keeps all): 1" in said


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize(
    ("planted", "flags"), [("sk-ant-api03-" + "Zq7x" * 12, []), ("my own words", ["--no-content"])]
)
def test_no_format_leaks(tmp_path, form, planted, flags):
    text = f"so it is {planted} then"
    call = {"id": "c", "function": {"name": "look", "arguments": json.dumps({"key": text})}}
    tool = {"name": "look", "description": text, "parameters": {"properties": {"key": {"default": text}}}}
    messages = [
        *({"role": role, "content": text} for role in ("system", "user")),
        {"role": "assistant", "content": text, "reasoning_content": text, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c", "content": f"Error: {text}"},
        {"role": "assistant", "content": text},
    ]
    path, out = file_of(tmp_path, {"messages": messages, "tools": [tool], "note": {"a": text}}), tmp_path / "out"
    export(path, form, "--out", out, *flags)
    files = sorted(out.iterdir()) if out.is_dir() else [out]
    read = (lambda file: pyarrow.parquet.read_table(file).to_pylist()) if form == "parquet" else type(out).read_bytes
    written = str(list(map(read, files)))
    assert "look" in written
    assert planted[-12:] not in written


def test_where_chooses_the_runs():
    assert exported(CAPTURE, "atif", "--where", "status = 'error'") == []
    assert len(exported(CAPTURE, "atif", "--where", "status = 'success'")) == 1


def test_slips_are_refused_by_name(tmp_path):
    path = file_of(tmp_path, [{"role": "user", "content": "Hello"}])
    assert "needs a folder" in export(path, "parquet", "--out", tmp_path / "a.parquet", status=2).stderr
    assert "is an input" in export(path, "atif", "--out", path, status=2).stderr
    assert "they have booker, orchestrator" in export(CAPTURE, "trl", "--agent", "boker", status=1).stderr


def test_parallel_calls_share_a_step_where_the_tree_shows_only_agents():
    [run] = exported(CAPTURE, "atif", "--detail", "agents")
    steps = run["subagent_trajectories"][0]["steps"]
    assert [len(step["tool_calls"]) for step in steps if "tool_calls" in step] == [2]


def test_a_number_that_parquet_cannot_hold_costs_only_its_cell(tmp_path):
    item = {"id": "a", "task_description": "Hi", "usage": {"input_tokens": 10**30}, "conversation": []}
    assert "too large for Parquet" in export(file_of(tmp_path, item), "parquet", "--out", tmp_path / "out").stderr
    assert pyarrow.parquet.read_table(tmp_path / "out/items.parquet")["input_tokens"].to_pylist() == [None]
