"""A long history is read by short cuts, which must give what reading it whole gives."""

import json

import pytest

from otel_runtree.dialects.conversation import HistoryCache
from otel_runtree.dialects.payload import decoded
from tests.builders import agent, assistant, build, llm, span, user

LONG = [{"role": "user", "content": "word " * 1000}]
TEXT = json.dumps(LONG)
MORE = '{"role": "assistant", "content": "Done."}'


@pytest.mark.parametrize(
    "later",
    [
        TEXT,
        f"{TEXT[:-1]}, {MORE}]",
        f"{TEXT[:-1]},{MORE},{MORE}]",
        f"{TEXT[:-1]},]",
        f"{TEXT[:-1]}, {MORE[:20]}]",
        f"{TEXT[:-1]}, {MORE}",
        f"{TEXT[:-1]}, {MORE}], [{MORE}]",
        f'{TEXT[:-2]}, "name": "Ada"}}]',
        f"{TEXT[:-1].replace('word', 'ward', 1)}, {MORE}]",
    ],
    ids=["same", "grown", "compact", "comma", "cut-inside", "unclosed", "two-lists", "entry-grown", "edited"],
)
def test_a_history_after_another_is_parsed_as_it_would_be_alone(later):
    histories = HistoryCache()
    first = histories.decoded(TEXT)
    assert histories.decoded(later) == decoded(later)
    assert first == LONG


def _indexed_call(root, start, heard, said):
    attributes = {"openinference.span.kind": "LLM", "llm.model_name": "gpt-4.1-mini"}
    for side, messages in (("input", heard), ("output", [said])):
        for index, message in enumerate(messages):
            prefix = f"llm.{side}_messages.{index}.message"
            attributes |= {f"{prefix}.role": message["role"], f"{prefix}.content": message["parts"][0]["content"]}
    return span("chat", root, start, start + 5, attributes)


def _json_call(root, start, heard, said):
    return llm(root, start, start + 5, heard, said)


@pytest.mark.parametrize("model_call", [_indexed_call, _json_call])
def test_a_chat_that_outgrows_the_caches_keeps_each_turn_once_and_in_order(model_call):
    root = agent("helper", None, 0, 2000)
    history, calls = [], []
    for number in range(120):
        history += [user(f"What comes after {number}?"), assistant(f"After {number} comes {number + 1}.")]
        calls.append(model_call(root, 10 * number + 1, history[:-1], history[-1]))
    item = build(root, *calls)
    assert [turn.text for turn in item.conversation] == [message["parts"][0]["content"] for message in history]
