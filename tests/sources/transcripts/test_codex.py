import pytest
import zstandard

import otel_runtree
from tests.transcript_lines import append, codex, meta, rollout_file, says, token_count, turn, turns, usage_record


@pytest.fixture
def convert(tmp_path):
    """Writes a rollout and converts that file alone."""

    def item(about, *rows):
        (converted,) = otel_runtree.convert(append(rollout_file(tmp_path, about["payload"]["id"]), about, *rows))
        return converted

    return item


def tokens(item):
    return item.usage.input_tokens, item.usage.output_tokens


def call(call_id, name, arguments, output):
    return [
        codex("response_item", type="function_call", call_id=call_id, name=name, arguments=arguments),
        codex("response_item", type="function_call_output", call_id=call_id, output=output),
    ]


def test_a_thread_reads_as_its_prompt_reasoning_calls_and_errors(convert):
    context = [{"type": "input_text", "text": "<environment_context>zsh</environment_context>"}]
    item = convert(
        meta("t1"),
        codex("response_item", type="message", role="user", content=context),
        *turn("a", "<my_task>Build it.</my_task>"),
        codex("response_item", type="reasoning", summary=[{"type": "summary_text", "text": "Try make."}]),
        *call("c1", "shell", '{"cmd": "make"}', "Process exited with code 2\nOutput:\nno rule"),
        token_count((1000, 20, 400)),
        codex("event_msg", type="error", message="stream disconnected"),
    )
    assert turns(item) == [
        ("user", "<my_task>Build it.</my_task>"),
        ("thought", "Try make."),
        ("action", 'shell(cmd="make")'),
        ("error", "Process exited with code 2\nOutput:\nno rule"),
        ("error", "stream disconnected"),
    ]
    assert (*tokens(item), item.usage.cost_usd) == (1000, 20, 0.0019)


def test_only_a_rise_in_the_total_is_a_call(convert):
    counts = [codex("event_msg", type="token_count", info=None), token_count((100, 5)), token_count((100, 5))]
    item = convert(meta("t1"), *turn("a", "Go"), says("A"), *counts, says("B"), token_count((250, 7), (150, 2)))
    assert [run.usage.input_tokens for run in item.run_tree] == [250, 100, 150]


def test_a_total_that_starts_again_loses_no_call(convert):
    counts = [token_count((100, 5)), token_count((900, 9), (800, 4)), token_count((100, 5))]
    assert tokens(convert(meta("t1"), *turn("a", "Go"), *counts)) == (1000, 14)


PARENT, CHILD = "019e0000-0000-7000-8000-000000000000", "019e0000-2000-7000-8000-000000000000"


def history(turn_id):
    return [meta(PARENT), *turn(turn_id, "First."), says("One."), token_count((1000, 10))]


def own(turn_id):
    return [*turn(turn_id, "Second."), token_count((1000, 10)), says("Two."), token_count((1070, 13), (70, 3))]


def test_a_sub_agent_that_replays_its_parent_is_counted_for_its_own_calls(convert, tmp_path):
    parent = [*history("a"), *call("c1", "spawn_agent", '{"message": "Second."}', f'{{"agent_id": "{CHILD}"}}')]
    about = meta(CHILD, parent=PARENT, forked_from_id=PARENT, agent_nickname="Ada")
    append(rollout_file(tmp_path, CHILD), about, *history("a"), *own("b"))
    item = convert(*parent)
    (ada,) = (run for run in item.run_tree if run.name == "Ada")
    assert (tokens(item), tokens(ada), ada.parent_id) == ((1070, 13), (70, 3), "run-codex")
    assert [text for _, text in turns(item)].count("One.") == 1


@pytest.mark.parametrize("second", ["00:00:00", "00:00:{:02}"], ids=["all in one second", "spread out"])
def test_copied_history_is_told_by_turn_and_not_by_time(convert, tmp_path, second):
    append(rollout_file(tmp_path, PARENT), *history("a"))
    rows = [meta(CHILD, forked_from_id=PARENT), *history("a"), *own("b")]
    item = convert(*(row | {"timestamp": f"2026-07-01T{second.format(at)}Z"} for at, row in enumerate(rows)))
    assert tokens(item) == (70, 3)
    assert [(turn.text, turn.context) for turn in item.conversation] == [
        ("First.", True),
        ("One.", True),
        ("Second.", False),
        ("Two.", False),
    ]


def test_a_fork_whose_parent_is_gone_goes_by_the_age_of_its_turn_ids(convert):
    old, new = "019e0000-1000-7000-8000-000000000000", "019e0000-3000-7000-8000-000000000000"
    assert tokens(convert(meta(CHILD, forked_from_id=PARENT), *history(old), *own(new))) == (70, 3)


def test_a_stated_ordinal_marks_the_end_of_the_copy(convert):
    rows = [meta(CHILD, subagent_history_start_ordinal=6), *history("a")[1:], *own("b")]
    assert tokens(convert(*(row | {"ordinal": at} for at, row in enumerate(rows)))) == (70, 3)


@pytest.mark.parametrize("order", [1, -1], ids=["record first", "count first"])
def test_usage_records_add_a_compaction_and_never_double_a_call(convert, order):
    item = convert(
        meta("t1"),
        *turn("a", "Go"),
        says("A"),
        *[usage_record("r1", (100, 5)), token_count((100, 5))][::order],
        *[usage_record("compaction", (9000, 300))] * 2,
        says("B"),
        *[usage_record("r2", (100, 5)), token_count((200, 10), (100, 5))][::order],
    )
    assert [run.usage.input_tokens for run in item.run_tree] == [9200, 100, 9000, 100]


def test_a_compressed_rollout_gives_the_same_item(convert, tmp_path):
    item = convert(*history("a"))
    plain = rollout_file(tmp_path, PARENT)
    plain.with_suffix(".jsonl.zst").write_bytes(zstandard.compress(plain.read_bytes()))
    plain.unlink()
    assert list(otel_runtree.convert(tmp_path)) == [item]


def test_each_call_is_priced_at_the_tier_that_the_threads_settings_had(tmp_path):
    def tier(name):
        return codex("event_msg", type="thread_settings_applied", thread_settings={"service_tier": name})

    first = [*turn("u1", "Hurry."), tier("fast"), says("Yes."), token_count((1000, 0))]
    second = [*turn("u2", "Slow down."), tier(None), says("Yes."), token_count((2000, 0), (1000, 0))]
    (item,) = otel_runtree.convert(append(rollout_file(tmp_path, "t1"), meta("t1"), *first, *second))
    assert [run.usage.cost_usd for run in item.run_tree if run.run_type == "llm"] == [0.005, 0.0025]
