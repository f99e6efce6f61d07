"""Ratings and verdicts, as OpenTelemetry's `gen_ai.evaluation.result` records them.

An evaluation is a log record, a span event, or a span of its own. It judges the span that it was recorded on or
beneath, unless its span has a link: then it judges the span that the link names.

OpenInference has lists of scores in a span's attributes, and Phoenix adds its annotations to a download in that form.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import count, takewhile
from typing import NamedTuple

from msgspec.structs import replace

from otel_runtree.dialects.events import BODY, as_event, body_of, event_name
from otel_runtree.dialects.read import fields_of
from otel_runtree.dialects.values import text_or_none
from otel_runtree.model.finished import Feedback
from otel_runtree.model.item_parts import Score
from otel_runtree.model.jsontext import first
from otel_runtree.model.span import EVALUATION, EVALUATION_NAME, Attributes, Event, LogRecord, Record, Span

_PREFIX = "gen_ai.evaluation."
_VALUE, _LABEL, _COMMENT = f"{_PREFIX}score.value", f"{_PREFIX}score.label", f"{_PREFIX}explanation"
# The convention has no key for who gave a score. The first is ours, and the others are in use.
_SOURCES = (f"{_PREFIX}source", f"{_PREFIX}evaluator.name", "gen_ai.evaluator.name")
_RESPONSE_ID = "gen_ai.response.id"
_ANNOTATIONS, _EVALUATIONS = "annotations.{}.annotation.", "evaluations.{}.evaluation."
_OF_TRACE = "trace."
_FIRST_NAMES = [f"{scope}{entry.format(0)}name" for scope in ("", _OF_TRACE) for entry in (_ANNOTATIONS, _EVALUATIONS)]
_ENTRY_KEYS = {
    "name": EVALUATION_NAME,
    "score": _VALUE,
    "label": _LABEL,
    "explanation": _COMMENT,
    "annotator_kind": _SOURCES[0],
}
_WORK = ("agent", "llm", "tool", "retriever")


class Evaluation(NamedTuple):
    feedback: Feedback
    response_id: str | None
    """The model call that is judged, where the record names one."""


def evaluations_in(records: Iterable[Record]) -> list[Evaluation]:
    """In order of time. A record that was sent twice counts once."""
    found: dict[str, Evaluation] = {}
    for record in records:
        if isinstance(record, LogRecord):
            if event_name(record) == EVALUATION or EVALUATION_NAME in record.attributes:
                found |= _keyed(_of_event(as_event(record), record.trace_id, record.span_id))
            continue
        if record.events or record.links or EVALUATION_NAME in record.attributes:
            found |= _keyed(_of_span(record))
        if not record.attributes.keys().isdisjoint(_FIRST_NAMES):
            found |= _keyed(_annotations_on(record))
    return [found[key] for key in sorted(found, key=lambda key: (found[key].feedback.time_ns, key))]


def carries_a_score(span: Span) -> bool:
    """True if the span records an evaluation. Annotations that were added to it later do not count."""
    return any(_of_span(span))


def only_evaluates(span: Span) -> bool:
    """True for a span that carries a score and is none of the agent's work."""
    return carries_a_score(span) and fields_of(span)[0].get("kind") not in _WORK


def for_other_traces(records: Iterable[Record]) -> list[LogRecord]:
    """The scores that linked spans carry, as log records of the traces that they judge."""
    linking = (record for record in records if type(record) is Span and record.links)
    return [
        as_log(evaluation.feedback)
        for span in linking
        for evaluation in _of_span(span)
        if evaluation.feedback.trace_id != span.trace_id
    ]


def placed_by_response(scores: Sequence[LogRecord], records: Iterable[object]) -> list[LogRecord]:
    """Give scores without a trace id that of the model call whose response they name, and leave out the others.

    Some servers, such as Ollama, repeat their response ids. An id that is in several traces places no score.
    """
    wanted = [text_or_none(score.attributes.get(_RESPONSE_ID)) for score in scores]
    calls: dict[str | None, dict[str, str]] = {response_id: {} for response_id in wanted if response_id}
    for span in (record for record in (records if calls else ()) if type(record) is Span):
        if (response_id := fields_of(span)[0].get("response_id")) in calls and not only_evaluates(span):
            calls[response_id][span.trace_id] = span.span_id
    return [
        replace(score, trace_id=trace_id, span_id=span_id)
        for score, response_id in zip(scores, wanted, strict=True)
        if len(found := calls.get(response_id, {})) == 1
        for trace_id, span_id in found.items()
    ]


