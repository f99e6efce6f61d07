"""The conversation in a Codex thread's rollout."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct, field

from otel_runtree.model.jsontext import parsed
from otel_runtree.sources.harness import codex_command_failed, split_preamble
from otel_runtree.sources.transcripts.codex_usage import CodexCounter, RolloutHeader
from otel_runtree.sources.transcripts.lines import decode_or_none, time_ns
from otel_runtree.sources.transcripts.model_calls import CallUsage, merge_call
from otel_runtree.sources.transcripts.thread import InputMessage, Reply, Session, TextPart

# Codex sends these in the user's role. Should the user really type one, the prompt's event brings it back.
_INJECTED = re.compile(r"\s*(# AGENTS\.md instructions|<([a-z]+_[a-z_]+|skill)[ >].*</\2>\s*$|</?image\b)", re.DOTALL)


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
    error: Any = None
    item: Any = None


class _Row(Struct):
    type: str = ""
    timestamp: object = None
    payload: _Payload = field(default_factory=_Payload)


_ROW = msgspec.json.Decoder(_Row)
_BARE_ITEM = msgspec.json.Decoder(_Payload)


def read_thread(session: Session, path: Path, header: RolloutHeader, counter: CodexCounter) -> None:
    """Add one rollout's thread and calls to the session."""
    thread = session.thread(header.id)
    thread.name, thread.parent_id = header.agent_role or header.agent_nickname, header.parent
    reader = _Reader(session, counter)
    for line, row in session.rows(path, _ROW):
        at_ns = time_ns(row.timestamp)
        if call := counter.read(line):
            reader.count(call)
        elif header.is_bare and (item := decode_or_none(line, _BARE_ITEM)):
            reader.item(item, time_ns(header.timestamp))
        elif row.type == "response_item":
            reader.item(row.payload, at_ns)
        elif row.type == "event_msg":
            reader.event(row.payload, at_ns)
        elif row.type == "compacted":
            thread.add_input("system", _text(row.payload.message), at_ns)


