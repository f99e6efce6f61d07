"""Puts the records of one run of a coding agent into one trace, where the agent gives them different ids or none.

Codex sends the events that carry usage without a trace id, also while it traces, and Claude Code before 2.1.212 sends
all its events so. The decoders give those a derived id, and here they move to the trace of their turn. Gemini CLI
starts a trace for every call, so all of its records move to one trace for each session.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from otel_runtree.model.span import LogRecord, Record, Span
from otel_runtree.otlp.decoded import derived_trace_id, trace_id_for
from otel_runtree.otlp.fields import SPAN_DIGITS

_GEMINI_SCOPE = "gemini-cli"
_CODEX_TURN_EVENTS = ("codex.user_prompt", "codex.api_request", "codex.websocket_request", "codex.tool_result")
_SPAWNED = re.compile(r'\{\s*"agent_id":\s*"([^"]+)"')
# A sidecar runs for months, and needs only the conversations that are still going on.
_MAX_LIVE_CONVERSATIONS = 10_000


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


def _codex_conversations(record: Record) -> Iterable[str]:
    """The Codex conversation that this record shows to be active in its trace, and any sub-agent that it starts."""
    attributes = record.attributes
    conversation = attributes.get("conversation.id")
    if type(conversation) is str and ("turn.id" in attributes or attributes.get("event.name") in _CODEX_TURN_EVENTS):
        yield conversation
        if attributes.get("tool_name") == "spawn_agent" and (child := _SPAWNED.match(str(attributes.get("output")))):
            yield child[1]


class LiveSessions:
    """Places records as they arrive. A Codex event goes to the trace in which its conversation was last active."""

    def __init__(self) -> None:
        self._traces: dict[str, str] = {}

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
            self._traces.pop(conversation, None)
            self._traces[conversation] = log.trace_id
        if len(self._traces) > _MAX_LIVE_CONVERSATIONS:
            self._traces = dict(list(self._traces.items())[_MAX_LIVE_CONVERSATIONS // 2 :])
        return log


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
        if not (is_claude_code or "conversation.id" in attributes):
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
        return [
            replace(
                log, trace_id=max((period for period in periods if period[0] <= log.time_ns), default=periods[0])[2]
            )
            for log in logs
        ]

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


def _session_of(record: Record) -> str:
    return str(record.attributes.get("conversation.id") or record.attributes.get("session.id"))
