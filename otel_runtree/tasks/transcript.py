"""Find the transcript of the session that we run in, and read the lines added since the last move."""

from __future__ import annotations

import os
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple, TypeAlias

from msgspec import Struct
from msgspec.json import Decoder

from otel_runtree.model.jsontext import mend_surrogates
from otel_runtree.sources.streams import CHUNK_BYTES
from otel_runtree.sources.transcripts import claude_usage, codex_usage
from otel_runtree.sources.transcripts.claude_usage import ClaudeCounter
from otel_runtree.sources.transcripts.codex_usage import CodexCounter
from otel_runtree.sources.transcripts.lines import decode_or_none, is_compressed, read_lines
from otel_runtree.sources.transcripts.model_calls import CallsById

# This is enough to cover the ids and the timestamp at the end of a line, which differ once a file is rewritten.
_TAIL_BYTES = 256

SessionKey: TypeAlias = tuple[str, str]
"""The agent's name and the session's id, by which the ledger knows a session."""


class CodingAgent(NamedTuple):
    name: str
    variable: str
    provider: str
    find_session: Callable[[str], Path | None]
    sub_agent_files: Callable[[Path, str], list[Path]]
    new_counter: Callable[[Path], ClaudeCounter | CodexCounter]


_CLAUDE_CODE = CodingAgent(
    "claude-code",
    "CLAUDE_CODE_SESSION_ID",
    "anthropic",
    claude_usage.find_session,
    claude_usage.sub_agent_files,
    lambda _: ClaudeCounter(),
)
_CODEX = CodingAgent(
    "codex", "CODEX_THREAD_ID", "openai", codex_usage.find_session, codex_usage.sub_agent_files, codex_usage.new_counter
)
AGENTS = {agent.name: agent for agent in (_CLAUDE_CODE, _CODEX)}


class SessionFile(NamedTuple):
    agent: CodingAgent
    session_id: str
    path: Path

    @property
    def key(self) -> SessionKey:
        return self.agent.name, self.session_id


class ReadPosition(Struct):
    """How far a file has been read."""

    counter: ClaudeCounter | CodexCounter
    offset: int = 0
    tail: int = 0
    """A checksum of the bytes before the offset, which tells a file that grew from one that was rewritten."""


def named_sessions() -> dict[CodingAgent, str]:
    """The session id that each agent has put into this process's environment."""
    return {agent: name for agent in AGENTS.values() if (name := os.environ.get(agent.variable, "").strip())}


def find_transcript(sessions: dict[CodingAgent, str]) -> SessionFile | None:
    """The transcript to count. If one agent started the other, both are named, and the active one wrote last."""
    found = [
        SessionFile(agent, session_id, path.absolute())
        for agent, session_id in sessions.items()
        if (path := agent.find_session(session_id))
    ]
    return max(found, key=lambda transcript: transcript.path.stat().st_mtime_ns, default=None)


def read_new_lines(
    transcript: SessionFile, positions: dict[str, ReadPosition], warnings: list[str]
) -> tuple[CallsById, str | None]:
    """The calls after `positions`, and the main agent's latest model. It advances `positions` to the files' ends."""
    agent, session_id, main = transcript
    calls: CallsById = {}

    def read(path: Path) -> ReadPosition:
        key = mend_surrogates(str(path))
        positions[key] = read_new_calls(agent, path, positions.get(key), calls)
        return positions[key]

    model = read(main).counter.model
    for path in agent.sub_agent_files(main, session_id):
        try:
            read(path)
        except OSError as error:
            warnings.append(f"could not read the sub-agent transcript {path}: {error.strerror or error}")
    return calls, model


def read_new_calls(agent: CodingAgent, path: Path, position: ReadPosition | None, calls: CallsById) -> ReadPosition:
    """Add the calls in the lines after `position` to `calls`, and return the new position."""
    size = path.stat().st_size
    if not (position and position.offset and position.tail == _tail(path, position.offset)):
        position = ReadPosition(agent.new_counter(path))
    if position.offset == size:
        return position
    if is_compressed(path):
        position = ReadPosition(agent.new_counter(path), size)
        position.counter.count(read_lines(path), calls)
    else:
        position.counter.count(_whole_lines(path, position), calls)
    position.tail = _tail(path, position.offset)
    return position


def _whole_lines(path: Path, position: ReadPosition) -> Iterator[bytes]:
    with path.open("rb", buffering=CHUNK_BYTES) as file:
        file.seek(position.offset)
        unread = 0
        for line in file:
            if not line.endswith(b"\n") and decode_or_none(line, Decoder(dict)) is None:
                unread = len(line)  # It is still being written, and the next move reads it.
                break
            yield line
        position.offset = file.tell() - unread


def _tail(path: Path, offset: int) -> int:
    with path.open("rb", buffering=0) as file:
        return zlib.crc32(file.read(offset - file.seek(max(offset - _TAIL_BYTES, 0))))
