import json
import re

from hypothesis import given
from hypothesis import strategies as st

from otel_runtree.sinks.potato.safe_copy import neutralise, original, original_item, potato_json
from tests.potato_items import MARKUP, delegation


@given(st.lists(st.sampled_from(["<", "/", "!--", "a", "\u2060", "\\", "u2060", " "])).map("".join), st.booleans())
def test_no_tag_is_left_and_the_original_comes_back(text, ensure_ascii):
    copy = neutralise(json.dumps({text: [text]}, ensure_ascii=ensure_ascii).encode())
    assert not re.search("<[a-z/!]", str(json.loads(copy)))
    assert original(json.loads(copy)) == {text: [text]}


def test_a_replayed_turn_matches_no_binding_by_type_agent_or_tool():
    item = delegation(MARKUP)
    item.conversation[4].context = True
    copy = json.loads(potato_json(item))
    turn = copy["conversation"][4]
    assert (turn["speaker"], turn["step_type"]) == ("Replayed: Agent", "replayed")
    assert not turn.keys() & {"agent_id", "tool"}
    assert original_item(copy) == item.to_dict()


def test_an_item_without_markup_or_history_is_unchanged():
    assert potato_json(delegation("1 < 2")) == delegation("1 < 2").to_json()
