"""Other projects' trace files and exports, against their known answers."""

from collections import Counter

import pytest

from integration.environments import PUBLIC_DATA
from otel_runtree import convert

PUBLIC = PUBLIC_DATA / "public"


@pytest.mark.parametrize(
    ("name", "runs", "tokens"),
    [
        ("rag_earnings_agent.json", {"retriever": 1, "llm": 1}, (629, 19)),
        ("helm.json", {"llm": 2, "tool": 1}, (3776, 130)),
    ],
)
def test_otlp_files_give_their_known_answers(name, runs, tokens):
    [item] = convert(PUBLIC / name)
    assert Counter(run.run_type for run in item.run_tree if run.run_type != "chain") == runs
    assert (item.usage.input_tokens, item.usage.output_tokens) == tokens


def test_a_langfuse_download_and_chat_logs_give_their_known_answers():
    [item] = convert(PUBLIC / "langfuse-download.json")
    assert sum(run.run_type == "llm" for run in item.run_tree) == 1
    assert (item.usage.input_tokens, item.usage.output_tokens, len(item.scores)) == (1115, 101, 5)
    assert item.prompt_version == "langfuse-docs-assistant-text@10"
    chats = list(convert(PUBLIC / "airline-chats.jsonl"))
    turns = Counter(turn.step_type for item in chats for turn in item.conversation)
    assert (len(chats), turns["user"], turns["action"], turns["error"]) == (200, 1490, 1164, 73)
    assert sum(item.attributes["reward"] < 1 for item in chats) == 116
