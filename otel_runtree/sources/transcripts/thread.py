"""A coding agent's conversation, in the form that the readers of all agents share."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, TypeVar

import msgspec
from msgspec import Struct, field

from otel_runtree.model.span import Unreadable
from otel_runtree.sources.transcripts.lines import decode, read_lines
from otel_runtree.sources.transcripts.model_calls import CallsById

T = TypeVar("T")

_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


class InputMessage(Struct):
    """A prompt from the user, or a note that the agent's harness put before the model."""

    role: Literal["user", "system"]
    text: str


class TextPart(Struct):
    kind: Literal["text", "reasoning"]
    text: str


class ToolUse(Struct):
    id: str
    name: str
    arguments: Any
    start_ns: int
    end_ns: int | None = None
    result: str | None = None
    failed: bool = False


class Reply(Struct):
    """One answer of the model, with the input messages that came since its last one."""

    id: str
    """The id of its `CallUsage`, if it has one."""
    inputs: list[InputMessage]
    start_ns: int
    end_ns: int
    parts: list[TextPart | ToolUse] = field(default_factory=list)
    error: str | None = None
    is_copy: bool = False
    """Copied from the thread that this one forked or resumed, and paid for there."""


class Thread(Struct):
    """One agent's inputs, replies and tool calls."""

    id: str
    name: str | None = None
    parent_id: str | None = None
    started_by: str | None = None
    """The id of the tool call that started this sub-agent."""
    replies: list[Reply] = field(default_factory=list)
    tools: dict[str, ToolUse] = field(default_factory=dict)
    unanswered: list[InputMessage] = field(default_factory=list)
    local_command: InputMessage | None = None
    """The last slash command that the harness answered itself, if the model has not replied since."""
    start_ns: int = 0
    now_ns: int = 0

    def advance_clock(self, at_ns: int) -> int:
        """Return a time for the next line, later than all before it: timestamps repeat and even step back."""
        self.now_ns = max(at_ns, self.now_ns + 1)
        if at_ns and not self.start_ns:
            self.start_ns = self.now_ns
        return self.now_ns

    def add_input(self, role: Literal["user", "system"], text: str, at_ns: int) -> None:
        if text.strip():
            self.advance_clock(at_ns)
            self.unanswered.append(InputMessage(role, text))

    def reply(self, reply_id: str, at_ns: int) -> Reply:
        """Begin a reply. No transcript says when a request was sent, so it is taken to follow the line before."""
        start_ns = self.advance_clock(0 if self.start_ns else at_ns)
        self.replies.append(Reply(reply_id, self.unanswered, start_ns, self.advance_clock(at_ns)))
        self.unanswered = []
        return self.replies[-1]

    def start_tool(self, reply: Reply, tool_id: str, name: str, arguments: Any) -> None:
        if tool_id not in self.tools:
            self.tools[tool_id] = ToolUse(tool_id, name, arguments, self.advance_clock(0))
            reply.parts.append(self.tools[tool_id])

    def finish_tool(self, tool_id: str, result: str, failed: bool, at_ns: int) -> None:
        if tool := self.tools.get(tool_id):
            tool.result, tool.failed, tool.end_ns = result, failed, self.advance_clock(at_ns)


class Session(Struct):
    """A main thread with its sub-agents, and the calls that it paid for."""

    id: str
    agent: str
    provider: str
    threads: dict[str, Thread] = field(default_factory=dict)
    """The main thread comes first."""
    calls: CallsById = field(default_factory=dict)
    version: str | None = None
    unreadable: list[Unreadable] = field(default_factory=list)

    @property
    def trace_id(self) -> str:
        return self.id.replace("-", "") if _UUID.fullmatch(self.id) else derived_id(16, self.id)

    def thread(self, thread_id: str) -> Thread:
        return self.threads.get(thread_id) or self.threads.setdefault(thread_id, Thread(thread_id))

    def rows(self, path: Path, decoder: msgspec.json.Decoder[T]) -> Iterator[tuple[bytes, T]]:
        """A file's lines, raw and parsed. What cannot be read is added to `unreadable`."""
        try:
            for number, line in enumerate(read_lines(path), 1):
                try:
                    yield line, decode(line, decoder)
                except ValueError as error:
                    if line.strip():
                        self.unreadable.append(Unreadable(f"{path}:{number}", str(error), self.trace_id))
        except OSError as error:
            self.unreadable.append(Unreadable(str(path), error.strerror or str(error), self.trace_id))


def derived_id(size: int, *names: str) -> str:
    """An id of `size` bytes that stays the same as the transcript grows."""
    return hashlib.blake2b("\0".join(names).encode(errors="replace"), digest_size=size).hexdigest()
