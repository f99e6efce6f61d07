"""Signals from the user's messages: the user repeats a request, or corrects the agent."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Iterator

from otel_runtree.model.item import Item
from otel_runtree.pipeline.signals.signal import Signal

# Scripts without spaces are compared character by character.
_WORD = re.compile(r"[\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff]|\w+")
# Shorter messages, such as "Yes, please go ahead", are repeated in conversations that go well.
_MIN_WORDS = 5
# Two messages are alike if they have this share of all their words in common.
_MIN_OVERLAP = 0.8
# A request that comes back after more messages than this counts as a new request.
_MESSAGES_COMPARED = 3
# A correction comes first in a message. Further on, the same words are more likely part of a pasted text.
_CHARS_SEARCHED = 200
_CORRECTION = re.compile(
    r"""\b(?:
        (?:that|this)(?:'s|\ is|\ was)\ (?:still\ )?
        (?:not\ (?:what|right|correct|it\b|true|the\ (?:one|right))|wrong|incorrect)
      | (?:that|this)\ (?:isn't|wasn't)\ (?:what|right|correct|it\b|true)
      | not\ what\ i\ (?:asked|said|meant|wanted|need)
      | i\ (?:already|just)\ (?:said|(?:told|gave|asked)(?!\ (?:my|our|him|her|them)\b))
      | i\ (?:didn't|did\ not|never)\ (?:ask|say|mean|request)
      | (?:as|like)\ i\ (?:already\ )?(?:said|told\ you)
      | (?<!as\ )i\ (?:meant|said|asked\ for|told\ you)\b
      | you(?:'re|\ are)\ (?:wrong|mistaken|not\ listening)
      | you(?:'ve|\ have)?\ (?:misunderstood|misread|forgot|ignored|missed|got\ (?:it|that)\ wrong|made\ a\ mistake)
      | (?:still|that|this|it)\ (?:doesn't|does\ not|didn't|did\ not)\ (?:work|help|answer)
      | still\ (?:wrong|broken|failing|not\ working)
    )|^\W*(?:wrong|incorrect)\b""",
    re.VERBOSE,
)
# "If that doesn't work, try Friday" and "tell me if this is wrong" correct nothing.
_SUPPOSITION = re.compile(r"\b(?:if|unless|whether|in case)\b[^,.;:!?\n]*")


def dialogue_signals(item: Item) -> Iterator[Signal]:
    """A new message is compared with replayed ones too, but a replayed message is never reported."""
    dialogue = [(at, turn) for at, turn in enumerate(item.conversation) if not turn.aside]
    messages = [(at, turn) for at, turn in dialogue if turn.step_type == "user"]
    if len(messages) < 2:
        return
    earlier: deque[tuple[int, set[str]]] = deque(maxlen=_MESSAGES_COMPARED)
    first_reply = next((at for at, turn in dialogue if turn.step_type not in ("user", "system")), messages[-1][0])
    for at, turn in messages:
        text = turn.text.lower().replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")
        words = set(_WORD.findall(text))
        if at > first_reply and not turn.context:
            if repeated := [before for before, its_words in earlier if _says_the_same(words, its_words)]:
                turns = [index for index in (repeated[-1], at) if not item.conversation[index].context]
                yield Signal("user_repeats", "the user said the same thing again", turns, item.agent_name)
            elif _CORRECTION.search(_SUPPOSITION.sub("if", text[:_CHARS_SEARCHED])):
                yield Signal("user_corrects", "the user corrected the agent", [at], item.agent_name)
        earlier.append((at, words))


def _says_the_same(words: set[str], earlier: set[str]) -> bool:
    """True if one message only adds a few words to the other. With another order number, say, it is a new request."""
    is_alike = len(earlier) >= _MIN_WORDS and len(words & earlier) >= _MIN_OVERLAP * len(words | earlier)
    return is_alike and (words >= earlier or words <= earlier)
