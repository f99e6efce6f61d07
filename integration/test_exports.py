"""What `export` writes passes other people's checks, and what real Phoenix and MLflow servers export reads back."""

import os
import subprocess

import duckdb
import pytest
import urllib3

from integration.environments import PUBLIC_DATA, ROOT, environment, wait_for
from integration.mlflow import OFFLINE, running_mlflow
from integration.otlp_parts import CAPTURES, RUNTREE
from integration.phoenix import REQUIREMENTS, running_phoenix
from integration.validators import atif_faults, chat_faults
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
