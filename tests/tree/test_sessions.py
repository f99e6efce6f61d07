"""Joining items that have asides, quotes, and turns that the application wrote."""

from otel_runtree.model.dialogue import with_sent_texts
from otel_runtree.model.item_parts import QUOTE_MARK
from otel_runtree.tree.sessions import join_session
from tests.aside_items import ANSWER, QUESTION, SUMMARY, said, turn_of, with_asides, with_turns


def texts(*items):
    return [turn.text for turn in with_sent_texts(join_session("chat", items).conversation)]


def test_quotes_follow_renamed_turns_and_only_instructions_are_left_out_as_repeats():
    first, second = with_asides("a"), with_asides("b")
    turn_of(second, "summarised").text = "Another summary."
    joined = texts(first, second)
    assert [text for text in joined if text.startswith("So far")] == [f"So far: {SUMMARY}", "So far: Another summary."]
    counts = map(joined.count, ("Help the customer.", "Say whether it is safe.", "Give this chat a title."))
    assert list(counts) == [1, 1, 2]
    assert turn_of(second, "summary").quotes == [["summarised"]]


def test_a_quote_of_a_replayed_turn_goes_to_the_turn_that_it_replays():
    later = with_turns(
        said("old", "desk", "answer", ANSWER, context=True),
        said("again", "desk", "system", f"So far: {SUMMARY}", origin="summary", context=True),
        said("title", "desk", "answer", "safe", context=True),
        said("new", "desk", "system", f"Rate {QUOTE_MARK}", origin="prompt", quotes=[["old", "title"]]),
    )
    first = with_asides("a")
    assert texts(first, later)[len(first.conversation) :] == ["safe", f"Rate {ANSWER}\nsafe"]


def test_a_quote_of_a_missing_turn_does_not_take_another_items_turn():
    later = with_turns(said("new", "desk", "system", QUOTE_MARK, origin="prompt", quotes=[["question"]]))
    joined = texts(with_asides("a"), later)
    assert (joined[1], joined[-1]) == (QUESTION, QUOTE_MARK)
