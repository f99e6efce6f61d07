"""What a sink is handed."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence

from msgspec import Struct, json

from otel_runtree.model.erasure import empty_item
from otel_runtree.model.item import Item
from otel_runtree.model.item_parts import Score, Usage
from otel_runtree.model.span import Span


class PlacedSpan(Struct, omit_defaults=True):
    """A span, redacted and ready to forward, with its place in the item.

    The span's log records have become span events. Usage attributes that repeat another span's have moved to
    `runtree.original.<key>`.
    """

    span: Span
    run_id: str
    """The run that the span became, or was merged or folded into."""
    is_run: bool = False
    """True for the one span that stands for the run; False for its twins and for what was folded into it."""
    is_agent: bool = False
    agent_id: str | None = None
    model: str | None = None
    usage: Usage | None = None
    """Set only on the span that owns a call's usage, so a sum over the spans is the item's total."""
    input: str | None = None
    output: str | None = None
    usage_attributes: dict[str, str | None] | None = None
    """Each attribute that states usage, with the rest of its JSON if it also holds content.

    It is None only in a stored trace that lacks it, until the journal fills it in.
    """


class Feedback(Struct, omit_defaults=True):
    """A score with the span that it judges, apart from any item."""

    trace_id: str
    span_id: str | None
    time_ns: int
    score: Score


class KeptTrace(Struct, omit_defaults=True):
    caller: tuple[str, str] | None = None
    """The trace id and span id of the call that started this trace, if it is a linked worker's."""
    problems: dict[str, Sequence[str]] = {}
    """By span id, what the source could not read of that span."""


class KeptHeader(Struct, omit_defaults=True):
    """What it takes to build an item again, besides its spans and log records. OTLP has no fields for this."""

    id: str
    revision: int
    traces: dict[str, KeptTrace]
    """By trace id. The item's own trace comes first."""
    trace_id: str | None = None
    """Set if the item is only a part of this trace."""
    joins_traces: bool = False
    losses: Sequence[tuple[str, str]] = ()
    redactions: dict[str, int] = {}
    """The item's counts, which cannot be taken again from spans that are masked already."""
    content: bool = True
    """False if all that was said was withheld, so that the spans no longer give the item's turns."""


class KeptSpans(Struct):
    """All the records that an item was built from, redacted, for a folder to keep beside it."""

    header: KeptHeader
    requests: bytes
    """Lines of OTLP JSON in a Zstandard frame, so that they take little of a target's backlog."""


class FinishedTrace(Struct, omit_defaults=True):
    item: Item
    spans: Sequence[PlacedSpan] = ()
    """Parents first. Empty unless a sink has set `needs_spans`, and for an item that was not made from spans."""
    feedback: Sequence[Feedback] = ()
    """The scores in the trace that judge a span outside it."""
    kept: KeptSpans | None = None
    """Set only for a folder with `keep_spans`."""
    span_ids: Sequence[str] | None = None
    """The spans that a live driver built the item from, by which a sink tells its own earlier item from another's."""


def narrowed(trace: FinishedTrace, *, spans: bool = False, kept: bool = False) -> FinishedTrace:
    """The item with only what one sink asks for, so that its outbox holds no more."""
    return FinishedTrace(trace.item, trace.spans if spans else (), (), trace.kept if kept else None, trace.span_ids)


def feedback_only(feedback: Sequence[Feedback]) -> FinishedTrace:
    """Feedback in the form that an outbox holds, so that it is journaled and retried as items are.

    The item is only there to give it an id. No sink is handed it.
    """
    item_id = f"scores-{hashlib.sha256(json.encode(feedback)).hexdigest()[:24]}"
    return FinishedTrace(empty_item(item_id), feedback=feedback)
