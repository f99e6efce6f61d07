"""The result of decoding one request, line or document, and the trace id that a log record is filed under."""

from __future__ import annotations

import hashlib

from msgspec import Struct

from otel_runtree.model.item import Item
from otel_runtree.model.span import EVALUATION_NAME, Attributes, LogRecord, Record, Unreadable, is_score

MAX_VALUE_DEPTH = 30
"""Levels of lists and maps in an attribute. Protobuf receivers refuse a whole request for a value much deeper."""

TOO_DEEP = f"it is nested more than {MAX_VALUE_DEPTH} levels deep"

MAX_NAME_IN_MESSAGE = 80
"""An error message quotes this many characters of a span's name, which may be a whole prompt."""


class Decoded(Struct):
    records: list[Record] = []
    rejected: list[Unreadable] = []
    """One entry for each span or log record that had to be left out."""
    untraced: int = 0
    """Log records that name no trace, and so belong to no item."""
    items: list[Item] = []
    """The finished items that a file held, as opposed to spans."""
    other_signals: int = 0
    """Requests of metrics or profiles, which the Collector writes to the same file."""
    observations: int = 0
    """How many of the records came from a Langfuse export. If they give no item at all, the user is told why."""
    untraced_scores: list[LogRecord] = []
    """The untraced records that are scores. They are kept because they may name a model call by its response id."""

    def add_log(self, record: LogRecord) -> None:
        if record.trace_id:
            self.records.append(record)
            return
        self.untraced += 1
        if is_score(record):
            self.untraced_scores.append(record)


def log_trace_id(given: str | None, attributes: Attributes) -> str | None:
    """The trace id to give a log record, or None if the record belongs to no item and need not be decoded further.

    A score that names no trace gets the empty string, since `Decoded.add_log` keeps such scores.
    """
    return given or derived_trace_id(attributes) or ("" if EVALUATION_NAME in attributes else None)


def derived_trace_id(attributes: Attributes) -> str | None:
    """A trace id for a log event that a coding agent sent while its tracing was off, as it is by default.

    There is one for each prompt of Claude Code, and each conversation of Codex or Gemini CLI. Other records get None.
    """
    event = attributes.get("event.name")
    if not isinstance(event, str):
        return None
    if event.startswith("codex."):
        # Codex logs every streamed fragment, but only the last of a response has its usage or its error.
        is_fragment = event.endswith("_event") and not attributes.keys() & {"input_token_count", "error.message"}
        group = None if is_fragment else attributes.get("conversation.id")
    elif event.startswith("gemini_cli."):
        group = attributes.get("session.id")
    else:
        group = attributes.get("prompt.id") if "event.sequence" in attributes or "session.id" in attributes else None
    return trace_id_for(group) if group else None


def trace_id_for(group: object) -> str:
    return hashlib.blake2b(ascii(group).encode(), digest_size=16).hexdigest()
