"""The conversation in a Claude Code session's files.

Every line is read, in file order. Following `parentUuid` back from the last line would lose parallel tool calls, the
turns before a compaction, and rewound branches, all of which were paid for.
"""

from __future__ import annotations

import re
from collections.abc import Container, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct, field

from otel_runtree.sources.harness import split_preamble
from otel_runtree.sources.transcripts.claude_usage import SYNTHETIC, call_id
from otel_runtree.sources.transcripts.lines import time_ns
from otel_runtree.sources.transcripts.thread import InputMessage, Reply, Session, TextPart, Thread, ToolUse

_COMMAND = re.compile(r"<command-(name|args)>(.*?)</command-\1>", re.DOTALL)
_REMINDERS = re.compile(r"(?:<system-reminder>(?:(?!<system-reminder>).)*?</system-reminder>\s*)+", re.DOTALL)
_FIRST_ELEMENT = re.compile(r"<([a-z-]+)>.*</\1>", re.DOTALL)
_TERMINAL_TAGS = re.compile(r"</?(?:bash-(?:input|stdout|stderr)|tool_use_error)>")
_OUTPUT_TAGS = ("bash-stdout", "bash-stderr")
# An agent that Claude Code starts by itself has its purpose in its file's name, as in `acompact-`.
_BUILT_IN_AGENT = re.compile(r"a([a-z_]{4,})-")


class _Block(Struct):
    type: str = ""
    text: str | None = None
    thinking: str | None = None
    id: str | None = None
    name: str | None = None
    input: Any = None
    tool_use_id: str | None = None
    content: Any = None
    is_error: bool | None = None
    source: Any = None


class _Message(Struct):
    id: str | None = None
    model: str | None = None
    content: str | list[_Block] | None = None

    @property
    def blocks(self) -> list[_Block]:
        return [_Block("text", self.content)] if isinstance(self.content, str) else self.content or []


class _Attachment(Struct):
    type: str = ""
    prompt: Any = None


class _Progress(Struct, rename="camel"):
    agent_id: str | None = None
    message: _Row | str | None = None


class _Outcome(Struct, rename="camel"):
    agent_id: Any = None


class _Row(Struct, rename="camel"):
    type: str = ""
    subtype: str | None = None
    message: _Message | str | None = None
    uuid: str | None = None
    parent_uuid: str | None = None
    timestamp: object = None
    version: object = None
    is_sidechain: bool | None = None
    agent_id: str | None = None
    is_meta: bool | None = None
    is_compact_summary: bool | None = None
    is_api_error_message: bool | None = None
    forked_from: object = None
    tool_use_result: _Outcome | list[Any] | str | None = None
    attachment: _Attachment | None = None
    data: _Progress | None = None
    parent_tool_use_id: str | None = field(default=None, name="parentToolUseID")


class _AgentMeta(Struct, rename="camel"):
    agent_type: str | None = None
    tool_use_id: str | None = None
    parent_agent_id: str | None = None


_ROW = msgspec.json.Decoder(_Row)


def read_session(session: Session, main: Path, sub_agents: Sequence[Path], paid_elsewhere: Container[str]) -> None:
    """Fill in the session's threads."""
    files = {path.name.partition(".jsonl")[0].removeprefix("agent-"): path for path in sub_agents}
    reader = _Reader(session, files, paid_elsewhere)
    reader.read(main, session.thread(session.id))
    for agent_id, path in files.items():
        thread = session.thread(agent_id)
        reader.read(path, thread)
        with suppress(OSError, ValueError):
            meta = msgspec.json.decode(path.with_name(f"agent-{agent_id}.meta.json").read_bytes(), type=_AgentMeta)
            thread.name, thread.parent_id = meta.agent_type, meta.parent_agent_id
            thread.started_by = meta.tool_use_id or thread.started_by
    _name_sub_agents(session)


