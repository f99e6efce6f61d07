"""The transcripts of Claude Code, Codex, Qwen Code and iFlow CLI.

The module named after an agent reads its conversation into `Thread`s, and `spans` turns those into spans. For the first
two, `*_usage` counts the model calls and finds a session's files, which is all that `task move` needs.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from otel_runtree.model.span import Record, Unreadable

# The types of line that are no part of the conversation, each with a key that it always has. They identify the
# transcript of a session that was opened and closed with no message.
_BOOKKEEPING = {
    "summary": "leafUuid",
    "file-history-snapshot": "messageId",
    **dict.fromkeys(("queue-operation", "permission-mode", "mode", "last-prompt", "ai-title"), "sessionId"),
}
_COMPANION = re.compile(
    r"/(agent-[^/]+\.meta\.json|sessions-index\.json|session_index\.jsonl|subagents/(.+/)?journal\.jsonl"
    r"|[0-9a-f]{8}-[0-9a-f-]{27}/(tool-results|workflows)/.+)$"
)


def recognises(first_rows: Sequence[object]) -> bool:
    return any(isinstance(row, dict) and (_has_claude_codes_keys(row) or _is_codex(row)) for row in first_rows)


def _has_claude_codes_keys(row: dict[str, object]) -> bool:
    kind, message = row.get("type"), row.get("message")
    if not isinstance(kind, str):
        return False
    is_message = kind in ("user", "assistant") and isinstance(message, dict) and message.keys() & {"role", "usage"}
    return bool(is_message) or _BOOKKEEPING.get(kind, "parentUuid") in row


def _is_codex(row: dict[str, object]) -> bool:
    is_wrapped = row.get("type") in ("session_meta", "turn_context", "response_item", "event_msg") and "payload" in row
    return is_wrapped or row == {"record_type": "state"}


def is_companion(path: Path) -> bool:
    """True for a file that Claude Code or Codex keeps beside its transcripts, and that is not one itself."""
    if path.name == "history.jsonl":
        return any((path.parent / name).is_dir() for name in ("projects", "sessions"))
    return _COMPANION.search(path.absolute().as_posix()) is not None


def read(paths: Sequence[Path]) -> Iterator[Record | Unreadable]:
    """One trace per session. All files come at once, because forks and sub-agents cross files."""
    # Imported here so that `task move`, which only counts, does not load the readers.
    from otel_runtree.sources.transcripts.sessions import read_sessions
    from otel_runtree.sources.transcripts.spans import session_spans

    for session in read_sessions(paths):
        yield from session.unreadable
        yield from session_spans(session)
