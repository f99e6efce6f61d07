"""A trace's records as distinct spans in a fixed order, each with its log records as events."""

from __future__ import annotations

import re
from collections.abc import Sequence

from msgspec.structs import replace

from otel_runtree.dialects.conventions import runtree
from otel_runtree.dialects.events import as_event, event_name
from otel_runtree.dialects.index import current_dialects
from otel_runtree.dialects.values import as_json
from otel_runtree.model.span import Event, LogRecord, Record, Span

# Clocks that tick in milliseconds give all the message records of a call one time. To check whether their order of
# arrival is a well-formed conversation, each record is written as one letter and the letters are matched to a pattern.
_INITIALS = {f"gen_ai.{role}.message": role[0] for role in ("system", "user", "assistant", "tool")} | {
    "gen_ai.choice": "c"
}
# A conversation starts with the user, unless it is the end of a longer one. Shuffled records seldom match.
_CONVERSATION = re.compile(r"s*+(?:u++|(?=[^a]*+a[^a]*+a)t*+u*+)(?:a++(?:t++u*+|u++)s*+)++c*+")
_USUAL_ORDER = "suatcx"


def spans_of(records: Sequence[Record]) -> list[Span]:
    by_id: dict[str, Span] = {}
    logs = []
    for record in records:
        if isinstance(record, LogRecord):
            logs.append(record)
            continue
        span = runtree.before_export(record) if runtree.ADDED in record.attributes else record
        if (sent_before := by_id.setdefault(span.span_id, span)) is not span and sent_before != span:
            by_id[span.span_id] = max(sent_before, span, key=_completeness)
    # Some SDKs send log records as span events, which then bear their name as an attribute.
    has_events = logs or any("event.name" in event.attributes for span in by_id.values() for event in span.events)
    spans = _with_logs(by_id, _in_order(logs)) if has_events else by_id.values()
    return _with_implied(sorted(spans, key=_by_start))


def _by_start(span: Span) -> tuple[int, int, str]:
    return span.start_ns, span.end_ns or 0, span.span_id


def _with_implied(spans: list[Span]) -> list[Span]:
    implied: dict[str, Span] = {}
    present = {span.origin.scope_name for span in spans}
    for scopes, from_spans in current_dialects.get().from_spans:
        if any(scope.startswith(scopes) for scope in present):
            own = [span for span in spans if span.origin.scope_name.startswith(scopes)]
            implied |= {span.span_id: span for span in from_spans(own)}
    # Spans that we forwarded and now read again already include the implied ones.
    return sorted((implied | {span.span_id: span for span in spans}).values(), key=_by_start) if implied else spans


def _completeness(span: Span) -> tuple[bool, int, int, str]:
    """Of two different spans with one id, the one that ended later or holds more wins. The repr only settles ties."""
    return span.end_ns is not None, span.end_ns or 0, len(span.attributes) + len(span.events), repr(span)


def _with_logs(by_id: dict[str, Span], logs: Sequence[LogRecord]) -> list[Span]:
    for from_logs in current_dialects.get().from_logs:
        by_id |= {span.span_id: span for span in from_logs(list(by_id.values()), logs)}
    events: dict[str | None, list[Event]] = {}
    for log in logs:
        events.setdefault(log.span_id, []).append(as_event(log))
    return [
        replace(span, events=[*span.events, *events[span_id]]) if span_id in events else span
        for span_id, span in by_id.items()
    ]


def _in_order(logs: Sequence[LogRecord]) -> list[LogRecord]:
    """Sort the records by time, and leave out those that were sent twice."""
    by_time: dict[tuple[int, str], list[LogRecord]] = {}
    for log in logs:
        by_time.setdefault((log.time_ns, log.span_id or ""), []).append(log)
    ordered: list[LogRecord] = []
    for _, tied in sorted(by_time.items()):
        ordered += _in_conversation_order(tied) if len(tied) > 1 else tied
    return ordered


def _in_conversation_order(logs: Sequence[LogRecord]) -> Sequence[LogRecord]:
    """Records with one time. Only the order of their arrival can tell the turns of a replayed conversation apart."""
    keys = [(event_name(log), as_json([log.body, sorted(log.attributes.items())])) for log in logs]
    initials = "".join(_INITIALS.get(name, "x") for name, _ in keys)
    # A batch that was sent again repeats the whole sequence.
    once = (initials * 2).find(initials, 1)
    sent = keys[:once] if keys[once:] == keys[:-once] else keys
    if _CONVERSATION.fullmatch(initials, 0, len(sent)) and all(map(_may_follow, sent, sent[1:])):
        return logs[: len(sent)]
    distinct = dict(zip(keys, logs, strict=True))
    return [
        distinct[key] for key in sorted(distinct, key=lambda key: (_USUAL_ORDER.index(_INITIALS.get(key[0], "x")), key))
    ]


def _may_follow(earlier: tuple[str, str], later: tuple[str, str]) -> bool:
    """Parallel calls may give equal results. Any other record twice in a row was sent twice."""
    return earlier != later or _INITIALS[earlier[0]] == "t"
