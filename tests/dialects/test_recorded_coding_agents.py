"""Recordings of the real Codex, Gemini CLI and Qwen Code. Each folder's `script.json` has the right tokens.

There is no recording of Claude Code or iFlow CLI. Their readers, and that of Codex 0.123 to 0.130, were checked on
other people's transcripts, which are not in this repository. These are tested only on made-up lines:

- Claude Code's OTLP and hooks, by their documented schemas, and its meta files, forks and iterations;
- Codex's earliest rollouts, its service tiers and `codex.agent_response`;
- Qwen Code's forks, compression and API errors;
- iFlow CLI's failed tools.
"""

import json

import pytest

import otel_runtree
from tests.builders import CORPUS, codes, turns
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


def with_altered_spans(folder, name, alter):
    """The files of a recording in which `alter` has replaced the attributes of each span."""
    request = json.loads(files(name, "traces")[0].read_bytes())
    for span in (span for part in request["resourceSpans"] for scope in part["scopeSpans"] for span in scope["spans"]):
        span["attributes"] = alter(span["attributes"])
    (folder / "traces.json").write_text(json.dumps(request))
    return folder / "traces.json", *files(name, "logs")


def cut_at(length):
    def cut(attributes):
        for value in (one["value"] for one in attributes if one["key"].endswith("put.messages")):
            if len(text := value["stringValue"]) > length:
                value["stringValue"] = f"{text[:length]}...[TRUNCATED: original length {len(text)}]"
        return attributes

    return cut


def only_names(attributes):
    kept = ("gen_ai.operation.name", "gen_ai.agent.name", "gen_ai.agent.description", "gen_ai.conversation.id")
    return [one for one in attributes if one["key"] in kept]


@pytest.mark.parametrize(
    ("name", "alter"), [("gemini-cli-default", list), ("gemini-cli", only_names), ("gemini-cli", cut_at(90))]
)
def test_gemini_spans_with_less_than_the_logs_take_nothing_away(tmp_path, name, alter):
    (of_logs,) = otel_runtree.convert(*files(name, "logs"))
    (item,) = otel_runtree.convert(*with_altered_spans(tmp_path, name, alter))
    assert [turn for turn in turns(item) if turn[0] != "system"] == turns(of_logs)
    assert (item.task_description, item.usage, item.warnings) == (PROMPT, of_logs.usage, [])
    assert [(run.name, run.status) for run in item.run_tree] == [(run.name, run.status) for run in of_logs.run_tree]


def test_a_gemini_call_whose_span_was_lost_is_taken_from_the_logs(tmp_path):
    request = json.loads(files("gemini-cli", "traces")[0].read_bytes())
    (scope,) = request["resourceSpans"][0]["scopeSpans"]
    del scope["spans"][:4]
    (tmp_path / "traces.json").write_text(json.dumps(request))
    (item,) = otel_runtree.convert(tmp_path / "traces.json", *files("gemini-cli", "logs"))
    assert (item.usage.input_tokens, item.warnings) == (scripted("gemini-cli")[1], [])


def test_geminis_context_is_not_the_task_when_the_prompt_was_cut_off(tmp_path):
    (item,) = otel_runtree.convert(with_altered_spans(tmp_path, "gemini-cli", cut_at(200))[0])
    assert "cut_content" in codes(item)
    assert not any("session_context" in text for _, text in turns(item))


@pytest.mark.parametrize("given", [("chats",), ("chats", "subagents")])
def test_qwen_codes_transcripts_give_the_scripted_run(given):
    (item,) = otel_runtree.convert(*(RECORDINGS / "qwen-code" / folder for folder in given))
    calls = [run for run in item.run_tree if run.run_type == "llm"]
    usage = item.usage
    assert (len(calls), usage.input_tokens, usage.output_tokens, usage.cache_read_tokens) == scripted("qwen-code")
    assert {run.model for run in calls} == {"qwen3-coder-plus"}
    assert (item.task_description, [agent.id for agent in item.agents]) == (PROMPT, ["qwen-code", "counter"])
    kinds = "user thought action error thought action action observation answer answer"
    assert " ".join(kind for kind, _ in turns(item)) == kinds
    assert codes(item) <= {"unpriced_model"}


def test_a_qwen_sub_agent_whose_file_is_missing_is_still_counted(tmp_path):
    (main,) = (RECORDINGS / "qwen-code" / "chats").iterdir()
    (tmp_path / main.name).write_bytes(main.read_bytes())
    (item,) = otel_runtree.convert(tmp_path)
    assert item.usage.input_tokens == scripted("qwen-code")[1]
    assert turns(item)[-2:] == [("observation", "There are four blue kettles."), ("answer", "Yes, four are left.")]
    assert codes(item) <= {"unpriced_model"}


@pytest.mark.slow
@pytest.mark.parametrize("name", [*COMMANDS, "gemini-cli-default"])
def test_the_sidecar_makes_one_item_of_logs_and_traces(tmp_path, name):
    send = next(iter(TRANSPORTS.values()))
    with serving(tmp_path, "--idle-timeout", "0.2") as served:
        for signal in ("logs", "traces"):
            for line in files(name, signal)[0].read_text("utf-8").splitlines():
                send(served, signal, json.loads(line))
            # The item of the logs alone is written, and must then be replaced.
            eventually(lambda: not served.metric("open_traces"))
        assert served.stop() == 0
        (item,) = served.items().values()
    assert (item["task_description"], item["usage"]["input_tokens"]) == (PROMPT, scripted(name)[1])
