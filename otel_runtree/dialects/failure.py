"""Whether a span failed or only paused, and the failure's message without its traceback."""

from __future__ import annotations

import re

from otel_runtree.dialects.payload import decoded
from otel_runtree.dialects.values import text_or_none
from otel_runtree.span import Span

# Exceptions that frameworks raise to wait for a person (LangGraph, Pydantic AI), and to jump to another graph.
_PAUSE = re.compile(r"(?:\w+\.)*(?:GraphInterrupt|NodeInterrupt|ApprovalRequired|CallDeferred)\b")
_JUMP = re.compile(r"(?:\w+\.)*ParentCommand\b")
_TRACEBACK = "Traceback (most recent call last):"
_STACK_FRAME = re.compile(r"\n\s{1,16}at \S")
_REPR = re.compile(r"[A-Z]\w*(\((['\"]).*\2),?\)", re.DOTALL)


def exception_of(span: Span) -> tuple[str, str]:
    """The type and the message of the span's last exception."""
    for event in reversed(span.events):
        if event.name == "exception":
            kind, message = event.attributes.get("exception.type"), event.attributes.get("exception.message")
            return text_or_none(kind) or "", text_or_none(message) or ""
    return "", ""


def is_pause(*descriptions: str) -> bool:
    return any(_PAUSE.match(description) for description in descriptions)


def is_jump(*descriptions: str) -> bool:
    return any(_JUMP.match(description) for description in descriptions)


def without_traceback(message: str) -> str:
    before, found, after = message.partition(_TRACEBACK)
    if found and not before.strip():
        last_frames = after.rpartition(_TRACEBACK)[2]
        before = "\n".join(line for line in last_frames.splitlines() if line and not line[0].isspace())
    message = _STACK_FRAME.split(before, maxsplit=1)[0].strip()
    if match := _REPR.fullmatch(message):
        inner = decoded(match[1] + ")" if match[2] == "'" else match[1][1:])
        return inner if type(inner) is str and inner[:2] != "('" else message
    return message