class _Reader:
    def __init__(self, session: Session, counter: CodexCounter) -> None:
        self._session, self._counter, self._thread = session, counter, session.thread(counter.thread)
        self._open_reply: Reply | None = None
        """The reply that the model's next words or calls belong to."""
        self._reply_without_usage: Reply | None = None
        """The last reply, until its usage comes."""
        self._last_prompt: tuple[bool, str] | None = None
        """Whether the last prompt came as an event, and its text. It is kept until its duplicate or a reply comes."""

    def count(self, call: CallUsage) -> None:
        """Give a call's usage to the reply before it. A compaction has usage but no reply, so an empty one is made."""
        if call.id not in self._session.calls:
            reply = self._reply_without_usage or self._thread.reply(call.id, call.at_ns)
            reply.id, reply.is_copy = call.id, False
        merge_call(self._session.calls, call)
        self._open_reply = self._reply_without_usage = None

    def item(self, item: _Payload, at_ns: int) -> None:
        if item.type == "message" and item.role == "user":
            typed = [part for part in _texts(item.content) if not _INJECTED.match(part)]
            self._add_prompt("\n".join(typed), False, at_ns)
        elif item.type == "message" and item.role == "assistant":
            self._reply(at_ns).parts.append(TextPart("text", _text(item.content)))
        elif item.type == "reasoning":
            reply = self._reply(at_ns)
            if text := _text(item.content) or _text(item.summary):
                reply.parts.append(TextPart("reasoning", text))
        elif item.type.endswith("_call"):
            self._call(item, at_ns)
        elif item.type.endswith("_output") and item.call_id:
            self._output(item.call_id, _text(item.output), at_ns)

    def event(self, event: _Payload, at_ns: int) -> None:
        if event.type == "user_message":
            self._add_prompt(_text(event.message), True, at_ns)
        elif event.type == "item_completed":
            self._restore_prompt(event.item, at_ns)
        elif event.type == "collab_agent_spawn_end" and event.new_thread_id and not self._counter.copying:
            self._session.thread(event.new_thread_id).started_by = event.call_id
        elif event.type == "error":
            self._fail(_text(event.message), at_ns)
        elif event.type == "task_complete" and isinstance(event.error, dict):
            # Newer releases record an error only here, and some record it twice.
            if not (self._thread.replies and self._thread.replies[-1].error and not self._thread.unanswered):
                self._fail(_text(event.error.get("message")), at_ns)
        elif event.type == "turn_aborted":
            self._thread.add_input("system", f"[Turn aborted: {_text(event.reason)}]", at_ns)

    def _restore_prompt(self, item: Any, at_ns: int) -> None:
        """Newer releases have this event for what the user typed. It replaces a response item that was left out."""
        if isinstance(item, dict) and item.get("type") == "UserMessage":
            self._add_prompt("\n".join(filter(_INJECTED.match, _texts(item.get("content")))), False, at_ns)

    def _fail(self, message: str, at_ns: int) -> None:
        self._open_reply = None
        self._reply(at_ns).error = message or "error"
        self._open_reply = self._reply_without_usage = None

    def _add_prompt(self, text: str, is_event: bool, at_ns: int) -> None:
        """Add a prompt once, although Codex writes it twice: as a response item, with its images, and as an event."""
        if not (text := split_preamble(text)[1]).strip():
            return
        if (last := self._last_prompt) and last[0] != is_event and (text in last[1] or last[1] in text):
            self._thread.unanswered[-1:] = [InputMessage("user", max(text, last[1], key=len))]
            self._last_prompt = None
        else:
            self._thread.add_input("user", text, at_ns)
            self._last_prompt, self._open_reply = (is_event, text), None

    def _reply(self, at_ns: int) -> Reply:
        if self._open_reply is None:
            reply_id = f"{self._thread.id}/{len(self._thread.replies)}"
            self._open_reply = self._reply_without_usage = self._thread.reply(reply_id, at_ns)
            self._open_reply.is_copy, self._last_prompt = self._counter.copying, None
        self._open_reply.end_ns = self._thread.advance_clock(at_ns)
        return self._open_reply

    def _call(self, item: _Payload, at_ns: int) -> None:
        reply = self._reply(at_ns)
        tool_id = item.call_id or f"{reply.id}/{len(reply.parts)}"
        arguments = _object(item.arguments) or item.arguments or item.action or item.input
        self._thread.start_tool(reply, tool_id, item.name or item.type.removesuffix("_call"), arguments)
        if not item.call_id:  # It ran on the provider's side, which keeps the result.
            self._thread.finish_tool(tool_id, "", False, at_ns)

    def _output(self, tool_id: str, text: str, at_ns: int) -> None:
        self._open_reply = None
        tool, fields = self._thread.tools.get(tool_id), _object(text)
        failed = codex_command_failed(text)
        match fields:
            case {"output": str(output), "metadata": {"exit_code": int(code)}}:
                text, failed = output, code != 0
            case {"agent_id": str(agent_id)} if tool and tool.name == "spawn_agent" and not self._counter.copying:
                self._session.thread(agent_id).started_by = tool_id
            case None if tool and tool.name == "spawn_agent":
                failed = True
        self._thread.finish_tool(tool_id, text, failed, at_ns)


def _object(text: Any) -> Any:
    """The object that a text holds as JSON, or None."""
    value = parsed(text) if isinstance(text, str) and text.startswith("{") else None
    return value if isinstance(value, dict) else None


def _texts(content: Any) -> Iterator[str]:
    for part in content if isinstance(content, list) else [content]:
        match part:
            case str(text) | {"text": str(text)} | {"image_url": str(text)} | {"content": str(text)} if text:
                yield text


def _text(content: Any) -> str:
    return "\n".join(_texts(content))