def as_log(feedback: Feedback) -> LogRecord:
    """The record from which `evaluations_in` reads this feedback back."""
    score = feedback.score
    stated = {_VALUE: score.value, _LABEL: score.label, _COMMENT: score.comment, _SOURCES[0]: score.source}
    attributes = {EVALUATION_NAME: score.name} | {key: value for key, value in stated.items() if value is not None}
    return LogRecord(feedback.trace_id, feedback.span_id, feedback.time_ns, EVALUATION, attributes=attributes)


def _keyed(evaluations: Iterable[Evaluation]) -> dict[str, Evaluation]:
    return {repr(evaluation.feedback): evaluation for evaluation in evaluations}


def _annotations_on(span: Span) -> Iterator[Evaluation]:
    for entry in (_ANNOTATIONS,) if span.links else (_ANNOTATIONS, _EVALUATIONS):
        yield from _listed(span, entry, span.trace_id, span.span_id)
        yield from _listed(span, _OF_TRACE + entry, span.trace_id, None)


def _listed(span: Span, entry: str, trace_id: str, span_id: str | None) -> Iterator[Evaluation]:
    """The scores in one of a span's lists, as feedback on that trace and span."""
    earlier: Counter[str] = Counter()
    for prefix in takewhile(lambda prefix: f"{prefix}name" in span.attributes, map(entry.format, count())):
        score = _score({ours: span.attributes.get(prefix + theirs) for theirs, ours in _ENTRY_KEYS.items()})
        # Two people may give the same score. A nanosecond between them keeps the second from passing for a resend.
        yield Evaluation(Feedback(trace_id, span_id, span.start_ns + earlier[repr(score)], score), None)
        earlier[repr(score)] += 1


def _of_span(span: Span) -> Iterator[Evaluation]:
    for link in span.links:
        yield from _listed(span, _EVALUATIONS, link.trace_id, link.span_id)
        yield from _listed(span, _OF_TRACE + _EVALUATIONS, link.trace_id, None)
    events = [event for event in span.events if EVALUATION in (event.name, event.attributes.get("event.name"))]
    has_result = EVALUATION_NAME in span.attributes
    if not events and not has_result:
        return
    # An agent or a call may have links for other reasons, so a score on it is its own. A span that names the
    # evaluation is the judge's, even if it is also a model call.
    is_judge = has_result and (span.links or span.name.startswith(("evaluat", "gen_ai.evaluation")))
    if not is_judge and fields_of(span)[0].get("kind") in _WORK:
        judged = [(span.trace_id, span.span_id)]
    elif span.links:
        judged = [(link.trace_id, link.span_id) for link in span.links]
    else:
        judged = [(span.trace_id, (has_result and span.parent_id) or span.span_id)]
    if has_result and not events:
        events = [Event(EVALUATION, span.start_ns, span.attributes)]
    for trace_id, span_id in judged:
        for event in events:
            yield from _of_event(event, trace_id, span_id)


def _of_event(event: Event, trace_id: str, span_id: str | None) -> Iterator[Evaluation]:
    stated = body_of(event) | event.attributes if BODY in event.attributes else event.attributes
    yield Evaluation(Feedback(trace_id, span_id, event.time_ns, _score(stated)), text_or_none(stated.get(_RESPONSE_ID)))


def _score(stated: Attributes) -> Score:
    given, value = stated.get(_VALUE), None
    with suppress(ValueError, TypeError, OverflowError):
        value = number if math.isfinite(number := float(given)) else None  # type: ignore[arg-type]
    failure = text_or_none(stated.get("error.type"))
    return Score(
        name=text_or_none(stated.get(EVALUATION_NAME)) or "score",
        value=value,
        label=text_or_none(stated.get(_LABEL)) or (text_or_none(given) if value is None else None),
        comment=text_or_none(stated.get(_COMMENT)) or (failure and f"The evaluation failed: {failure}"),
        source=text_or_none(first(stated, *_SOURCES)),
    )
