"""Recordings of the real Codex and Gemini CLI. Each folder's `script.json` has the right tokens."""

import json

import pytest

import otel_runtree
from tests.builders import CORPUS, turns
from tests.drivers.live.agents import eventually
from tests.drivers.sidecar.running import TRANSPORTS, serving

RECORDINGS = CORPUS / "coding-agents"
PROMPT = "You are the shopkeeper. Is the blue kettle in stock?"
COMMANDS = {"codex": "exec_command", "gemini-cli": "run_shell_command"}
ROUTES = [
    *((name, route) for name in COMMANDS for route in ("logs", "traces", "logs traces", "traces logs")),
    *(("codex", route) for route in ("rollout", "rollout logs", "traces rollout", "logs traces rollout")),
]


def files(name, route):
    return [path for kind in route.split() for path in sorted((RECORDINGS / name).glob(f"{kind}*.jsonl"))]


def scripted(name):
    agents = json.loads((RECORDINGS / name / "script.json").read_bytes())["agents"].values()
    usages = [step["usage"] for agent in agents for step in agent["steps"]]
    return len(usages), *(sum(usage[key] for usage in usages) for key in ("input", "output", "cached"))


@pytest.mark.parametrize(("name", "route"), ROUTES)
def test_any_of_a_runs_inputs_give_one_item_with_the_same_tokens(name, route):
    (item,) = otel_runtree.convert(*files(name, route))
    calls, tokens_in, tokens_out, cached = scripted(name)
    assert sum(run.run_type == "llm" for run in item.run_tree) == calls
    assert (item.usage.input_tokens, item.usage.output_tokens) == (tokens_in, tokens_out)
    assert (item.status, item.complete) == ("success", True)
    if (name, route) != ("gemini-cli", "traces"):
        assert item.usage.cache_read_tokens == cached
    if (name, route) == ("codex", "traces"):
        assert [warning.code for warning in item.warnings] == ["no_content"]
        return
    said = [turn for turn in turns(item) if turn[0] != "system"]
    assert [turn for turn in said if turn[0] == "user"] == said[:1] == [("user", PROMPT)]
    assert [run.name for run in item.run_tree if run.status == "error"] == [COMMANDS[name]]
    assert (item.task_description, len(item.agents), item.warnings) == (PROMPT, 2, [])


def test_a_codex_session_whose_last_call_was_refused_has_failed():
    (item,) = otel_runtree.convert(*files("codex-refused", "rollout"))
    assert item.status == "error"
    assert [kind for kind, _ in turns(item)] == ["user", "thought", "action", "observation", "error"]


def test_codexs_events_without_any_trace_id_keep_the_sub_agent(tmp_path):
    requests = [json.loads(line) for line in files("codex", "logs")[0].read_text("utf-8").splitlines()]
    for request in requests:
        for log in (
            record for part in request["resourceLogs"] for s in part["scopeLogs"] for record in s["logRecords"]
        ):
            log.pop("traceId", None), log.pop("spanId", None)
    (tmp_path / "logs.json").write_text(json.dumps(requests))
    (item,) = otel_runtree.convert(tmp_path / "logs.json")
    assert (item.usage.input_tokens, len(item.agents)) == (scripted("codex")[1], 2)


def test_a_sub_agents_rollout_does_not_displace_its_parents_telemetry(tmp_path):
    (alone := tmp_path / "child.jsonl").write_bytes(files("codex", "rollout")[1].read_bytes())
    items = otel_runtree.convert(alone, *files("codex", "logs traces"))
    assert PROMPT in [item.task_description for item in items]


@pytest.mark.parametrize("name", COMMANDS)
def test_the_sidecar_makes_one_item_of_logs_and_traces(tmp_path, name):
    send = next(iter(TRANSPORTS.values()))
    with serving(tmp_path, "--idle-timeout", "0.2") as served:
        for signal in ("logs", "traces"):
            for line in files(name, signal)[0].read_text("utf-8").splitlines():
                send(served, signal, json.loads(line))
        eventually(lambda: not served.metric("open_traces"))
        assert served.stop() == 0
        (item,) = served.items().values()
    assert (item["task_description"], item["usage"]["input_tokens"]) == (PROMPT, scripted(name)[1])
