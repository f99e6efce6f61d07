"""The conversation in a Codex thread's rollout."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct, field

from otel_runtree.jsontext import loads
from otel_runtree.sources.transcripts.codex_usage import CodexMeter, Header
from otel_runtree.sources.transcripts.lines import time_ns
from otel_runtree.sources.transcripts.model_calls import Call, note
from otel_runtree.sources.transcripts.thread import Heard, Reply, Session, Words

# Codex sends these in the user's role. Should the user really type one, its `user_message` event brings it back.
_INJECTED = re.compile(r"\s*(# AGENTS\.md instructions|<([a-z]+_[a-z_]+|skill)[ >].*</\2>\s*$|</?image\b)", re.DOTALL)
_EXIT_CODE = re.compile(r"^(?:Process exited with code|Exit code:) (-?\d+)$", re.MULTILINE)


class _Payload(Struct):
    type: str = ""
    role: str | None = None
    content: Any = None
    summary: Any = None
    message: Any = None
    reason: Any = None
    name: str | None = None
    call_id: str | None = None
    arguments: Any = None
    input: Any = None
    action: Any = None
    output: Any = None
    new_thread_id: str | None = None


class _Row(Struct):
    type: str = ""
    timestamp: object = None
    payload: _Payload = field(default_factory=_Payload)


_ROW = msgspec.json.Decoder(_Row)


def read_thread(session: Session, path: Path, about: Header, meter: CodexMeter) -> None:
    """Add one rollout's thread and calls to the session."""
    thread = session.thread(about.id)
    thread.name, thread.parent_id = about.agent_role or about.agent_nickname, about.parent
    reader = _Reader(session, meter)
    for line, row in session.rows(path, _ROW):
        at_ns = time_ns(row.timestamp)
        if call := meter.read(line):
            reader.count(call)
        elif row.type == "response_item":
            reader.item(row.payload, at_ns)
        elif row.type == "event_msg":
            reader.event(row.payload, at_ns)
        elif row.type == "compacted":
            thread.hear("system", _text(row.payload.message), at_ns)


class _Reader:
    def __init__(self, session: Session, meter: CodexMeter) -> None:
        self._session, self._meter, self._thread = session, meter, session.thread(meter.thread)
        self._open: Reply | None = None
        self._uncounted: Reply | None = None
        self._echo: tuple[bool, str] | None = None

    def count(self, call: Call) -> None:
        """Usage follows the reply that it belongs to. A compaction has usage and no reply."""
        if call.id not in self._session.calls:
            reply = self._uncounted or self._thread.reply(call.id, call.at_ns)
            reply.id, reply.is_copy = call.id, False
        note(self._session.calls, call)
        self._open = self._uncounted = None

    def item(self, item: _Payload, at_ns: int) -> None:
        if item.type == "message" and item.role == "user":
            self._hear("\n".join(part for part in _texts(item.content) if not _INJECTED.match(part)), False, at_ns)
        elif item.type == "message" and item.role == "assistant":
            self._reply(at_ns).parts.append(Words("text", _text(item.content)))
        elif item.type == "reasoning":
            reply = self._reply(at_ns)
            if text := _text(item.content) or _text(item.summary):
                reply.parts.append(Words("reasoning", text))
        elif item.type.endswith("_call"):
            self._call(item, at_ns)
        elif item.type.endswith("_output") and item.call_id:
            self._output(item.call_id, _text(item.output), at_ns)

    def event(self, event: _Payload, at_ns: int) -> None:
        if event.type == "user_message":
            self._hear(_text(event.message), True, at_ns)
        elif event.type == "collab_agent_spawn_end" and event.new_thread_id and not self._meter.copying:
            self._session.thread(event.new_thread_id).started_by = event.call_id
        elif event.type == "error":
            self._open = None
            self._reply(at_ns).error = _text(event.message) or "error"
            self._open = self._uncounted = None
        elif event.type == "turn_aborted":
            self._thread.hear("system", f"[Turn aborted: {_text(event.reason)}]", at_ns)

    def _hear(self, text: str, is_event: bool, at_ns: int) -> None:
        """A prompt is written twice: as an item, with its images, and as an event."""
        if not text.strip():
            return
        if self._echo and self._echo[0] != is_event and (text in self._echo[1] or self._echo[1] in text):
            self._thread.unanswered[-1:] = [Heard("user", max(text, self._echo[1], key=len))]
            self._echo = None
        else:
            self._thread.hear("user", text, at_ns)
            self._echo, self._open = (is_event, text), None

    def _reply(self, at_ns: int) -> Reply:
        if self._open is None:
            self._open = self._uncounted = self._thread.reply(f"{self._thread.id}/{len(self._thread.replies)}", at_ns)
            self._open.is_copy, self._echo = self._meter.copying, None
        self._open.end_ns = self._thread.tick(at_ns)
        return self._open

    def _call(self, item: _Payload, at_ns: int) -> None:
        reply = self._reply(at_ns)
        tool_id = item.call_id or f"{reply.id}/{len(reply.parts)}"
        arguments = _object(item.arguments) or item.arguments or item.action or item.input
        self._thread.use(reply, tool_id, item.name or item.type.removesuffix("_call"), arguments)
        if not item.call_id:  # It ran on the provider's side, which keeps the result.
            self._thread.finish(tool_id, "", False, at_ns)

    def _output(self, tool_id: str, text: str, at_ns: int) -> None:
        self._open = None
        tool, fields = self._thread.tools.get(tool_id), _object(text)
        exit_code = _EXIT_CODE.search(text.partition("\nOutput:")[0]) if "\nOutput:" in text else None
        failed = bool(exit_code and exit_code[1] != "0")
        match fields:
            case {"output": str(output), "metadata": {"exit_code": int(code)}}:
                text, failed = output, code != 0
            case {"agent_id": str(agent_id)} if tool and tool.name == "spawn_agent" and not self._meter.copying:
                self._session.thread(agent_id).started_by = tool_id
            case None if tool and tool.name == "spawn_agent":
                failed = True
        self._thread.finish(tool_id, text, failed, at_ns)


def _object(text: Any) -> Any:
    with suppress(ValueError):
        return loads(text) if isinstance(text, str) and text.startswith("{") else None
    return None


def _texts(content: Any) -> Iterator[str]:
    for part in content if isinstance(content, list) else [content]:
        match part:
            case str(text) | {"text": str(text)} | {"image_url": str(text)} | {"content": str(text)} if text:
                yield text


def _text(content: Any) -> str:
    return "\n".join(_texts(content))
