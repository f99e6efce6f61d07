"""Puts the records of one run of a coding agent into one trace, where the agent gives them different ids or none.

Codex sends the events that carry usage without a trace id, also while it traces, and Claude Code before 2.1.212 sends
all its events so. The decoders give those a derived id, and here they move to the trace of their turn. Gemini CLI
starts a trace for every call, so all of its records move to one trace for each session.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import islice
from math import inf
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from otel_runtree.model.span import Attributes, LogRecord, Record, Span
from otel_runtree.otlp.decoded import derived_trace_id, trace_id_for
from otel_runtree.otlp.fields import SPAN_DIGITS

_GEMINI_SCOPE = "gemini-cli"
_CODEX_TURN_EVENTS = ("codex.user_prompt", "codex.api_request", "codex.websocket_request", "codex.tool_result")
_SPAWNED = re.compile(r'\{\s*"agent_id":\s*"([^"]+)"')
# A sidecar runs for months, and needs only the conversations and calls that are still going on.
_MAX_REMEMBERED = 10_000
# A call's event is logged as its span ends. Records further apart than this are of two calls with the same counts.
_ONE_CALL_NS = 5 * 10**9
# A conversation that has waited longer than this for a reply was probably stopped.
_LONGEST_CALL_NS = 600 * 10**9
_EQUAL_CALLS_KEPT = 64

K = TypeVar("K")
V = TypeVar("V")


def has_derived_id(record: Record) -> bool:
    return type(record) is LogRecord and not record.span_id and record.trace_id == derived_trace_id(record.attributes)


def with_gemini_sessions(records: list[Record]) -> list[Record]:
    return [_in_session(record) if record.origin.scope_name == _GEMINI_SCOPE else record for record in records]


def _in_session(record: Record) -> Record:
    """Move a record of Gemini CLI to its session's trace.

    Root spans get a common parent id, for which the dialect adds a span. A log record loses its span id, because Gemini
    CLI often gives it the wrong one.
    """
    session = record.attributes.get("session.id") or record.origin.resource.get("session.id")
    if not session:
        return record
    trace_id = trace_id_for(session)
    if isinstance(record, LogRecord):
        return replace(record, trace_id=trace_id, span_id=None)
    session_span_id = trace_id[:SPAN_DIGITS]
    is_root = not record.parent_id and record.span_id != session_span_id
    return replace(record, trace_id=trace_id, parent_id=session_span_id if is_root else record.parent_id)


def _codex_conversation(attributes: Attributes) -> str | None:
    """The span of a turn calls it a thread. On Codex's other spans, that attribute is the operating system's thread."""
    conversation = attributes.get("conversation.id") or ("turn.id" in attributes and attributes.get("thread.id"))
    return conversation if type(conversation) is str else None


def _codex_conversations(record: Record) -> Iterable[str]:
    """The Codex conversation that this record shows to be active in its trace, and any sub-agent that it starts."""
    attributes = record.attributes
    conversation = _codex_conversation(attributes)
    if conversation and ("turn.id" in attributes or attributes.get("event.name") in _CODEX_TURN_EVENTS):
        yield conversation
        if attributes.get("tool_name") == "spawn_agent" and (child := _SPAWNED.match(str(attributes.get("output")))):
            yield child[1]


def claude_request_key(attributes: Attributes) -> Hashable:
    """What the span and the event of one model call share. Only Anthropic's own API returns a request id."""
    counts = tuple(str(attributes.get(key)) for key in ("input_tokens", "output_tokens", "cache_read_tokens"))
    return str(attributes.get("request_id") or "") or counts


