"""Brings together the records of one coding agent's run, which its own trace ids leave apart.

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

_GEMINI_SCOPE = "gemini-cli"
_CODEX_WORK = ("codex.user_prompt", "codex.api_request", "codex.websocket_request", "codex.tool_result")
_SPAWNED = re.compile(r'\{\s*"agent_id":\s*"([^"]+)"')
# A sidecar runs for months, and needs only the conversations that are still going on.
_LIVE_CONVERSATIONS = 10_000


def has_derived_id(record: Record) -> bool:
    return type(record) is LogRecord and not record.span_id and record.trace_id == derived_trace_id(record.attributes)


def with_gemini_sessions(records: list[Record]) -> list[Record]:
    return [_in_session(record) if record.origin.scope_name == _GEMINI_SCOPE else record for record in records]


def _in_session(record: Record) -> Record:
    """The spans at the top get a common parent, which the dialect supplies. A log's span id is often the wrong one."""
    session = record.attributes.get("session.id") or record.origin.resource.get("session.id")
    if not session:
        return record
    trace_id = trace_id_for(session)
    if isinstance(record, LogRecord):
        return replace(record, trace_id=trace_id, span_id=None)
    is_top = not record.parent_id and record.span_id != trace_id[:16]
    return replace(record, trace_id=trace_id, parent_id=trace_id[:16] if is_top else record.parent_id)


def _codex_conversations(record: Record) -> Iterable[str]:
    """The conversations that are at work in this record's trace, if it is Codex's."""
    stated = record.attributes
    conversation = stated.get("conversation.id")
    if type(conversation) is str and ("turn.id" in stated or stated.get("event.name") in _CODEX_WORK):
        yield conversation
        if stated.get("tool_name") == "spawn_agent" and (child := _SPAWNED.match(str(stated.get("output")))):
            yield child[1]


class LiveSessions:
    """For a stream. A Codex event goes to the trace in which its conversation was last at work."""

    def __init__(self) -> None:
        self._traces: dict[str, str] = {}

    def placed(self, records: list[Record]) -> list[Record]:
        return [self._placed(one) if type(one) is LogRecord else one for one in with_gemini_sessions(records)]

    def _placed(self, log: LogRecord) -> LogRecord:
        if type(conversation := log.attributes.get("conversation.id")) is not str:
            return log
        if has_derived_id(log) and (trace_id := self._traces.get(conversation)):
            log = replace(log, trace_id=trace_id)
        for conversation in _codex_conversations(log):
            self._traces.pop(conversation, None)
            self._traces[conversation] = log.trace_id
        if len(self._traces) > _LIVE_CONVERSATIONS:
            self._traces = dict(list(self._traces.items())[_LIVE_CONVERSATIONS // 2 :])
        return log


class RecordedSessions:
    """For files, which come in any order. Note every record first, and then place those with a derived id."""

    def __init__(self) -> None:
        self._periods: dict[str, dict[str, tuple[int, int]]] = {}
        """By session and trace, the first and last time of the session's work there."""
        self._derived: dict[str, dict[str, int]] = {}
        """By session and derived trace id, the first time."""
        self._parents: dict[str, str] = {}
        self._owners: dict[str, tuple[int, str | None]] = {}
        """By trace, the first time and the session at work then. None stands for an application that ran the agent."""

    def note(self, record: Record, is_derived: bool) -> None:
        stated = record.attributes
        is_claude_code = "session.id" in stated and ("span.type" in stated or "prompt.id" in stated)
        if not (is_claude_code or "conversation.id" in stated):
            return
        start, end = (record.start_ns, record.end_ns or 0) if isinstance(record, Span) else (record.time_ns,) * 2
        sessions = [str(stated["session.id"])] if is_claude_code else list(_codex_conversations(record))
        self._parents |= dict.fromkeys(sessions[1:], sessions[0]) if sessions else {}
        if is_derived:
            firsts = self._derived.setdefault(_session_of(record), {})
            firsts[record.trace_id] = min(start, firsts.get(record.trace_id, start))
            return
        if isinstance(record, Span) and record.parent_id and stated.get("span.type") == "interaction":
            self._owners[record.trace_id] = -1, None
        for session in sessions:
            if start < self._owners.get(record.trace_id, (start + 1,))[0]:
                self._owners[record.trace_id] = start, session
            first, last = self._periods.setdefault(session, {}).get(record.trace_id, (start, end))
            self._periods[session][record.trace_id] = min(first, start), max(last, end)

    def placed(self, logs: Sequence[LogRecord]) -> list[LogRecord]:
        """`logs` are all those with one derived id."""
        session = _session_of(logs[0])
        periods = sorted((*period, trace_id) for trace_id, period in self._periods.get(session, {}).items())
        if "conversation.id" not in logs[0].attributes:
            # These are one prompt's events, and its spans may be missing, so only a trace of the same time will do.
            within = Counter(key for log in logs for start, end, key in periods if start <= log.time_ns <= end)
            return [replace(log, trace_id=max(within, key=within.__getitem__, default=log.trace_id)) for log in logs]
        if not periods:
            return [replace(log, trace_id=trace_id_for(self._top(session))) for log in logs]
        return [
            replace(log, trace_id=max((one for one in periods if one[0] <= log.time_ns), default=periods[0])[2])
            for log in logs
        ]

    def traces_of(self, session: str, until_ns: int) -> set[str]:
        """The traces that are this session's own, and began by this time."""
        periods = self._periods.get(session, {})
        starts = {key: start for key, (start, _) in periods.items() if self._owners[key][1] == session}
        return {key for key, start in (starts | self._derived.get(session, {})).items() if start <= until_ns}

    def _top(self, conversation: str) -> str:
        seen = set()
        while conversation in self._parents and conversation not in seen:
            seen.add(conversation)
            conversation = self._parents[conversation]
        return conversation


def _session_of(record: Record) -> str:
    return str(record.attributes.get("conversation.id") or record.attributes.get("session.id"))
