"""Finds the items that only repeat the usage of another item, so that sums do not count it twice.

Some instrumentations report a run's tokens again in a second trace. If an agent answers after model calls of 300 + 20
and 350 + 40 tokens, that trace is an item of the same time with 650 + 60 tokens, or with those of one call, in which
nothing new is said. Two real runs of a batch may have equal tokens too, but then neither holds less than the other.
"""

from __future__ import annotations

import json
import sqlite3
import zlib
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import datetime
from itertools import groupby
from operator import attrgetter, itemgetter
from typing import NamedTuple

import msgspec
from msgspec import Struct

from otel_runtree.analysis.database import state
from otel_runtree.model.dialogue import with_sent_texts
from otel_runtree.model.item import Item
from otel_runtree.model.item_parts import Turn, Usage

_CONVERSATION_STEPS = ("user", "answer", "action")
# An item's start is cut to the millisecond, so a trace that begins as another ends may seem to miss it by this much.
_ROUNDING_SECONDS = 0.002
# An item is compared with this many others of the same tokens, the latest to start, which keeps the search linear.
_MAX_COMPARED = 50
_STATE = "usage_duplicates"
_MORE_THAN_ANY_RUNS = 2**30
# Tokens are of interest only if an item that may repeat them is smaller than another that has them, which is rare.
_WITH_SHARED_TOKENS = """
    SELECT tokens, uses, may_be_duplicate, traits FROM usage_tokens CROSS JOIN usage_traits USING (number)
    WHERE tokens IN (
        SELECT tokens FROM usage_tokens GROUP BY tokens HAVING min(CASE WHEN may_be_duplicate THEN size END) < max(size)
    ) AND +number NOT IN (SELECT number FROM copies WHERE superseded) ORDER BY tokens, number
"""


class _Traits(Struct, array_like=True, gc=False):
    """What the search needs to know of an item. Texts are hashes."""

    number: int
    start: float
    end: float
    runs: int
    actions: int
    """Replayed ones count too."""
    has_model_calls: bool
    has_words: bool
    """Whether it has a user's turn or an answer. With content capture off, it has calls at most."""
    has_answer: bool
    own_texts: bytes
    """The distinct texts of the user's turns, the answers and the actions that were not replayed."""
    all_texts: bytes


class TokenRow(NamedTuple):
    """A count of input and output tokens that an item or one of its runs has. It is a row of `usage_tokens`."""

    tokens: int
    """A hash of the two counts."""
    number: int
    uses: int
    may_be_duplicate: bool
    """True if these are the tokens of the whole item, and it may only repeat them."""
    size: int
    """An item that holds less than another has a smaller size."""


_decode = msgspec.msgpack.Decoder(_Traits).decode


def traits_of(number: int, item: Item) -> tuple[bytes, list[TokenRow]] | None:
    """What the index keeps of an item for the search. None if it lacks the tokens or the time to be compared by."""
    try:
        start = datetime.fromisoformat(item.started_at or "").timestamp()
    except (ValueError, OverflowError, OSError):
        return None
    if (tokens := _tokens(item.usage)) is None:
        return None
    of_calls = Counter(_tokens(run.usage) for run in item.run_tree if run.run_type == "llm")
    # An agent with one model call has the same tokens as that call, though they were used only once.
    of_others = {tokens, *(_tokens(run.usage) for run in item.run_tree)}.difference(of_calls)
    turns = with_sent_texts(item.conversation)
    own = [turn for turn in turns if turn.step_type in _CONVERSATION_STEPS and not turn.context]
    steps = {turn.step_type for turn in own}
    traits = _Traits(
        number=number,
        start=start,
        end=start + (item.duration_ms or 0) / 1000 + _ROUNDING_SECONDS,
        runs=len(item.run_tree),
        actions=sum(turn.step_type == "action" for turn in turns),
        has_model_calls=bool(of_calls),
        has_words=not steps.isdisjoint(("user", "answer")),
        has_answer="answer" in steps,
        own_texts=_hashes(own),
        all_texts=_hashes(turns),
    )
    # Withheld texts all read the same, and a run that failed reads like the beginning of one that went on.
    may_be_duplicate = not own or ("content" not in item.redactions and item.status != "error")
    # These are what `_holds_less` compares, in its order.
    size = (len(traits.own_texts) * 2 + traits.has_model_calls) * _MORE_THAN_ANY_RUNS + traits.runs
    return msgspec.msgpack.encode(traits), [
        TokenRow(used, number, uses, may_be_duplicate and used == tokens, size)
        for used, uses in (dict.fromkeys(of_others, 1) | of_calls).items()
        if used is not None
    ]


