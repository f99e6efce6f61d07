"""The chat and the calls of an item that has asides, quotes, and turns that the application wrote."""

import json

from otel_runtree.model.dialogue import with_sent_texts
from otel_runtree.model.item import Item, read_item
from otel_runtree.model.item_parts import QUOTE_MARK, Agent
from otel_runtree.model.item_tree import set_turn_ranges
from tests.analysis.display.items import item, run
from tests.aside_items import ANSWER, QUESTION, SUMMARY, said, with_asides, with_scripted_roles


def chat(made, **options):
    return [(message["role"], message["content"]) for message in made.messages(**options)]


def test_the_chat_has_no_asides_and_has_what_the_model_was_sent():
    made = with_asides()
    expected = [("system", "Help the customer."), ("user", QUESTION), ("assistant", ""), ("tool", "packed")]
    expected += [("user", f"So far: {SUMMARY}"), ("assistant", ""), ("tool", ""), ("assistant", ANSWER)]
    assert chat(made) == chat(made, agent="desk") == expected
    assert [(call.name, call.result) for call in made.tool_calls()] == [("look_up", "packed"), ("notify", "")]
    assert made == with_asides()


def test_an_agent_that_is_wholly_an_aside_has_its_chat():
    expected = [("system", "Say whether it is safe."), ("user", f"Check: {QUESTION}"), ("assistant", "safe")]
    assert chat(with_asides(), agent="guard") == expected


def test_sent_as_gives_the_role_in_place():
    roles = [role for role, _ in chat(with_scripted_roles())]
    assert roles == ["system", "assistant", "user", "assistant", "user", "assistant"]


def test_an_aside_after_a_sub_agents_answer_is_not_its_result_and_hides_no_return():
    runs = [run("desk", kind="agent"), run("scout", "desk", kind="agent"), run("guard", "desk", aside=True)]
    turns = [
        said("1", "desk", "user", QUESTION),
        said("2", "scout", "action", "scout()", tool="scout", addressee="scout", call_id="a"),
        said("3", "scout", "answer", "Found", "scout"),
        said("4", "scout", "answer", "A title", "scout", aside=True),
        said("5", "guard", "action", "scan()", "guard", tool="scan", call_id="b", aside=True),
        said("6", "desk", "answer", ANSWER),
    ]
    set_turn_ranges(runs, turns)
    made = item(runs=runs, turns=turns, agents=[Agent("desk"), Agent("scout"), Agent("guard")])
    assert chat(made) == [("user", QUESTION), ("assistant", ""), ("tool", "Found"), ("assistant", ANSWER)]
    assert [call.name for call in made.tool_calls()] == ["scout"]
    assert [call.name for call in made.tool_calls(agent="guard")] == ["scan"]


def test_each_mark_is_filled_in_unless_a_turn_is_missing():
    turns = [
        said("a", "desk", "user", "one"),
        said("b", "desk", "system", f"two {QUOTE_MARK}", quotes=[["a"]]),
        said("c", "desk", "system", "|".join([QUOTE_MARK] * 4), quotes=[["a", "gone"], ["a", "b"], ["c"]]),
    ]
    assert with_sent_texts(turns)[2].text == f"{QUOTE_MARK}|one\ntwo one|{QUOTE_MARK}|{QUOTE_MARK}"


def test_quotes_of_quotes_do_not_grow_without_bound():
    turns = [said(str(n), "desk", "system", QUOTE_MARK * 2, quotes=[[str(n - 1)]] * 2) for n in range(60)]
    assert max(len(turn.text) for turn in with_sent_texts(turns)) < 10_000


def test_the_keys_are_read_back_by_both_readers():
    for made in (with_asides(), with_scripted_roles()):
        assert Item.from_json(made.to_json()) == made
        foreign = read_item(json.loads(made.to_json()))
        assert (foreign.conversation, foreign.run_tree) == (made.conversation, made.run_tree)
