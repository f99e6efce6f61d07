"""A user's words that only resemble what a harness writes are kept."""

import pytest

import otel_runtree
from tests.transcript_lines import SESSION, append, assistant, codex, meta, says, turn, turns, user


@pytest.mark.parametrize(
    "prompt",
    [
        "<command-line> parsing is broken.",
        "<command-line>ls</command-line> is shown raw.",
        "<local-command-stdout> shows in my log.",
        "<bash-stdout> is never stripped.",
        "<bash-input> is never stripped.",
        "<task-notification> tags break my parser.",
        "Why is `<system-reminder>x</system-reminder>` in the output?",
    ],
)
def test_a_mention_of_claude_codes_tags_is_the_users(tmp_path, prompt):
    reminded = f"{prompt}<system-reminder>Be brief.</system-reminder>"
    (item,) = otel_runtree.convert(append(tmp_path / f"{SESSION}.jsonl", user(reminded), assistant("m1", "Done.")))
    assert turns(item) == [("user", prompt), ("answer", "Done.")]


@pytest.mark.parametrize("prompt", ["<bug_report>It hangs.</bug_report>", "# AGENTS.md instructions are stale.", "Hi."])
@pytest.mark.parametrize("has_older_event", [False, True])
def test_a_codex_prompt_is_kept_once_whichever_event_it_has(tmp_path, prompt, has_older_event):
    context, message, older = turn("t1", prompt)
    typed = {"type": "UserMessage", "content": [{"type": "text", "text": prompt}]}
    events = [codex("event_msg", type="item_completed", item=typed), *[older] * has_older_event]
    path = append(tmp_path / f"rollout-{SESSION}.jsonl", meta(SESSION), context, message, *events, says("Done."))
    (item,) = otel_runtree.convert(path)
    assert turns(item) == [("user", prompt), ("answer", "Done.")]
