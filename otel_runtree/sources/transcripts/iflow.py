"""The conversation in an iFlow CLI session's file.

The lines are shaped like Claude Code's, but a reply has no single id. iFlow writes a line with a new id for each tool
call as it is streamed, and repeats in it the call before, which may be of the previous reply. So a reply is a run of
assistant lines. Its own releases write zero for every token count.
"""

from __future__ import annotations

from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from otel_runtree.sources.transcripts.function_responses import result_of
from otel_runtree.sources.transcripts.lines import time_ns
from otel_runtree.sources.transcripts.model_calls import CallUsage, Count, merge_call
from otel_runtree.sources.transcripts.thread import Reply, Session, TextPart, Thread


class _Block(Struct):
    type: str = ""
    text: str | None = None
    id: str | None = None
    name: str | None = None
    input: Any = None
    tool_use_id: str | None = None
    content: Any = None


class _Usage(Struct):
    input_tokens: Count = None
    output_tokens: Count = None


class _Message(Struct):
    id: str | None = None
    model: str | None = None
    content: str | list[_Block] | None = None
    usage: _Usage | None = None

    @property
    def blocks(self) -> list[_Block]:
        return [_Block("text", self.content)] if isinstance(self.content, str) else self.content or []


class _Outcome(Struct):
    status: str | None = None


class _Row(Struct, rename="camel"):
    type: str = ""
    uuid: str | None = None
    timestamp: object = None
    message: _Message | None = None
    is_meta: bool | None = None
    is_compact_summary: bool | None = None
    tool_use_result: _Outcome | None = None


_ROW = msgspec.json.Decoder(_Row)


def read_session(session: Session, path: Path) -> None:
    thread, reply = session.thread(session.id), None
    for _, row in session.rows(path, _ROW):
        if not (message := row.message) or row.is_meta:
            continue
        at_ns = time_ns(row.timestamp)
        if row.type == "user":
            _add_inputs(thread, row, message, at_ns)
            reply = None
        elif row.type == "assistant":
            new = [block for block in message.blocks if block.id not in thread.tools]
            if not (reply or new):  # A quick tool's result can come before its reply's last line.
                continue
            reply = reply or thread.reply(row.uuid or message.id or str(at_ns), at_ns)
            _add_blocks(thread, reply, new)
            usage = message.usage or _Usage()
            call = CallUsage(reply.id, message.model, at_ns, usage.input_tokens or 0, usage.output_tokens or 0)
            merge_call(session.calls, call)


def _add_blocks(thread: Thread, reply: Reply, blocks: list[_Block]) -> None:
    for block in blocks:
        if block.type == "tool_use" and block.id:
            thread.start_tool(reply, block.id, block.name or "tool", block.input)
        elif block.text:
            part = TextPart("reasoning" if block.type == "thinking" else "text", block.text)
            if part not in reply.parts:
                reply.parts.append(part)


def _add_inputs(thread: Thread, row: _Row, message: _Message, at_ns: int) -> None:
    status = row.tool_use_result and row.tool_use_result.status
    for block in message.blocks:
        if block.tool_use_id:
            thread.finish_tool(block.tool_use_id, *result_of(_response_in(block.content), status), at_ns)
    text = "\n".join(block.text or f"[{block.type}]" for block in message.blocks if not block.tool_use_id)
    thread.add_input("system" if row.is_compact_summary else "user", text, at_ns)


def _response_in(content: Any) -> Any:
    """What the model was given. The rest of a result's content is what the terminal showed."""
    match content:
        case {"responseParts": {"functionResponse": {"response": response}}}:
            return response
        case {"responseParts": [{"functionResponse": {"response": response}}, *others]}:
            # A tool that gives several parts, as one that reads many files does, has only a notice in the first.
            texts = [part.get("text") if isinstance(part, dict) else part for part in others]
            return "\n".join(text for text in texts if isinstance(text, str)) or response
    return content
