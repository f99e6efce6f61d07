import codecs
import gzip
import json

import pytest
import zstandard

import otel_runtree
from otel_runtree.sources import transcripts
from tests.transcript_lines import (
    HAIKU,
    SESSION,
    agent_file,
    append,
    assistant,
    session_file,
    tool_result,
    tool_use,
    turns,
    user,
)

SUB = {"isSidechain": True, "model": HAIKU}
OTHER = "99999999-2222-4333-8444-555555555555"


@pytest.fixture
def convert(tmp_path):
    """Writes the main file and converts that file alone."""

    def item(*rows):
        (converted,) = otel_runtree.convert(append(session_file(tmp_path), *rows))
        return converted

    return item


def figures(item):
    return item.usage.input_tokens, item.usage.output_tokens, item.usage.cost_usd


def runs(item):
    return {run.id: run for run in item.run_tree}


def test_a_call_written_over_several_lines_counts_once(convert):
    thinking = {"type": "thinking", "thinking": "Look first."}
    item = convert(
        user("Fix it."),
        assistant("m1", thinking, requestId="r"),
        assistant("m1", tool_use("t1", "Read", path="a"), requestId="r"),
        tool_result("t1", "import os"),
        assistant("m1", tool_use("t2", "Read", path="b"), requestId="r"),
        tool_result("t2", "<tool_use_error>No such file</tool_use_error>", failed=True),
    )
    assert figures(item) == (100, 10, 0.00075)
    assert turns(item) == [
        ("user", "Fix it."),
        ("thought", "Look first."),
        ("action", 'Read(path="a")'),
        ("observation", "import os"),
        ("action", 'Read(path="b")'),
        ("error", "No such file"),
    ]
    assert (item.id, item.session_id, item.complete) == (SESSION.replace("-", ""), SESSION, True)


@pytest.mark.parametrize("outputs", [(1, 90), (90, 1)])
def test_the_largest_count_of_a_call_is_kept(convert, outputs):
    assert convert(*(assistant("m1", "Hi", output=output) for output in outputs)).usage.output_tokens == 90


def test_lines_merge_without_a_request_id_and_across_different_ones(convert):
    assert (
        convert(assistant("m1", "A"), assistant("m1", "B"), assistant("m1", "C", requestId="x")).usage.input_tokens
        == 100
    )


@pytest.mark.parametrize(
    "marks", [{}, {"sessionId": OTHER}, {"sessionId": OTHER, "forkedFrom": {"sessionId": SESSION}}], ids=str
)
def test_history_copied_into_a_fork_is_paid_for_by_the_original(tmp_path, marks):
    history = [user("First."), assistant("m1", "One.")]
    append(session_file(tmp_path), *history)
    own = [user("Second.", sessionId=OTHER), assistant("m2", "Two.", fresh=7, sessionId=OTHER)]
    append(session_file(tmp_path, OTHER), *(row | marks for row in history), *own)
    items = {item.session_id: item for item in otel_runtree.convert(tmp_path)}
    assert {session: item.usage.input_tokens for session, item in items.items()} == {SESSION: 100, OTHER: 7}
    assert [turn.context for turn in items[OTHER].conversation] == [True, True, False, False]


def delegation(*after):
    return [
        user("Go."),
        assistant("m1", tool_use("t1", "Agent", subagent_type="Explore", prompt="Find the tests.")),
        *after,
    ]


def sub_agent_lines(**more):
    return [user("Find the tests.", isSidechain=True, **more), assistant("s1", "In tests/.", **SUB, **more)]


@pytest.mark.parametrize("folder", ["subagents", "subagents/workflows/run-1", ".."], ids=["usual", "workflow", "old"])
def test_a_sub_agents_file_is_found_and_priced_at_its_own_model(convert, tmp_path, folder):
    first, second = delegation()
    append(agent_file(tmp_path, "a1", folder).resolve(), *sub_agent_lines())
    outcome = {"agentId": "a1", "totalTokens": 5}
    item = convert(first, second, tool_result("t1", "In tests/.\nagentId: a1", toolUseResult=outcome))
    assert figures(item) == (200, 20, 0.0009)
    assert (runs(item)["run-Explore"].usage.cost_usd, runs(item)["run-llm-2"].parent_id) == (0.00015, "run-Explore")
    assert [kind for kind, _ in turns(item)] == ["user", "action", "answer"]


def test_a_sub_agent_that_is_still_running_is_known_by_its_prompt(convert, tmp_path):
    lines = delegation()
    append(agent_file(tmp_path, "a1"), *sub_agent_lines())
    item = convert(*lines)
    assert (runs(item)["run-Explore"].status, item.complete, item.conversation[1].addressee) == (None, False, "Explore")


