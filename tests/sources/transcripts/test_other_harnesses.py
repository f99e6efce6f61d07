"""Coding agents whose session files have Claude Code's outer keys."""

import pytest

import otel_runtree
from tests.builders import codes, totals, turns
from tests.transcript_lines import SESSION, append, assistant, tool_use, user


@pytest.fixture
def convert(tmp_path):
    def item(*rows):
        (converted,) = otel_runtree.convert(append(tmp_path / "session.jsonl", *rows))
        return converted

    return item


def line(kind, **more):
    return (
        {key: value for key, value in user("").items() if key != "message"} | {"type": kind, "parentUuid": None} | more
    )


def qwen(kind, *parts, **more):
    return line(kind, message={"parts": [{"text": part} if isinstance(part, str) else part for part in parts]}, **more)


def qwen_reply(*parts, prompt=100, output=10, thoughts=0, total=110, **more):
    counts = {"prompt": prompt, "candidates": output, "thoughts": thoughts, "total": total}
    usage = {f"{name}TokenCount": count for name, count in counts.items()}
    return qwen("assistant", *parts, model="gpt-5.4", usageMetadata=usage, **more)


def telemetry(name, **stated):
    event = {"event.name": f"qwen-code.{name}", "model": "gpt-5.4"} | stated
    return line("system", subtype="ui_telemetry", systemPayload={"uiEvent": event})


def logged(tokens_in=100, tokens_out=10):
    return telemetry("api_response", input_token_count=tokens_in, output_token_count=tokens_out)


@pytest.mark.parametrize(("total", "output"), [(110, 10), (114, 14)])
def test_qwens_total_shows_whether_the_thoughts_are_in_the_output(convert, total, output):
    item = convert(qwen("user", "Go."), qwen_reply({"text": "Hm.", "thought": True}, "Done.", thoughts=4, total=total))
    assert (totals(item), item.usage.reasoning_tokens) == ((100, output), 4)
    assert turns(item) == [("user", "Go."), ("thought", "Hm."), ("answer", "Done.")]


def test_each_qwen_call_counts_once_whichever_of_its_two_lines_has_the_usage(convert):
    item = convert(
        *(qwen("user", "One."), logged(), qwen_reply("First.")),
        *(qwen("user", "Two."), logged(), qwen("assistant", "Second.")),
        *(qwen("user", "Three."), qwen_reply("Third."), logged(7, 1)),
    )
    assert (totals(item), item.warnings) == ((307, 31), [])
    assert [text for _, text in turns(item)] == ["One.", "First.", "Two.", "Second.", "Three.", "Third."]


def test_a_qwen_fork_does_not_pay_for_what_it_copied(convert):
    copied = [
        row | {"forkedFrom": {"sessionId": "s"}} for row in (qwen("user", "One."), logged(), qwen_reply("First."))
    ]
    item = convert(*copied, qwen("user", "Two."), logged(), qwen_reply("Second."))
    assert (totals(item), [bool(turn.context) for turn in item.conversation]) == ((100, 10), [True, True, False, False])


def test_a_qwen_session_that_ends_in_an_api_error_has_failed(convert):
    item = convert(qwen("user", "Go."), telemetry("api_error", error_message="Quota exceeded"))
    assert (item.status, turns(item)) == ("error", [("user", "Go."), ("error", "Quota exceeded")])


def test_what_qwen_code_writes_in_the_users_role_is_a_system_turn(convert):
    summary = line("system", systemPayload={"compressedHistory": [{"parts": [{"text": "So far: nothing."}]}]})
    typed = qwen(
        "user", "[Sent meanwhile]: Stop.", subtype="mid_turn_user_message", systemPayload={"displayText": "Stop."}
    )
    item = convert(
        qwen("user", "Go."), qwen_reply("Done."), summary, qwen("user", "Job 1 ended.", subtype="notification"), typed
    )
    assert turns(item)[2:] == [("system", "So far: nothing."), ("system", "Job 1 ended."), ("user", "Stop.")]


@pytest.mark.parametrize(("code", "kind"), [(0, "observation"), (2, "error")])
def test_a_qwen_command_fails_by_its_exit_code_and_needs_no_call_id(convert, code, kind):
    output = f"Command: make\nOutput: a\nExit Code: 1\nSignal: in the output\nExit Code: {code}\nSignal: (none)"
    result = {"functionResponse": {"name": "shell", "response": {"output": output}}}
    item = convert(
        qwen("user", "Go."),
        qwen_reply({"functionCall": {"name": "shell", "args": {}}}),
        qwen("tool_result", result, toolCallResult={"callId": "shell-1", "status": "success"}),
    )
    assert turns(item)[-1] == (kind, output)


def iflow_result(call_id, status="success", **response):
    content = {"callId": call_id, "responseParts": {"functionResponse": {"response": response}}, "resultDisplay": "-"}
    return user([{"type": "tool_result", "tool_use_id": call_id, "content": content}], toolUseResult={"status": status})


def test_iflows_overlapping_lines_are_one_reply(convert):
    a, b, c = (tool_use(name, "read", path=name) for name in "abc")
    unknown = {"model": "glm-4.7", "fresh": 0, "output": 0, "stop": None}
    rows = [
        user("Go."),
        *(assistant(f"response-{at}", *blocks, **unknown) for at, blocks in enumerate([("Look.", a), (a, b), (b,)])),
        iflow_result("a", output="A"),
        iflow_result("b", "error", error="No such file"),
        assistant("response-3", b, c, **unknown),
        iflow_result("c", output="C"),
        assistant("response-4", c, **unknown),
        assistant("response-5", "Done.", **unknown),
    ]
    item = convert(*(row | {"sessionId": f"session-{SESSION}"} for row in rows))
    assert [text for kind, text in turns(item) if kind != "action"] == [
        "Go.",
        "Look.",
        "A",
        "No such file",
        "C",
        "Done.",
    ]
    assert [run.name for run in item.run_tree if run.status == "error"] == ["read"]
    assert sum(run.run_type == "llm" for run in item.run_tree) == 3
    assert ([agent.id for agent in item.agents], item.usage, codes(item)) == (["iflow"], None, set())


@pytest.mark.parametrize(
    ("rows", "key"),
    [
        ([line("user", message={"role": "user", "segments": ["Go."]})], "segments"),
        ([user("Go."), line("assistant", message={"role": "assistant", "reply": "Done."})], "reply"),
        ([user("Go."), assistant("1", {"type": "output_text", "value": "Done."})], "content"),
        ([line("utterance", words="Go.")], "words"),
    ],
)
def test_a_session_whose_messages_are_unknown_is_refused_and_loses_no_other(tmp_path, rows, key):
    append(tmp_path / "unknown.jsonl", *rows)
    append(tmp_path / "known.jsonl", user("Go."), assistant("m1", "Done."))
    items = []
    with pytest.raises(
        otel_runtree.ConvertError, match=rf"unknown.jsonl: it looks like the session of a coding.*{key}"
    ):
        items.extend(otel_runtree.convert(tmp_path))
    assert [turns(item) for item in items] == [[("user", "Go."), ("answer", "Done.")]]
