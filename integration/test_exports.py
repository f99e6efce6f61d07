"""What `export` writes passes other people's checks, and what real Phoenix and MLflow servers export reads back."""

import json
import os
import subprocess
from itertools import pairwise

import duckdb
import pytest
import urllib3

from integration.environments import PUBLIC_DATA, ROOT, environment, wait_for
from integration.mlflow import OFFLINE, running_mlflow
from integration.otlp_parts import CAPTURES, RUNTREE
from integration.phoenix import REQUIREMENTS, running_phoenix
from integration.validators import atif_faults, atif_file_faults, chat_faults, template_faults
from otel_runtree import convert
from otel_runtree.analysis.exports.runs import agent_runs
from otel_runtree.otlp import otlp_json, otlp_proto
from tests.aside_items import with_asides, with_scripted_roles

RECORDINGS = sorted(path.parent for path in ROOT.glob("tests/corpus/*/*/traces.jsonl"))
SENT = ("langgraph-openinference", "openai-agents-openinference", "pydantic-ai", "vercel-ai", "strands")
SENT += ("crewai-openllmetry", "langgraph-langfuse")


@pytest.fixture(scope="module")
def items(tmp_path_factory):
    """A file of every recording's items, and those items."""
    path = tmp_path_factory.mktemp("items") / "items.jsonl"
    made = {item.id: item for folder in RECORDINGS for item in convert(*folder.glob("*.jsonl"))}
    made |= {item.id: item for item in (with_asides(), with_scripted_roles())}
    if PUBLIC_DATA.is_dir():
        files = [PUBLIC_DATA / "public" / name for name in ("airline-chats.jsonl", "langfuse-download.json")]
        made |= {item.id: item for item in convert(*files)}
    path.write_bytes(b"".join(item.to_json() + b"\n" for item in made.values()))
    return path, list(made.values())


def export(path, *arguments):
    environment = os.environ | {"XDG_CACHE_HOME": str(path.parent / "cache")}
    done = subprocess.run([*RUNTREE, "export", path, *arguments], capture_output=True, text=True, env=environment)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_harbor_accepts_every_trajectory(items):
    lines = export(items[0], "--format", "atif")
    assert lines.count("\n") == len(items[1])
    assert atif_faults(lines) == []
    assert atif_faults(lines.partition("\n")[0].replace('"step_id": 2', '"step_id": 3'))


def test_harbor_loads_each_file_of_a_folder(items, tmp_path):
    export(items[0], "--format", "atif", "--out", f"{tmp_path}/trajectories/")
    files = sorted((tmp_path / "trajectories").iterdir())
    assert len(files) == len(items[1])
    (tmp_path / "two.json").write_bytes(files[0].read_bytes() + files[1].read_bytes())
    [fault] = atif_file_faults([*files, tmp_path / "two.json"])
    assert "two.json" in fault


def outline(value):
    """A JSON Schema's types and the keywords that go with them, without the names of its properties."""
    if not isinstance(value, dict):
        return {type(value).__name__}
    properties = value.get("properties")
    inner = [*(properties.values() if isinstance(properties, dict) else ()), *filter(None, [value.get("items")])]
    own = (str(value.get("type")), *sorted(value.keys() - {"title", "description"}))
    return {own}.union(*map(outline, inner))


def of_every_shape(lines):
    """Rendering is slow, so a chat is taken only if it has a new sequence of two messages or a new kind of schema."""
    seen, chosen = set(), []
    for line in sorted(lines.splitlines(keepends=True), key=len):
        chat = json.loads(line)
        kinds = [
            (message["role"], bool(message["content"]), len(message.get("tool_calls", ())[:2]), *sorted(message))
            for message in chat["messages"]
        ]
        shapes = set(pairwise([None, *kinds, None]))
        shapes = shapes.union(*(outline(tool["function"]["parameters"]) for tool in chat.get("tools", ())))
        if shapes - seen:
            seen |= shapes
            chosen.append(line)
    return chosen


def test_every_template_of_trl_that_takes_tools_renders_each_call_with_its_own_result(items):
    chats = of_every_shape(export(items[0], "--format", "trl", "--with-history"))
    assert len(chats) > 20
    faults = template_faults("".join(chats))
    assert len(faults) > 100
    # These formats have no place for words beside a call, and `export` says so.
    omitting = ("gptoss", "llama3_1", "llama3_2", "muse_glimmer", "deepseekv3_training")
    assert faults == {name: ["missing: beside"] if name.startswith(omitting) else [] for name in faults}