class _Reader:
    def __init__(self, session: Session, has_file: Container[str], paid_elsewhere: Container[str]) -> None:
        self._session, self._has_file, self._paid_elsewhere = session, has_file, paid_elsewhere
        self._replies: dict[str, tuple[Thread, Reply]] = {}
        self._seen: set[tuple[str, str]] = set()
        self._chains: dict[str | None, str] = {}

    def read(self, path: Path, thread: Thread) -> None:
        is_main = thread.id == self._session.id
        has_own_lines = False
        for _, row in self._session.rows(path, _ROW):
            if isinstance(row.version, str):
                self._session.version = row.version
            if row.data and row.data.agent_id:
                agent = self._started(row.data.agent_id, row.parent_tool_use_id)
                if isinstance(row.data.message, _Row) and agent.id not in self._has_file:
                    self._read_row(row.data.message, agent)
            elif is_main and row.is_sidechain and has_own_lines:
                # The oldest versions write a sub-agent's lines into the main file, as a chain of their own.
                chain = row.agent_id or self._chains.get(row.parent_uuid) or row.uuid or "sidechain"
                self._chains[row.uuid or chain] = chain
                if chain not in self._has_file:
                    self._read_row(row, self._session.thread(chain))
            else:
                has_own_lines = has_own_lines or bool(row.message and not row.is_sidechain)
                self._read_row(row, thread)

    def _started(self, agent_id: str, tool_id: str | None) -> Thread:
        agent = self._session.thread(agent_id)
        agent.started_by = agent.started_by or tool_id
        return agent

    def _read_row(self, row: _Row, thread: Thread) -> None:
        if row.uuid:  # A resumed session may write its lines again, and a side question copies the main thread's.
            if not self._seen.isdisjoint([(thread.id, row.uuid), (self._session.id, row.uuid)]):
                return
            self._seen.add((thread.id, row.uuid))
        if row.attachment and row.attachment.type == "queued_command":
            at_ns = time_ns(row.timestamp)
            _add_prompt(thread, _typed_part(thread, _text(row.attachment.prompt), at_ns), at_ns)
        elif row.subtype == "local_command":
            _drop_local_command(thread)
        elif isinstance(row.message, _Message) and row.type == "assistant":
            self._assistant(row, row.message, thread)
        elif isinstance(row.message, _Message) and row.type == "user" and not row.is_meta:
            self._user(row, row.message, thread)

    def _user(self, row: _Row, message: _Message, thread: Thread) -> None:
        at_ns, texts = time_ns(row.timestamp), []
        for block in message.blocks:
            if block.tool_use_id:
                _finish_tool(thread, block.tool_use_id, block, at_ns)
                if isinstance(outcome := row.tool_use_result, _Outcome) and isinstance(outcome.agent_id, str):
                    self._started(outcome.agent_id, block.tool_use_id)
                    # This result is only a launch notice or a copy of the answer, which the sub-agent's file has.
                    if outcome.agent_id in self._has_file and not block.is_error:
                        thread.finish_tool(block.tool_use_id, "", False, at_ns)
            elif block.text and (row.is_compact_summary or _first_tag(block.text) in _OUTPUT_TAGS):
                thread.add_input("system", _TERMINAL_TAGS.sub("", block.text), at_ns)
            elif block.text:
                texts.append(_typed_part(thread, block.text, at_ns))
            else:
                texts.append(_text({"type": block.type, "source": block.source}))
        if texts:
            _add_prompt(thread, "\n".join(filter(None, texts)), at_ns)

    def _assistant(self, row: _Row, message: _Message, thread: Thread) -> None:
        key, at_ns = call_id(message.id, row.uuid, row.timestamp), time_ns(row.timestamp)
        text = "\n".join(block.text for block in message.blocks if block.text)
        if message.model == SYNTHETIC and text == "No response requested.":
            return
        if key not in self._replies:
            _restore_local_command(thread)
            self._replies[key] = thread, thread.reply(key, at_ns)
        owner, reply = self._replies[key]
        if owner is not thread:  # The copied lines have new ids. Their times are not those of this thread.
            thread.unanswered = []
            if not thread.replies:
                thread.start_ns = thread.now_ns = 0
            return
        if reply is thread.replies[-1]:
            reply.end_ns = thread.advance_clock(at_ns)
        reply.is_copy = bool(row.forked_from) or key in self._paid_elsewhere
        if row.is_api_error_message:
            reply.error = text or "API error"
            return
        for block in message.blocks:
            _add_block(thread, reply, block, at_ns)


def _add_block(thread: Thread, reply: Reply, block: _Block, at_ns: int) -> None:
    if block.type.endswith("tool_use") and block.id:
        thread.start_tool(reply, block.id, block.name or "tool", block.input)
    elif block.tool_use_id:  # The result of a tool that ran on the provider's side.
        _finish_tool(thread, block.tool_use_id, block, at_ns)
    elif text := block.text or block.thinking:
        text_part = TextPart("text" if block.text else "reasoning", text)
        if text_part not in reply.parts:
            reply.parts.append(text_part)


