"""The public records of a task: its events and their totals."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import Any, TypeVar

import msgspec
from msgspec import Struct, field

from otel_runtree.sources.transcripts.model_calls import CallUsage

Number = TypeVar("Number", int, float)

# Rounding here removes the noise of adding floats, and still keeps the price of a single token.
_DOLLAR_DIGITS = 10


class TaskError(Exception):
    """The task or its ledger cannot be used. The message says why."""


class Event(Struct, frozen=True, kw_only=True):
    """A change of stage. Its figures are for the stage that it leaves. None is unknown, never zero."""

    task: str
    from_stage: str | None = field(name="from")
    to_stage: str = field(name="to")
    time: str
    duration_ms: int | None = None
    actor: str | None = None
    source: str
    model: str | None = None
    tokens_in: int | None = None
    """Includes cache reads and writes."""
    tokens_out: int | None = None
    cost: float | None = None
    unpriced_calls: int = 0
    """How many model calls have no known price, and so are left out of `cost`."""
    warnings: tuple[str, ...] = ()

    def to_dict(self) -> dict[str, Any]:
        return _as_json_object(self)


class Totals(Struct, frozen=True):
    duration_ms: int | None
    tokens_in: int | None
    tokens_out: int | None
    cost: float | None
    unpriced_calls: int
    moves_without_usage: int
    """How many moves have unknown figures, and so are wholly or partly left out of the totals."""


class Task(Struct, frozen=True):
    slug: str
    stage: str
    events: tuple[Event, ...]
    totals: Totals
    since_last_move: Totals | None = None
    """What has been collected in the current stage. It is a part of `totals`, and the next move takes it over."""

    def to_dict(self) -> dict[str, Any]:
        return _as_json_object(self)


def summarise(events: list[Event], pending: Collection[CallUsage]) -> Task:
    moves = [event for event in events if event.from_stage is not None]
    current = Totals(None, *figures_of(pending), sum(call.cost is None for call in pending), 0) if pending else None
    parts: list[Event | Totals] = [*events, current] if current else [*events]
    totals = Totals(
        _total(part.duration_ms for part in parts),
        _total(part.tokens_in for part in parts),
        _total(part.tokens_out for part in parts),
        _total(part.cost for part in parts),
        sum(part.unpriced_calls for part in parts),
        sum(None in (move.tokens_in, move.tokens_out, move.cost) for move in moves),
    )
    return Task(events[-1].task, events[-1].to_stage, tuple(events), totals, current)


def figures_of(calls: Collection[CallUsage]) -> tuple[int, int, float | None]:
    """The tokens in, tokens out and cost of a move that counted these calls."""
    cost = _total([call.cost for call in calls]) if calls else 0.0
    return sum([call.input for call in calls]), sum([call.output for call in calls]), cost


def _total(figures: Iterable[Number | None]) -> Number | None:
    known = [figure for figure in figures if figure is not None]
    return round(sum(known[1:], known[0]), _DOLLAR_DIGITS) if known else None


def _as_json_object(record: Struct) -> dict[str, Any]:
    return msgspec.json.decode(msgspec.json.encode(record), type=dict[str, Any])
