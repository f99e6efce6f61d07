"""The conversation and the model calls in a Qwen Code session's files.

Every response has a telemetry line in the main file, also that of a sub-agent or of a side request such as a summary.
A response in a conversation then has an assistant line with the same counts, and the two are one call.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from otel_runtree.sources.transcripts.function_responses import result_of
from otel_runtree.sources.transcripts.lines import time_ns
from otel_runtree.sources.transcripts.model_calls import CallUsage, Count
from otel_runtree.sources.transcripts.thread import Reply, Session, TextPart, Thread

# The other subtypes of a user line are the harness's own, such as a notification or a scheduled prompt.
_TYPED = (None, "mid_turn_user_message")


class _Function(Struct):
    id: str | None = None
    name: str | None = None
    args: Any = None
    response: Any = None


class _Media(Struct, rename="camel"):
    mime_type: str = ""
    data: str = ""


class _Part(Struct, rename="camel"):
    text: str | None = None
    thought: bool | None = None
    function_call: _Function | None = None
    function_response: _Function | None = None
    inline_data: _Media | None = None

    @property
    def shown(self) -> str | None:
        media = self.inline_data
        return self.text or (f"data:{media.mime_type};base64,{media.data}" if media else None)


class _Message(Struct):
    parts: list[_Part] = []

    @property
    def text(self) -> str:
        return "\n".join(filter(None, (part.shown for part in self.parts)))


class _Usage(Struct, rename="camel"):
    prompt_token_count: Count = None
    candidates_token_count: Count = None
    cached_content_token_count: Count = None
    thoughts_token_count: Count = None
    total_token_count: Count = None

    def call(self, key: str, model: str | None, at_ns: int) -> CallUsage:
        prompt, output = self.prompt_token_count or 0, self.candidates_token_count or 0
        cached, thoughts = self.cached_content_token_count or 0, self.thoughts_token_count or 0
        # OpenAI's API counts the thoughts within the output, and Gemini's beside it. The total shows which it was.
        if (self.total_token_count or 0) >= prompt + output + thoughts:
            output += thoughts
        fresh = prompt - cached if cached <= prompt else prompt
        return CallUsage(key, model, at_ns, fresh, output, cache_read=cached, reasoning=min(thoughts, output))


class _Event(Struct):
    name: str = field(default="", name="event.name")
    model: str | None = None
    subagent_id: str | None = None
    subagent_name: str | None = None
    input_token_count: Count = None
    output_token_count: Count = None
    cached_content_token_count: Count = None
    thoughts_token_count: Count = None
    total_token_count: Count = None
    error: Any = None
    error_message: Any = None

    @property
    def usage(self) -> _Usage:
        counts = self.input_token_count, self.output_token_count, self.cached_content_token_count
        return _Usage(*counts, self.thoughts_token_count, self.total_token_count)


class _Payload(Struct, rename="camel"):
    ui_event: _Event | None = None
    display_text: str | None = None
    compressed_history: list[_Message] | None = None


class _Outcome(Struct, rename="camel"):
    call_id: str | None = None
    status: str | None = None


class _Row(Struct, rename="camel"):
    type: str = ""
    subtype: str | None = None
    uuid: str | None = None
    timestamp: object = None
    version: str | None = None
    model: str | None = None
    agent_name: str | None = None
    message: _Message | None = None
    usage_metadata: _Usage | None = None
    system_payload: _Payload | None = None
    tool_call_result: _Outcome | None = None
    forked_from: object = None


class _AgentMeta(Struct, rename="camel"):
    tool_use_id: str | None = None
    parent_agent_id: str | None = None


_ROW = msgspec.json.Decoder(_Row)


def sub_agent_files(main: Path, session_id: str) -> list[Path]:
    """They are in `subagents/<session>/`, beside the folder `chats/`."""
    folders = (main.parent.parent / "subagents").glob("*")
    return sorted(path for folder in folders if folder.name == session_id for path in folder.glob("agent-*.jsonl"))


def read_session(session: Session, main: Path, sub_agents: Sequence[Path]) -> None:
    reader = _Reader(session)
    reader.read(main, session.thread(session.id))
    for path in sub_agents:
        thread = session.thread(path.name.partition(".jsonl")[0].removeprefix("agent-"))
        reader.read(path, thread)
        with suppress(OSError, ValueError):
            meta = msgspec.json.decode(path.with_name(f"agent-{thread.id}.meta.json").read_bytes(), type=_AgentMeta)
            thread.started_by, thread.parent_id = meta.tool_use_id, meta.parent_agent_id


class _Reader:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._unclaimed: dict[tuple[int, int], list[CallUsage]] = {}
        """By their counts, the calls that have a telemetry line and so far no assistant line."""
        self._just_logged: CallUsage | None = None
        """The main agent's call, if its telemetry line came after the last message."""
        self._open_reply: Reply | None = None
        self._awaits_reply = False

    def read(self, path: Path, thread: Thread) -> None:
        self._just_logged = self._open_reply = None
        seen = set()
        for number, (line, row) in enumerate(self._session.rows(path, _ROW)):
            if row.uuid and hash(line) in seen:
                continue
            seen.add(hash(line))
            self._session.version = row.version or self._session.version
            thread.name = thread.name or row.agent_name
            key, at_ns = row.uuid or f"{thread.id}/{number}", time_ns(row.timestamp)
            if row.type == "system" and row.system_payload:
                self._system(row, row.system_payload, thread, key, at_ns)
            elif row.type == "assistant":
                self._assistant(row, thread, key, at_ns)
            elif row.message:
                _add_inputs(row, row.message, thread, at_ns)
                self._just_logged, self._open_reply, self._awaits_reply = None, None, True

    def _system(self, row: _Row, payload: _Payload, thread: Thread, key: str, at_ns: int) -> None:
        if payload.compressed_history:
            thread.add_input("system", payload.compressed_history[0].text, at_ns)
        if not (event := payload.ui_event) or row.forked_from:
            return
        is_main = not (event.subagent_id or event.subagent_name)
        if event.name.endswith(".api_response") and ((call := event.usage.call(key, event.model, at_ns)).input):
            self._session.calls[key] = call
            self._unclaimed.setdefault((call.input, call.output), []).append(call)
            self._just_logged = call if is_main else self._just_logged
        elif event.name.endswith(".api_error") and is_main and self._awaits_reply:
            thread.reply(key, at_ns).error = str(event.error_message or event.error or "API error")
            self._session.calls[key] = CallUsage(key, event.model, at_ns)

    def _assistant(self, row: _Row, thread: Thread, key: str, at_ns: int) -> None:
        reply = self._open_reply
        # A sub-agent's tool calls follow their reply as lines of their own, which have no usage.
        if not reply or (reply.id != key and (row.usage_metadata or self._just_logged)):
            reply = self._open_reply = thread.reply(key, at_ns)
            reply.is_copy = bool(row.forked_from)
        if not reply.is_copy and (row.usage_metadata or reply.id not in self._session.calls):
            self._count(row, reply.id, at_ns)
        self._just_logged, self._awaits_reply = None, False
        for part in row.message.parts if row.message else ():
            if call := part.function_call:
                thread.start_tool(reply, call.id or f"{key}/{len(reply.parts)}", call.name or "tool", call.args)
            elif text := part.shown:
                _add_text(reply, TextPart("reasoning" if part.thought else "text", text))

    def _count(self, row: _Row, key: str, at_ns: int) -> None:
        """Count an assistant line's call, in the place of its telemetry line's."""
        call = row.usage_metadata.call(key, row.model, at_ns) if row.usage_metadata else self._just_logged
        call = call or CallUsage(key, row.model, at_ns)
        if logged := self._unclaimed.get((call.input, call.output)):
            del self._session.calls[(event := logged.pop()).id]
            call = replace(call, id=key, model=call.model or event.model)
        self._session.calls[key] = call


