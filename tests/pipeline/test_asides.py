"""Signals, forwarding and redaction on an item that has asides and quotes."""

import re

from otel_runtree.model.dialogue import with_sent_texts
from otel_runtree.model.item_parts import QUOTE_MARK, Agent, Score
from otel_runtree.pipeline.forwarding import _model_call_texts, _run_texts
from otel_runtree.pipeline.privacy.redact import RedactionSettings, Redactor
from otel_runtree.pipeline.signals import signals_of
from tests.aside_items import ANSWER, QUESTION, SUMMARY, TITLE, said, turn_of, with_asides, with_turns


def test_an_aside_raises_no_signal_and_takes_no_blame():
    item = with_asides(scores=[Score(name="helpful", value=0)])
    item.agents = [Agent("desk", ["look_up", "notify"])]
    item.conversation += [said(str(n), "title", "action", "remember()", tool="remember", aside=True) for n in range(3)]
    [signal] = signals_of(item)
    assert (signal.name, [item.conversation[at].text for at in signal.turns]) == ("bad_score", [ANSWER])


def test_an_asides_reply_is_no_answer():
    item = with_turns(said("1", "desk", "user", QUESTION), said("2", "desk", "answer", TITLE, aside=True))
    assert [(signal.name, signal.turns) for signal in signals_of(item)] == [("no_answer", [0])]


def test_forwarded_inputs_and_outputs_keep_the_dialogue_and_the_asides_apart():
    item = with_asides()
    turns, runs = with_sent_texts(item.conversation), {run.name: run for run in item.run_tree}
    at = {turn.turn_id: index for index, turn in enumerate(turns)}
    assert _run_texts(turns, *runs["desk"].turn_range, is_aside=False) == (QUESTION, ANSWER)
    assert _run_texts(turns, *runs["guard"].turn_range, is_aside=True) == (f"Check: {QUESTION}", "safe")
    assert _model_call_texts(turns, [at["look"]]) == (QUESTION, "look_up(order=7)")
    assert _model_call_texts(turns, [at["notify"]]) == (f"So far: {SUMMARY}", "notify()")
    assert _model_call_texts(turns, [at["title-prompt"], at["title"]]) == ("Give this chat a title.", TITLE)


def redacted(item, **settings):
    Redactor(RedactionSettings(**settings)).item(item)
    return item


def test_a_quote_is_filled_in_with_the_masked_words():
    item = with_asides()
    turn_of(item, "guard-prompt").quotes = [["packed"]]
    redacted(item, redact_patterns=(re.compile("packed"),))
    assert b"packed" not in item.to_json()
    assert item.messages()[4]["content"].startswith("So far: The customer asks about order 7, which is [REDACTED")


def test_quotes_go_with_their_marks():
    assert turn_of(redacted(with_asides(), redact_patterns=(re.compile("shown"),)), "summary").quotes is None
    withheld = turn_of(redacted(with_asides(), content=False), "guard-prompt")
    assert (withheld.text, withheld.quotes, withheld.aside, withheld.origin) == ("[WITHHELD]", None, True, "prompt")
    item = with_turns(said("1", "desk", "system", f"{QUOTE_MARK}{'x' * 200}{QUOTE_MARK}", quotes=[["a"], ["b"]]))
    assert redacted(item, max_turn_chars=100).conversation[0].quotes == [["a"]]
