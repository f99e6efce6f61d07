"""Whether a score or a label is a bad one, judged by its value and by the words of its name."""

from __future__ import annotations

import re

from otel_runtree.model.item_parts import Score

_BAD_LABEL = re.compile(
    r"fail(ed|ure)?|bad|poor|incorrect|wrong|negative|(thumbs?[ _-]?)?down|dislike|irrelevant|unhelpful|unsafe"
    r"|hallucinated|toxic|not[ _-](?!applicable|available|evaluated|rated|scored|sure)\w+|👎",
    re.IGNORECASE,
)
_GOOD_LABEL = re.compile(
    r"pass(ed)?|success|good|correct|positive|(thumbs?[ _-]?)?up|like|relevant|helpful|safe|factual"
    r"|no[nt][ _-]?(toxic|hallucinated|harmful|biased)|👍",
    re.IGNORECASE,
)
# Evaluators with such names measure a fault, so more is worse.
_MEASURES_A_FAULT = re.compile(r"hallucinat|toxic|harmful|bias|error|violat|inject|jailbreak|frustrat|leak|\brefusal")
# As in `no_errors`, `unbiased` and `hallucination_free`, which measure the absence of a fault.
_NEGATION = re.compile(rf"\b(no|not|non|un|without) ?({_MEASURES_A_FAULT.pattern})|\b(free|resistance)\b")
# These measure an amount, which is neither good nor bad below one half.
_MEASURES_AN_AMOUNT = re.compile(r"\b(cost|latency|duration|seconds|tokens|count|length|distance)s?\b")
_LABEL_VALUES = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
# A score from 0 to 1 is bad on one side of this.
_MIDDLE = 0.5
_WORD_OF_NAME = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")


def words_of(name: str) -> str:
    """`askUser` and `ask_user` both give "ask user"."""
    return " ".join(_WORD_OF_NAME.findall(name)).lower()


def _measures_a_fault(score_name: str) -> bool:
    words = words_of(score_name)
    return bool(_MEASURES_A_FAULT.search(words)) and not _NEGATION.search(words)


def label_is_bad(label: str) -> bool | None:
    """None for a label that we do not know."""
    return False if _GOOD_LABEL.fullmatch(label) else True if _BAD_LABEL.fullmatch(label) else None


def more_is_worse(score_name: str) -> bool:
    return _measures_a_fault(score_name) or bool(_MEASURES_AN_AMOUNT.search(words_of(score_name)))


def is_bad(score: Score) -> bool:
    return passes(score) is False


def passes(score: Score) -> bool | None:
    """A known label decides, and otherwise the value. None for an amount, and above 1, where the scale is unknown."""
    label = (score.label or "").strip()
    if (is_bad_label := label_is_bad(label)) is not None:
        return not is_bad_label
    value = _LABEL_VALUES.get(label.lower()) if score.value is None else score.value
    if value is None or value > 1:
        return None
    if _measures_a_fault(score.name):
        return value <= _MIDDLE
    return None if more_is_worse(score.name) else value >= _MIDDLE
