"""Find the transcript of the session that we run in, and read what it has gained."""

from __future__ import annotations

import os
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct
from msgspec.json import Decoder

from otel_runtree.sources.streams import CHUNK_BYTES
from otel_runtree.sources.transcripts import claude_usage, codex_usage
from otel_runtree.sources.transcripts.claude_usage import ClaudeMeter
from otel_runtree.sources.transcripts.codex_usage import CodexMeter
from otel_runtree.sources.transcripts.lines import decode_or_none, is_compressed, read_lines
from otel_runtree.sources.transcripts.model_calls import Calls

_TAIL_BYTES = 256
_LINE_END = ord("\n")


class Agent(NamedTuple):
    name: str
    variable: str
    provider: str
    find_session: Callable[[str], Path | None]
    sub_agent_files: Callable[[Path, str], list[Path]]
    new_meter: Callable[[Path], ClaudeMeter | CodexMeter]


_CLAUDE_CODE = Agent(
    "claude-code",
    "CLAUDE_CODE_SESSION_ID",
    "anthropic",
    claude_usage.find_session,
    claude_usage.sub_agent_files,
    lambda _: ClaudeMeter(),
)
_CODEX = Agent(
    "codex", "CODEX_THREAD_ID", "openai", codex_usage.find_session, codex_usage.sub_agent_files, codex_usage.new_meter
)
AGENTS = {agent.name: agent for agent in (_CLAUDE_CODE, _CODEX)}


class Transcript(NamedTuple):
    agent: Agent
    session_id: str
    path: Path


class Place(Struct):
    """How far a file has been read."""

    meter: ClaudeMeter | CodexMeter
    offset: int = 0
    tail: int = 0
    """A checksum of the bytes before the offset, which tells a file that grew from one that was rewritten."""


def named_sessions() -> dict[Agent, str]:
    return {agent: name for agent in AGENTS.values() if (name := os.environ.get(agent.variable, "").strip())}


def find_transcript(sessions: dict[Agent, str]) -> Transcript | None:
    """When one agent has started the other both are named, and the one at work has written last."""
    found = [
        Transcript(agent, session_id, path.absolute())
        for agent, session_id in sessions.items()
        if (path := agent.find_session(session_id))
    ]
    return max(found, key=lambda transcript: transcript.path.stat().st_mtime_ns, default=None)


def read_on(agent: Agent, path: Path, place: Place | None, calls: Calls) -> Place:
    """Add the calls of the lines after `place`, and return the new place."""
    size = path.stat().st_size
    if not (place and place.offset and place.tail == _tail(path, place.offset)):
        place = Place(agent.new_meter(path))
    if place.offset == size:
        return place
    if is_compressed(path):
        place = Place(agent.new_meter(path), size)
        place.meter.count(read_lines(path), calls)
    else:
        place.meter.count(_whole_lines(path, place), calls)
    place.tail = _tail(path, place.offset)
    return place


def _whole_lines(path: Path, place: Place) -> Iterator[bytes]:
    with path.open("rb", buffering=CHUNK_BYTES) as file:
        file.seek(place.offset)
        unread = 0
        for line in file:
            if line[-1] != _LINE_END and decode_or_none(line, Decoder(dict)) is None:
                unread = len(line)  # It is still being written, and the next move reads it.
                break
            yield line
        place.offset = file.tell() - unread


def _tail(path: Path, offset: int) -> int:
    with path.open("rb", buffering=0) as file:
        return zlib.crc32(file.read(offset - file.seek(max(offset - _TAIL_BYTES, 0))))