def test_a_meta_file_links_an_agent_to_the_agent_that_started_it(tmp_path):
    append(session_file(tmp_path), *delegation())
    append(agent_file(tmp_path, "a1"), sub_agent_lines()[0], assistant("s1", tool_use("t2", "Agent"), **SUB))
    append(agent_file(tmp_path, "a2"), assistant("s2", "Deep.", **SUB))
    append(agent_file(tmp_path, "a2").with_suffix(".meta.json"), {"agentType": "Plan", "toolUseId": "t2"})
    append(agent_file(tmp_path, "a2").with_name("journal.jsonl"), {"type": "started"})
    (item,) = otel_runtree.convert(tmp_path)
    assert runs(item)["run-Plan"].parent_id == "run-Explore"


@pytest.mark.parametrize("has_file", [False, True])
def test_progress_lines_stand_in_for_a_sub_agents_file_and_never_double_it(convert, tmp_path, has_file):
    lines, nested = delegation(), sub_agent_lines()
    if has_file:
        append(agent_file(tmp_path, "a1"), *nested)
    progress = [
        {"type": "progress", "parentToolUseID": "t1", "data": {"agentId": "a1", "message": row}} for row in nested
    ]
    item = convert(*lines, *progress, tool_result("t1", "In tests/."))
    assert (item.usage.input_tokens, runs(item)["run-Explore"].usage.input_tokens) == (200, 100)


def test_a_sub_agent_written_into_the_main_file_is_its_own_run(convert):
    lines, (prompt, answer) = delegation(), sub_agent_lines()
    item = convert(*lines, prompt, answer | {"parentUuid": prompt["uuid"]}, tool_result("t1", "In tests/."))
    assert runs(item)["run-Explore"].usage.input_tokens == 100


def test_a_sub_agents_file_alone_is_an_item(tmp_path):
    (item,) = otel_runtree.convert(append(agent_file(tmp_path, "a1"), *sub_agent_lines()))
    assert turns(item) == [("user", "Find the tests."), ("answer", "In tests/.")]


@pytest.mark.parametrize("new_id", ["", "-copy"])
def test_a_side_question_does_not_repeat_the_main_thread(convert, tmp_path, new_id):
    main = [user("Go."), assistant("m1", "Done.")]
    copies = [row | {"isSidechain": True, "requestId": "new", "uuid": row["uuid"] + new_id} for row in main]
    append(
        agent_file(tmp_path, "aside_question-1"), *copies, user("Why?", isSidechain=True), assistant("s1", "So.", **SUB)
    )
    item = convert(*main)
    assert (item.usage.input_tokens, [text for _, text in turns(item)]) == (200, ["Go.", "Done.", "Why?", "So."])


def test_usage_that_never_became_final_is_flagged(convert):
    item = convert(user("Go."), assistant("m1", "Done.", output=1, stop=None))
    assert [warning.code for warning in item.warnings] == ["usage_lower_bound"]


def test_one_hour_cache_writes_cost_twice_the_input(convert):
    split = {"ephemeral_1h_input_tokens": 1000, "ephemeral_5m_input_tokens": 200}
    item = convert(
        assistant("m1", "Hi", fresh=0, output=0, usage={"cache_creation_input_tokens": 1200, "cache_creation": split})
    )
    assert figures(item) == (1200, 0, 0.01 + 0.00125)


def test_an_advisors_tokens_are_added_at_its_own_model(convert):
    iterations = [
        {"type": "message", "input_tokens": 100, "output_tokens": 10},
        {"type": "advisor_message", "model": "claude-fable-5", "input_tokens": 1000, "output_tokens": 100},
        {"type": "compaction", "input_tokens": 2000, "output_tokens": 0},
        {"type": "fallback_message", "input_tokens": 5000, "output_tokens": 5000},
    ]
    item = convert(*(assistant("m1", text, model=HAIKU, usage={"iterations": iterations}) for text in "AB"))
    assert figures(item) == (3100, 110, 0.01715)


def test_the_tier_is_chosen_for_the_whole_request(convert):
    usage = {"cache_read_input_tokens": 150_000}
    item = convert(assistant("m1", "Hi", model="claude-sonnet-4-5", fresh=100_000, output=1000, usage=usage))
    assert item.usage.cost_usd == 0.7125


def test_fast_mode_and_web_searches_are_charged(convert):
    usage = {"speed": "fast", "server_tool_use": {"web_search_requests": 2}}
    assert convert(assistant("m1", "Hi", usage=usage)).usage.cost_usd == 0.0215


@pytest.mark.parametrize(("geo", "factor"), [("us", 1.1), ("global", 1), ("not_available", 1)])
def test_us_only_inference_costs_more_for_tokens_and_not_for_searches(convert, geo, factor):
    usage = {"inference_geo": geo, "server_tool_use": {"web_search_requests": 2}}
    usage["iterations"] = [{"type": "compaction", "input_tokens": 200}]
    assert convert(assistant("m1", "Hi", usage=usage)).usage.cost_usd == pytest.approx(0.00175 * factor + 0.02)


