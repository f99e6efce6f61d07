"""Tells which coding agent wrote a file whose lines have Claude Code's outer keys. Others have copied those keys."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

import msgspec

from otel_runtree.model.jsontext import describe
from otel_runtree.sources.transcripts.lines import first_rows

CLAUDE_CODE, QWEN_CODE, IFLOW = "claude-code", "qwen-code", "iflow"

_ROW = msgspec.json.Decoder(dict[str, Any])
# A file may open with many summaries and snapshots before its first message.
_OPENING_LINES = 200
_IFLOW_SESSION = re.compile(r"session-[0-9a-f]{8}-[0-9a-f-]{27}")
# Claude Code's lines that have a place in the chain of `parentUuid`, and are no message.
_NOT_MESSAGES = ("system", "attachment", "progress")
_SPEAKERS = ("user", "assistant")
_BLOCK_TYPE = re.compile(r"text|image|document|\w*(?:thinking|tool_use|tool_result)")
_KEYS_LISTED = 6


class UnknownHarness(ValueError):
    """The file's messages are in no format that we read. The text says what the file seems to be."""


def harness_of(path: Path) -> str:
    """The agent's name. A file with no message at all is taken for Claude Code's, and gives no item."""
    readable, foreign = set[str](), dict[str, dict[str, Any]]()
    for row in first_rows(path, _ROW, _OPENING_LINES):
        match row:
            case {"message": {"parts": list()}} | {"type": "system", "systemPayload": dict()}:
                return QWEN_CODE
            case {"sessionId": str(session_id)} if _IFLOW_SESSION.fullmatch(session_id):
                return IFLOW
            case {"message": {"content": [{"content": {"responseParts": _}}, *_]}}:
                return IFLOW
            case {"type": "assistant", "message": {"id": str(message_id)}} if message_id.startswith("msg_"):
                return CLAUDE_CODE
            case {"type": "user" | "assistant" as kind, "message": dict(message)} if _is_readable(message):
                readable.add(kind)
            case {"type": str(kind)} if kind in _SPEAKERS or ("parentUuid" in row and kind not in _NOT_MESSAGES):
                foreign.setdefault(kind, row)
    # A prompt is plain text in most formats, so the replies must be readable too.
    if "assistant" in foreign.keys() - readable or (foreign and not readable):
        raise UnknownHarness(_described(foreign.get("assistant") or next(iter(foreign.values()))))
    return CLAUDE_CODE


def _is_readable(message: dict[str, Any]) -> bool:
    match message:
        case {"content": [_, *_] as blocks}:
            return any(isinstance(block, dict) and _BLOCK_TYPE.fullmatch(str(block.get("type"))) for block in blocks)
        case {"content": str() | []} | {"usage": {"output_tokens": _}}:
            return True
    return False


def _described(row: dict[str, Any]) -> str:
    message = row.get("message")
    what, keys = ("messages", list(message)) if isinstance(message, dict) and message else ("lines", list(row))
    listed = ", ".join(map(describe, keys[:_KEYS_LISTED])) + (", ..." if len(keys) > _KEYS_LISTED else "")
    return (
        f"it looks like the session of a coding agent that copies Claude Code's layout, but its {what}, with the keys "
        f"{listed}, are not those of Claude Code, Qwen Code or iFlow CLI"
    )