def _tokens(usage: Usage | None) -> int | None:
    return (
        hash((usage.input_tokens, usage.output_tokens))
        if usage and usage.input_tokens and usage.output_tokens
        else None
    )


def _hashes(turns: Iterable[Turn]) -> bytes:
    return array("I", {zlib.crc32(turn.text.strip().encode(errors="surrogatepass")) for turn in turns}).tobytes()


def originals(connection: sqlite3.Connection) -> dict[int, int]:
    """For the number of each duplicate, that of the item that it repeats. It is kept until the index changes."""
    version = state(connection, "version", 0)
    found_in, pairs = json.loads(state(connection, _STATE, "[null, []]"))
    if found_in != version:
        pairs = list(_find(connection))
        with connection:
            connection.execute("INSERT OR REPLACE INTO state VALUES (?, ?)", [_STATE, json.dumps([version, pairs])])
    return dict(pairs)


def _find(connection: sqlite3.Connection) -> Iterator[tuple[int, int]]:
    for _, rows in groupby(connection.execute(_WITH_SHARED_TOKENS), itemgetter(0)):
        candidates, holders = [], []
        for _, uses, may_be_duplicate, traits in rows:
            item = _decode(traits)
            candidates += [item] if may_be_duplicate else []
            holders += [item] * uses
        yield from _pair_off(candidates, sorted(holders, key=attrgetter("start"), reverse=True))


def _pair_off(candidates: list[_Traits], not_started: list[_Traits]) -> Iterator[tuple[int, int]]:
    """Pair items that have the same tokens. `not_started` has the earliest last, and each entry is paired only once."""
    # These are kept apart, so that the duplicates of a large batch do not crowd out the runs that they repeat.
    with_words: list[_Traits] = []
    without_words: list[_Traits] = []
    for item in sorted(candidates, key=attrgetter("end")):
        while not_started and not_started[-1].start <= item.end:
            other = not_started.pop()
            if other.has_words or other.has_model_calls:
                (with_words if other.has_words else without_words).append(other)
        original = _take_original(item, with_words)
        if original is None and not item.has_model_calls:
            original = _take_original(item, without_words)
        if original:
            yield item.number, original.number


def _take_original(item: _Traits, started: list[_Traits]) -> _Traits | None:
    for back, other in enumerate(reversed(started[-_MAX_COMPARED:]), 1):
        if other.end >= item.start and _holds_less(item, other) and _says_nothing_new(item, other):
            return started.pop(-back)
    return None


def _holds_less(item: _Traits, other: _Traits) -> bool:
    """Whether the item has fewer turns than the other, or the same turns without its model calls or its other runs."""
    if len(item.own_texts) != len(other.own_texts):
        return len(item.own_texts) < len(other.own_texts)
    if item.has_model_calls != other.has_model_calls:
        return other.has_model_calls
    return item.has_answer and item.runs < other.runs


def _says_nothing_new(item: _Traits, other: _Traits) -> bool:
    """Whether the other item has all of this one's texts, and some of them not only as replayed history.

    Where each model call is a trace of its own, neighbouring traces share texts without being duplicates. The earlier
    trace's texts are then only in the later one's history, and the later trace has more tool calls.
    """
    own = set(array("I", item.own_texts))
    is_repeated = own.issubset(array("I", other.all_texts)) and not own.isdisjoint(array("I", other.own_texts))
    return not own or (is_repeated and item.actions <= other.actions)
