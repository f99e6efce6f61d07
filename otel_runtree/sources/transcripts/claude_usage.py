"""Where Claude Code keeps a session, and how its model calls are counted."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

import msgspec
from msgspec import Struct

from otel_runtree.sources.transcripts.lines import decode_or_none, first_rows, time_ns
from otel_runtree.sources.transcripts.model_calls import CallsById, CallUsage, Count, merge_call

SYNTHETIC = "<synthetic>"
"""The model of a line that Claude Code wrote itself, for an error or an interrupt."""

# A session id of this form is safe to use as part of a path.
_SESSION_ID = re.compile(r"\w[\w.-]{0,199}", re.ASCII)
# The other kinds of iteration are in the message's own counts already, or are not billed.
_BILLED_SEPARATELY = ("advisor_message", "compaction")
# A file may open with many summaries and snapshots, which name no session.
_HEADER_LINES = 200


class _CacheWrites(Struct, gc=False):
    ephemeral_5m_input_tokens: Count = None
    ephemeral_1h_input_tokens: Count = None


_NO_WRITES = _CacheWrites()


class _ServerTools(Struct, gc=False):
    web_search_requests: Count = None


class _Usage(Struct, gc=False):
    input_tokens: Count = None
    output_tokens: Count = None
    cache_read_input_tokens: Count = None
    cache_creation_input_tokens: Count = None
    cache_creation: _CacheWrites | None = None
    server_tool_use: _ServerTools | None = None
    speed: str | None = None
    inference_geo: str | None = None
    iterations: list[_Usage] | None = None
    type: str | None = None
    model: str | None = None

    def call(self, key: str, model: str | None, at_ns: int, finished: bool) -> CallUsage:
        writes = self.cache_creation or _NO_WRITES
        for_an_hour = writes.ephemeral_1h_input_tokens or 0
        return CallUsage(
            key,
            self.model or model,
            at_ns,
            fresh=self.input_tokens or 0,
            output=self.output_tokens or 0,
            cache_read=self.cache_read_input_tokens or 0,
            cache_write=self.cache_creation_input_tokens or for_an_hour + (writes.ephemeral_5m_input_tokens or 0),
            cache_write_1h=for_an_hour,
            web_searches=(self.server_tool_use and self.server_tool_use.web_search_requests) or 0,
            speed=self.speed,
            finished=finished,
            inference_geo=self.inference_geo,
        )


class _Message(Struct, gc=False):
    id: str | None = None
    model: str | None = None
    stop_reason: str | None = None
    usage: _Usage | None = None


class _Progress(Struct, gc=False):
    message: _Row | str | None = None


class _Row(Struct, gc=False, rename="camel"):
    type: str | None = None
    message: _Message | None = None
    uuid: str | None = None
    timestamp: str | float | None = None
    is_sidechain: bool | None = None
    forked_from: object = None
    data: _Progress | None = None


class SessionHeader(Struct, rename="camel"):
    session_id: str | None = None
    is_sidechain: bool | None = None


_ROW = msgspec.json.Decoder(_Row)
_HEADER = msgspec.json.Decoder(SessionHeader)


class ClaudeCounter(Struct, tag="claude-code"):
    """Counts one file's model calls. The task ledger caches it, so that the next move resumes where this one ended."""

    model: str | None = None
    """The latest real model of the file's own agent."""

    def count(self, lines: Iterable[bytes], calls: CallsById) -> None:
        previous = None
        for line in lines:
            # Only the assistant's lines have usage, so the others need not be parsed.
            if b'"assistant"' not in line or (outer := decode_or_none(line, _ROW)) is None:
                continue
            # Older versions nest a sub-agent's lines in progress lines.
            row = outer.data.message if outer.data and isinstance(outer.data.message, _Row) else outer
            message = row.message
            if row.type != "assistant" or message is None or message.model == SYNTHETIC:
                continue
            if row is outer and not row.is_sidechain:
                self.model = message.model or self.model
            # Each content block has a line of its own, and most repeat the counts of the one before.
            if message.usage and not outer.forked_from and (message != previous or not message.id):
                _count(row, message, message.usage, calls)
                previous = message


def _count(row: _Row, message: _Message, usage: _Usage, calls: CallsById) -> None:
    key, at_ns = call_id(message.id, row.uuid, row.timestamp), time_ns(row.timestamp)
    merge_call(calls, usage.call(key, message.model, at_ns, message.stop_reason is not None))
    if usage.iterations:
        seen = Counter[str]()
        for part in usage.iterations:
            if part.type in _BILLED_SEPARATELY:
                seen[part.type] += 1
                call = part.call(f"{key}#{part.type}{seen[part.type]}", message.model, at_ns, True)
                call.inference_geo = usage.inference_geo  # Only the whole request states it.
                merge_call(calls, call)


def call_id(message_id: str | None, line_id: str | None, timestamp: object) -> str:
    """Identify a call by its message id alone, since copies of a call differ in their request, line and session ids."""
    return message_id or line_id or str(timestamp)


def find_session(session_id: str) -> Path | None:
    """The session's main file. Project folders have shortened names, so every one is tried."""
    if not _SESSION_ID.fullmatch(session_id):
        return None
    setting = os.environ.get("CLAUDE_CONFIG_DIR")
    config_dirs = {setting, *setting.split(",")} if setting else {"~/.claude", "~/.config/claude"}
    folders = [Path(config_dir.strip()).expanduser() for config_dir in config_dirs]
    found = [path for folder in folders for path in folder.glob(f"projects/*/{session_id}.jsonl") if path.is_file()]
    return max(found, key=lambda path: path.stat().st_mtime, default=None)


def files_beside(folder: Path) -> dict[str | None, list[Path]]:
    """By session, the sub-agents' files that older versions put in the project's folder."""
    found: dict[str | None, list[Path]] = {}
    for path in folder.glob("agent-*.jsonl"):
        found.setdefault(header(path).session_id, []).append(path)
    return found


def sub_agent_files(main: Path, session_id: str, beside: dict[str | None, list[Path]] | None = None) -> list[Path]:
    """The session's sub-agent transcripts. Pass `files_beside` as `beside` to scan a project only once."""
    names = {main.name.partition(".jsonl")[0], session_id}
    below = [
        path for name in names if _SESSION_ID.fullmatch(name) for path in (main.parent / name).rglob("agent-*.jsonl")
    ]
    return sorted({*below, *(files_beside(main.parent) if beside is None else beside).get(session_id, ())} - {main})


def header(path: Path) -> SessionHeader:
    """The first line that names a session. Empty when there is none, or the file cannot be read."""
    return next((row for row in first_rows(path, _HEADER, _HEADER_LINES) if row.session_id), SessionHeader())