def _finish_tool(thread: Thread, tool_id: str, block: _Block, at_ns: int) -> None:
    result, failed = _text(block.content), bool(block.is_error)
    thread.finish_tool(tool_id, _TERMINAL_TAGS.sub("", result) if failed else result, failed, at_ns)


def _typed_part(thread: Thread, text: str, at_ns: int) -> str:
    """Add what the harness or another agent wrote as a system turn, and return the rest."""
    preamble, typed = split_preamble(text)
    thread.add_input("system", preamble, at_ns)
    return typed


def _add_prompt(thread: Thread, text: str, at_ns: int) -> None:
    tag = _first_tag(text)
    if tag.startswith("local-command-"):
        _drop_local_command(thread)
    elif tag.startswith("command-") and _COMMAND.search(text):
        thread.add_input("user", " ".join(value for _, value in _COMMAND.findall(text)).strip(), at_ns)
    elif tag == "bash-input":
        thread.add_input("user", "!" + _TERMINAL_TAGS.sub("", text), at_ns)
    else:
        thread.add_input("system" if tag in _OUTPUT_TAGS else "user", _REMINDERS.sub(_keep_if_quoted, text), at_ns)


def _first_tag(text: str) -> str:
    """The name of the element that the text begins with. Claude Code closes its tags, and a mention of one does not."""
    return element[1] if (element := _FIRST_ELEMENT.match(text)) else ""


def _keep_if_quoted(reminders: re.Match[str]) -> str:
    """A reminder with words on both sides of it in its line is one that the user quotes."""
    text, start = reminders.string, reminders.start()
    before, after = text[:start], text[start + len(reminders[0].rstrip()) :]
    return reminders[0] if before.rpartition("\n")[2].strip() and after.partition("\n")[0].strip() else ""


def _drop_local_command(thread: Thread) -> None:
    """Drop a slash command that Claude Code answered itself, such as `/model`, since the agent never saw it."""
    if thread.unanswered and thread.unanswered[-1].text.startswith("/"):
        thread.local_command = thread.unanswered.pop()


def _restore_local_command(thread: Thread) -> None:
    """A command such as `/goal` is answered locally and also starts the model, which then has no other prompt."""
    command, thread.local_command = thread.local_command, None
    awaits_results = thread.replies and any(isinstance(part, ToolUse) for part in thread.replies[-1].parts)
    if command and not thread.unanswered and not awaits_results:
        thread.unanswered.append(command)


def _text(content: Any) -> str:
    return "\n".join(filter(None, map(_block_text, content if isinstance(content, list) else [content])))


def _block_text(block: Any) -> str:
    match block:
        case str():
            return block
        case {"text": str(text)}:
            return text
        case {"source": {"media_type": str(media_type), "type": "base64", "data": str(data)}}:
            return f"data:{media_type};base64,{data}"  # The item gets a short placeholder for it.
        case {"title": str(title), "url": str(url)}:
            return f"{title} <{url}>"
        case {"tool_name": str(name)}:
            return name
        case {"type": str(kind)}:
            return f"[{kind}]"
        case dict() if block:
            return msgspec.json.encode(block).decode()
    return ""


def _name_sub_agents(session: Session) -> None:
    """Name each sub-agent after the type that was requested. Until its call has a result, it is matched by prompt."""
    tools = {tool.id: tool for thread in session.threads.values() for tool in thread.tools.values()}
    matched_tools = {thread.started_by for thread in session.threads.values()}
    arguments_by_tool = {key: tool.arguments for key, tool in tools.items() if isinstance(tool.arguments, dict)}
    waiting = {
        key: InputMessage("user", given["prompt"])
        for key, given in arguments_by_tool.items()
        if "prompt" in given and key not in matched_tools
    }
    for thread in list(session.threads.values())[1:]:
        inputs = thread.replies[0].inputs if thread.replies else thread.unanswered
        if not thread.started_by:
            thread.started_by = next((key for key in reversed(waiting) if waiting[key] in inputs), None)
            waiting.pop(thread.started_by or "", None)
        kind = arguments_by_tool.get(thread.started_by or "", {}).get("subagent_type")
        built_in = _BUILT_IN_AGENT.match(thread.id)
        thread.name = thread.name or (kind if isinstance(kind, str) else built_in and built_in[1])