def test_only_the_templates_of_gpt_oss_and_llama_cannot_take_parallel_calls(tmp_path):
    path = tmp_path / "traces.jsonl"
    path.write_bytes((CAPTURES["pydantic-ai"] / "traces.jsonl").read_bytes())
    faults = template_faults(export(path, "--format", "trl", "--parallel-calls", "--agent", "researcher"))
    failing = {name.removesuffix("_training") for name, found in faults.items() if set(found) - {"missing: beside"}}
    assert failing == {"gptoss", "llama3_1", "llama3_2"}


def test_mistrals_validator_accepts_every_chat(items):
    lines = export(items[0], "--format", "openai-chat", "--with-history") + export(items[0], "--format", "openai-chat")
    assert lines.count("\n") > 2 * len(items[1])
    assert chat_faults(lines) == []
    assert chat_faults(lines.replace('"tool_call_id": "', '"tool_call_id": "x'))


@pytest.mark.parametrize("form", ["parquet", "csv"])
def test_duckdb_sums_the_tables_to_the_items_totals(items, tmp_path, form):
    export(items[0], "--format", form, "--out", tmp_path)
    columns = ("input_tokens", "output_tokens", "cache_read_tokens", "cost_usd")
    totals = [sum(getattr(item.usage, column, 0) or 0 for item in items[1]) for column in columns]
    sums = ", ".join(f"sum({column})" for column in columns)
    for table in ("items", "runs"):
        assert duckdb.sql(f"SELECT {sums} FROM '{tmp_path}/{table}.{form}'").fetchall()[0] == pytest.approx(totals)
    [(turns,)] = duckdb.sql(f"SELECT count(*) FROM '{tmp_path}/turns.{form}' WHERE NOT replayed").fetchall()
    assert turns == sum(not turn.context for item in items[1] for turn in item.conversation)


def send_captures(port):
    count = 0
    for name in SENT:
        lines = (CAPTURES[name] / "traces.jsonl").read_bytes().splitlines()
        spans = [span for line in lines for span in otlp_json.decode_traces(line).records]
        headers = {"Content-Type": "application/x-protobuf", "x-mlflow-experiment-id": "0"}
        url, body = f"http://127.0.0.1:{port}/v1/traces", otlp_proto.encode_traces(spans)
        assert urllib3.request("POST", url, body=body, headers=headers, timeout=120).status == 200
        count += len({span.span_id for span in spans})
    return count


def saved_by(python, script, port, folder):
    folder.mkdir()
    command = [python, ROOT / "integration" / "clients" / script, f"http://127.0.0.1:{port}", folder]
    subprocess.run(command, check=True, cwd=folder.parent, env={"HOME": str(folder.parent), **OFFLINE})
    return sorted(folder.iterdir())


def essentials(item):
    """Neither tool exports a span's scope, so a framework's own wrappers may stay in the tree as steps."""
    agents = agent_runs(item)
    work = [run for run in item.run_tree if run.kind or run.run_type != "chain"]
    runs = {(run.span_id, run.name, run.status, getattr(agents.get(run.parent_id), "name", None)) for run in work}
    return [(turn.turn_id, turn.step_type, turn.agent_id, turn.text) for turn in item.conversation], runs, item.usage


def assert_read_back(files):
    sent = [item for name in SENT for item in convert(CAPTURES[name] / "traces.jsonl")]
    for file in files:
        back = {item.id: item for item in convert(file)}
        for item in sent:
            assert essentials(back[item.id]) == essentials(item), file.name


def test_each_of_phoenixs_exports_reads_back(tmp_path):
    with running_phoenix(tmp_path / "server") as phoenix:
        count = send_captures(phoenix.http_port)
        wait_for(lambda: phoenix.stored_spans() == count, "Phoenix to store the spans")
        python = environment("phoenix", *REQUIREMENTS) / "python"
        files = saved_by(python, "phoenix_exports.py", phoenix.http_port, tmp_path / "saved")
    assert len(files) == 6
    assert_read_back(files)


def test_each_of_mlflows_exports_reads_back_with_its_session_and_feedback(tmp_path):
    with running_mlflow(tmp_path / "server") as mlflow:
        send_captures(mlflow.port)
        files = saved_by(mlflow.python, "mlflow_exports.py", mlflow.port, tmp_path / "saved")
    assert len(files) == 4
    assert_read_back(files)
    for file in files:
        [item] = (item for item in convert(file) if item.agent_name == "clerk")
        assert (item.session_id, item.user_id) == ("chat-7", "user-3")
        assert [(score.name, score.value, score.comment) for score in item.scores] == [("helpful", 0.5, "Terse.")]
