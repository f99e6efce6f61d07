"""Tells an aside by the English words for such work, where the structure cannot tell it from a pipeline's step."""

from __future__ import annotations

import re
from collections.abc import Sequence

from otel_runtree.tree.exchanges import Exchange, nearest_above
from otel_runtree.tree.run import is_above
from otel_runtree.tree.wording import name_key, restates

# A prompt says what it is for in its first sentences, or after the transcript that it holds.
_PURPOSE_LENGTH = 400
_TALK = r"(?:conversation|session|history|chat|dialog(?:ue)?|transcript|interaction|messages)"
ABOUT_A_SUMMARY = re.compile(
    rf"(?i)(?:summar|condens|compact|compress)\w*\W+(?:\w+\W+){{0,6}}{_TALK}|{_TALK}\W+(?:\w+\W+){{0,2}}summar"
)
_ROUTES = re.compile(r"(?i)\b(?:router|routing|classif(?:y|ier|ication))\b")
_TITLES_OR_GUARDS = re.compile(r"(?i)\b(?:title[rs]?|titling|guard(?:rail)?s?|moderat(?:e|or|ion))\b")
_CHECKS = re.compile(
    r"(?im)\b(?:judge|evaluat(?:e|or)|critic|grader?|reviewer|audit(?:or)?|check(?:er|$| if| whether| that))\b"
)
_KEEPS_MEMORY = re.compile(
    r"(?i)\b(?:memory (?:manager|extract)|(?:extract|manage|update) (?:\w+ ){0,2}memories|fact extraction)"
)
_TAKES_NOTES = re.compile(r"(?i)\b(?:extract|remember|memor[iy]|preference|classif|categori[sz]|sentiment)")


def says_what_it_is_for(exchange: Exchange, before: Sequence[Exchange], after: Sequence[Exchange]) -> bool:
    """Words count only beside a real answer, which it has read or whose question it shares."""
    answerers = [
        other
        for other in (*reversed(before), *after)
        if (other.uses_tools or not other.is_brief) and (other.voice != exchange.voice or other.is_bare)
    ]
    # In one voice's own conversation, it is the user who asks for a summary or a title.
    is_in_a_chat = any(map(exchange.continues, before)) or any(
        other.continues(exchange) for other in after if other.is_bare
    )
    if is_in_a_chat or not answerers or not _names_side_work(exchange, answerers, after):
        return False
    is_related = any(
        exchange.has_read(other) or exchange.shares_the_question(other) or other.has_read(exchange)
        for other in answerers
    )
    return is_related and not exchange.is_output_beside(answerers[0])


def _names_side_work(exchange: Exchange, answerers: Sequence[Exchange], after: Sequence[Exchange]) -> bool:
    purpose = purpose_of(exchange, answerers[0])
    if _KEEPS_MEMORY.search(purpose):
        return True
    if exchange.uses_tools:
        return False
    if _TAKES_NOTES.search(purpose) and any(exchange.reads_only_the_question_of(other) for other in answerers):
        # A note may come back in the instructions. What a later step is given as its message is part of the work.
        return not any(restates(other.question, exchange.gist) for other in after)
    if ABOUT_A_SUMMARY.search(purpose):
        # A product may summarise a meeting's transcript. A summary of the dialogue is given the user's words too.
        return any(other.has_read(exchange) for other in after) or any(
            exchange.has_read(other) and exchange.was_given(other.question) for other in answerers
        )
    return exchange.is_brief and bool(
        _TITLES_OR_GUARDS.search(purpose)
        or (exchange.is_verdict and _CHECKS.search(purpose))
        or (after and _ROUTES.search(purpose))
    )


def purpose_of(exchange: Exchange, other: Exchange) -> str:
    """The names and the directions that are this exchange's own, without the dialogue that it was given."""
    first = exchange.calls[0]
    names = [run.name for run in nearest_above(first) if not is_above(run, other.calls[0])]
    names += [request.call.name for request in first.requests]
    words = [name_key(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)).replace("_", " ") for name in names]
    directions = [*first.instructions[:1]] if first.instructions != other.calls[0].instructions else []
    if not other.was_given(exchange.question):
        own = exchange.question.replace(other.question or "\0", "").replace(other.gist or "\0", "")
        directions += (
            [own, own[-_PURPOSE_LENGTH:]] if first.previous or own != exchange.question or not directions else []
        )
    return "\n".join([*words, *(text[:_PURPOSE_LENGTH] for text in directions)])
