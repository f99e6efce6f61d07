"""Collects for an item the ids that its spans had in their source, where reading had to replace those."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from otel_runtree.model.item import Item
from otel_runtree.model.item_parts import SourceIds
from otel_runtree.model.span import SOURCE_FORMAT, SOURCE_SPAN_ID, SOURCE_TRACE_ID, Record, Span, Trace
from otel_runtree.otlp.fields import SPAN_DIGITS, any_id

# This is Langfuse's limit. Anything longer is some text in an id's place.
_LONGEST_ID = 800


def source_ids(item: Item, traces: Iterable[Trace]) -> dict[str, SourceIds]:
    found = {}
    for trace in traces:
        if marked := list(filter(_is_marked, trace.records)):
            formats = (record.attributes.get(SOURCE_FORMAT) for record in marked)
            given = (_verified(record.attributes.get(SOURCE_TRACE_ID), trace.trace_id) for record in marked)
            found[trace.trace_id] = SourceIds(
                format=min((name for name in formats if isinstance(name, str)), default=None),
                trace_id=min(filter(None, given), default=None),
                span_ids=_span_ids(item, trace, marked),
            )
    return dict(sorted(found.items()))


def _span_ids(item: Item, trace: Trace, marked: Iterable[Record]) -> dict[str, str | None]:
    """Only the spans that the item names are listed, since a label can be on no other."""
    given: dict[str, str | None] = {span.span_id: span.span_id for span in trace.records if type(span) is Span}
    for span in marked:
        if type(span) is Span:
            given[span.span_id] = _verified(span.attributes.get(SOURCE_SPAN_ID), span.span_id)
    of_runs = {run.span_id for run in item.run_tree if run.span_id and run.trace_id in (None, trace.trace_id)}
    of_turns = given.keys() & {(turn.turn_id or "")[:SPAN_DIGITS] for turn in item.conversation}
    return {span_id: given.get(span_id) for span_id in sorted(of_runs | of_turns) if given.get(span_id) != span_id}


def _is_marked(record: Record) -> bool:
    return SOURCE_TRACE_ID in record.attributes or SOURCE_FORMAT in record.attributes


def _verified(given: Any, own_id: str) -> str | None:
    """The source's id, if ours was made from it. In a span that was kept or forwarded, it may have been masked."""
    is_id = isinstance(given, str) and len(given) <= _LONGEST_ID
    return given if is_id and any_id(given, len(own_id)) == own_id else None