def remember(recent: dict[K, V], key: K, value: V) -> None:
    """Put a value last in a dictionary, and drop the older half of it once it is full."""
    recent.pop(key, None)
    recent[key] = value
    if len(recent) > _MAX_REMEMBERED:
        for old in list(recent)[: _MAX_REMEMBERED // 2]:
            recent.pop(old, None)


class Join(NamedTuple):
    """The records of one trace, up to this time, belong in another."""

    source: str
    target: str
    until_ns: float


class LiveSessions:
    """Places records as they arrive.

    A Codex event goes to the trace in which its conversation was last active. An event that comes before anything names
    its trace keeps its derived id, and `joins` says where it belongs once the spans have come.
    """

    def __init__(self) -> None:
        self._traces: dict[str, str] = {}
        self._calls: dict[Hashable, list[tuple[str, int]]] = {}
        """The trace id and the end of each recent model call, as its span and as its event give them."""
        self._named: dict[str, frozenset[str]] = {}
        """The derived ids of the Codex conversations that the turn spans of each trace name."""
        self._waiting: dict[str, int] = {}
        """Since when each Codex conversation has waited for a model's reply, by its derived id."""

    def assign_trace_ids(self, records: list[Record]) -> list[Record]:
        return [
            self._with_trace_id(record) if type(record) is LogRecord else record
            for record in with_gemini_sessions(records)
        ]

    def _with_trace_id(self, log: LogRecord) -> LogRecord:
        if type(conversation := log.attributes.get("conversation.id")) is not str:
            return log
        if has_derived_id(log) and (trace_id := self._traces.get(conversation)):
            log = replace(log, trace_id=trace_id)
        for conversation in _codex_conversations(log):
            remember(self._traces, conversation, log.trace_id)
        return log

    def joins(self, records: Iterable[Record]) -> list[Join]:
        """What these records, which have been placed, show of the events that still have a derived id."""
        calls, turns = [], []
        for record in records:
            attributes = record.attributes
            if call := _model_call(record):
                calls.append((record, call))
                key = type(record) is LogRecord, call
                remember(self._calls, key, [*self._calls.get(key, [])[-_EQUAL_CALLS_KEPT:], _trace_and_end(record)])
                self._waiting.pop(record.trace_id, None)
            elif attributes.get("event.name") in _CODEX_TURN_EVENTS and has_derived_id(record):
                remember(self._waiting, *_trace_and_end(record))
            elif "turn.id" in attributes and type(record) is Span and (conversation := _codex_conversation(attributes)):
                derived = trace_id_for(conversation)
                remember(self._named, record.trace_id, self._named.get(record.trace_id, frozenset()) | {derived})
                if self._traces.get(conversation, derived) == derived:
                    turns.append(Join(derived, record.trace_id, record.end_ns or 0))
        by_call = [join for record, call in calls for join in self._joins_by_call(record, call)]
        return sorted([*by_call, *turns], key=lambda join: join.until_ns)

    def _joins_by_call(self, record: Record, call: Hashable) -> Iterator[Join]:
        """Events belong in the trace that has the span of one of their model calls."""
        is_event, own = type(record) is LogRecord, _trace_and_end(record)
        alike, others = (
            [other for other in self._calls.get((side, call), ()) if abs(other[1] - own[1]) <= _ONE_CALL_NS]
            for side in (is_event, not is_event)
        )
        is_claudes = "session.id" in record.attributes
        is_only_pair = len(dict([*alike, own])) == len(dict(others)) == 1
        for other in others[-1:] if is_claudes else others:
            (source, logged_at), (target, _) = (own, other) if is_event else (other, own)
            # Claude Code's derived id is that of one prompt. Codex's is also that of the conversation's later turns.
            if is_claudes:
                yield Join(source, target, inf)
            elif source in self._named.get(target, ()) or (is_only_pair and self._has_no_rival(source, target, own[1])):
                yield Join(source, target, logged_at)

    def _has_no_rival(self, source: str, target: str, at_ns: int) -> bool:
        """True if no other Codex conversation may own the trace `target`. If one may, the span of the turn decides.

        Parallel runs of one prompt have equal token counts, and the event of the right one may not have come yet.
        """
        latest = islice(reversed(self._waiting.items()), 2)
        is_awaited = any(other != source and abs(at_ns - since) <= _LONGEST_CALL_NS for other, since in latest)
        return not is_awaited and target not in self._named


def _trace_and_end(record: Record) -> tuple[str, int]:
    return record.trace_id, (record.end_ns or 0) if isinstance(record, Span) else record.time_ns


def _model_call(record: Record) -> Hashable | None:
    """A key that is the same for a coding agent's span of a model call, and for its event without a trace id."""
    stated = record.attributes
    if isinstance(record, Span):
        if "codex.usage.total_tokens" in stated:
            return str(stated.get("gen_ai.usage.input_tokens")), str(stated.get("gen_ai.usage.output_tokens"))
        # A call with no parent is a side request, such as one for a title, in a trace of its own.
        is_claudes = record.parent_id and "span.type" in stated and str(stated["span.type"]).endswith("llm_request")
    elif "input_token_count" in stated and "conversation.id" in stated and has_derived_id(record):
        return str(stated["input_token_count"]), str(stated.get("output_token_count"))
    else:
        is_claudes = str(stated.get("event.name")).endswith(("api_request", "api_error")) and has_derived_id(record)
    return (str(stated["session.id"]), claude_request_key(stated)) if is_claudes and "session.id" in stated else None


class RecordedSessions:
    """Places the records of files, which come in any order. Call `note` with every record first."""

    def __init__(self) -> None:
        self._periods: dict[str, dict[str, tuple[int, int]]] = {}
        """The times of the first and the last record, by session and trace id."""
        self._derived: dict[str, dict[str, int]] = {}
        """The time of the first record, by session and derived trace id."""
        self._parents: dict[str, str] = {}
        self._owners: dict[str, tuple[int, str | None]] = {}
        """Each trace's earliest time and session. The session is None if the trace is that of a calling application."""

    def note(self, record: Record, is_derived: bool) -> None:
        attributes = record.attributes
        is_claude_code = "session.id" in attributes and ("span.type" in attributes or "prompt.id" in attributes)
        if not (is_claude_code or "conversation.id" in attributes or "turn.id" in attributes):
            return
        start, end = (record.start_ns, record.end_ns or 0) if isinstance(record, Span) else (record.time_ns,) * 2
        sessions = [str(attributes["session.id"])] if is_claude_code else list(_codex_conversations(record))
        self._parents |= dict.fromkeys(sessions[1:], sessions[0]) if sessions else {}
        if is_derived:
            starts = self._derived.setdefault(_session_of(record), {})
            starts[record.trace_id] = min(start, starts.get(record.trace_id, start))
            return
        if isinstance(record, Span) and record.parent_id and attributes.get("span.type") == "interaction":
            self._owners[record.trace_id] = -1, None
        for session in sessions:
            if start < self._owners.get(record.trace_id, (start + 1,))[0]:
                self._owners[record.trace_id] = start, session
            first, last = self._periods.setdefault(session, {}).get(record.trace_id, (start, end))
            self._periods[session][record.trace_id] = min(first, start), max(last, end)

    def assign_trace_ids(self, logs: Sequence[LogRecord]) -> list[LogRecord]:
        """Move the log records that share one derived id to the traces that they belong to."""
        session = _session_of(logs[0])
        periods = sorted((*period, trace_id) for trace_id, period in self._periods.get(session, {}).items())
        if "conversation.id" not in logs[0].attributes:
            # These are the events of one Claude Code prompt. Its spans may be missing, so only a trace that overlaps
            # them in time is accepted.
            logs_by_trace = Counter(key for log in logs for start, end, key in periods if start <= log.time_ns <= end)
            return [
                replace(log, trace_id=max(logs_by_trace, key=logs_by_trace.__getitem__, default=log.trace_id))
                for log in logs
            ]
        if not periods:
            return [replace(log, trace_id=trace_id_for(self._root_conversation(session))) for log in logs]
        return [replace(log, trace_id=_codex_turn_of(log, periods)) for log in logs]

    def traces_of(self, session: str, until_ns: int) -> set[str]:
        """The traces that are this session's own, and began by this time."""
        periods = self._periods.get(session, {})
        starts = {key: start for key, (start, _) in periods.items() if self._owners[key][1] == session}
        return {key for key, start in (starts | self._derived.get(session, {})).items() if start <= until_ns}

    def _root_conversation(self, conversation: str) -> str:
        seen = set()
        while conversation in self._parents and conversation not in seen:
            seen.add(conversation)
            conversation = self._parents[conversation]
        return conversation


def _codex_turn_of(log: LogRecord, periods: Sequence[tuple[int, int, str]]) -> str:
    """The trace of the last turn to have begun. A prompt is logged just before the span of its turn starts."""
    if log.attributes.get("event.name") == "codex.user_prompt":
        return next((period for period in periods if log.time_ns <= period[1]), periods[-1])[2]
    return max((period for period in periods if period[0] <= log.time_ns), default=periods[0])[2]


def _session_of(record: Record) -> str:
    return str(record.attributes.get("conversation.id") or record.attributes.get("session.id"))