def _add_text(reply: Reply, part: TextPart) -> None:
    """Some releases keep each piece of a stream as a part of its own."""
    if reply.parts and isinstance(last := reply.parts[-1], TextPart) and last.kind == part.kind:
        last.text += part.text
    else:
        reply.parts.append(part)


def _add_inputs(row: _Row, message: _Message, thread: Thread, at_ns: int) -> None:
    outcome = row.tool_call_result or _Outcome()
    for result in filter(None, (part.function_response for part in message.parts)):
        text, failed = result_of(result.response, outcome.status)
        text = "\n".join(filter(None, (text, message.text)))
        thread.finish_tool(_answered(thread, result, outcome), text, failed, at_ns)
    if row.type == "user" and row.subtype in _TYPED:
        # The message may also hold what a hook or the harness added to the words that were typed.
        typed = row.system_payload and row.system_payload.display_text
        thread.add_input("user", typed or message.text, at_ns)
    elif row.type == "user":
        thread.add_input("system", message.text, at_ns)


def _answered(thread: Thread, result: _Function, outcome: _Outcome) -> str:
    """The id of the call that a result is for. Gemini's own API gives calls no ids, and then the name must do."""
    if (stated := result.id or outcome.call_id or "") in thread.tools:
        return stated
    return next((tool.id for tool in thread.tools.values() if tool.name == result.name and tool.end_ns is None), "")