def test_only_what_the_user_asked_is_a_user_turn(convert):
    item = convert(
        user("Caveat", isMeta=True),
        user("<command-name>/model</command-name><command-args>opus</command-args>"),
        user("<local-command-stdout>Set model</local-command-stdout>"),
        user(
            "<command-message>review</command-message><command-name>/review</command-name><command-args>7</command-args>"
        ),
        assistant("m1", "Fine."),
        user("We reviewed 7.", isCompactSummary=True),
        {
            "type": "attachment",
            "attachment": {"type": "queued_command", "prompt": "<system-reminder>x</system-reminder>Now 8."},
        },
        assistant("m2", "Overloaded", model="<synthetic>", isApiErrorMessage=True),
        user("[Request interrupted by user]"),
    )
    assert turns(item) == [
        ("user", "/review 7"),
        ("answer", "Fine."),
        ("system", "We reviewed 7."),
        ("user", "Now 8."),
        ("error", "Overloaded"),
        ("user", "[Request interrupted by user]"),
    ]
    assert (item.task_description, item.warnings, item.usage.unpriced_calls) == ("/review 7", [], None)


def test_a_prompt_that_quotes_a_result_or_an_argument_is_kept(convert):
    command = "pytest tests/test_login.py --maxfail 1"
    item = convert(
        user("Go."),
        assistant("m1", tool_use("t1", "Bash", command=command)),
        tool_result("t1", "3 failed, 12 passed in 0.41 seconds"),
        user("Why 3 failed, 12 passed in 0.41 seconds?"),
        assistant("m2", "A fixture."),
        user(command),
        assistant("m3", "Again?"),
    )
    assert [text for kind, text in turns(item) if kind == "user"][1:] == [
        "Why 3 failed, 12 passed in 0.41 seconds?",
        command,
    ]


def test_a_failed_commands_output_keeps_its_last_line(convert):
    output = 'Exit code 1\nTraceback (most recent call last):\n  File "a.py", line 1\nValueError: bad date'
    item = convert(user("Go."), assistant("m1", tool_use("t1", "Bash")), tool_result("t1", output, failed=True))
    assert "ValueError: bad date" in item.conversation[-1].text


def test_an_image_becomes_a_placeholder(convert):
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "QUJD" * 500}}
    (_, prompt), _ = turns(convert(user([{"type": "text", "text": "See:"}, image]), assistant("m1", "A cat.")))
    assert ("image/png" in prompt, len(prompt) < 60) == (True, True)


def test_ids_survive_the_growth_of_a_session(convert):
    before = convert(user("Go."), assistant("m1", tool_use("t1", "Bash")))
    after = convert(tool_result("t1", "ok"), assistant("m2", "Done."))
    assert [turn.turn_id for turn in before.conversation] == [turn.turn_id for turn in after.conversation[:2]]


def test_a_bad_line_is_named_and_costs_only_itself(tmp_path):
    path = append(session_file(tmp_path), user("Go."), "42\n", assistant("m1", "Cut \ud83d"), '{"type": "assi')
    errors = []
    (item,) = otel_runtree.convert(path, on_error=errors.append)
    assert [str(error).split(": ")[0][-8:] for error in errors] == [".jsonl:2", ".jsonl:4"]
    assert (item.usage.input_tokens, item.conversation[1].text) == (100, "Cut \ufffd")


@pytest.mark.parametrize(
    ("name", "resave"),
    [
        ("renamed.jsonl", lambda data: data),
        ("windows.jsonl", lambda data: codecs.BOM_UTF8 + data.replace(b"\n", b"\r\n\r\n")),
        ("powershell.jsonl", lambda data: data.decode().encode("utf-16")),
        ("packed.jsonl.gz", gzip.compress),
    ],
)
def test_a_file_as_users_save_it_gives_the_same_item(convert, tmp_path, name, resave):
    rows = [user("Grüße, 世界"), assistant("m1", "Hi")]
    (tmp_path / name).write_bytes(resave("".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows).encode()))
    assert list(otel_runtree.convert(tmp_path / name)) == [convert(*rows)]


@pytest.mark.parametrize(("suffix", "compress"), [("gz", gzip.compress), ("zst", zstandard.compress)])
def test_a_compressed_file_that_is_cut_short_says_so(tmp_path, suffix, compress):
    first, second = (compress(json.dumps(assistant(name, "Hi")).encode() + b"\n") for name in ("m1", "m2"))
    (tmp_path / f"cut.jsonl.{suffix}").write_bytes(first + second[:12])
    errors = []
    (item,) = otel_runtree.convert(tmp_path / f"cut.jsonl.{suffix}", on_error=errors.append)
    assert (item.usage.input_tokens, item.complete, "cut short" in str(errors[0])) == (100, False, True)


def test_only_the_agents_own_side_files_are_passed_over(tmp_path):
    assert transcripts.is_companion(tmp_path / SESSION / "tool-results" / "t1.json")
    assert not transcripts.is_companion(tmp_path / "subagents" / "tool-results" / "traces.jsonl")
    assert not transcripts.recognises([{"type": "SPAN", "sessionId": "s", "traceId": "t"}])
