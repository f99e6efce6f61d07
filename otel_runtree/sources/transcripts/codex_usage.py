"""Where Codex keeps a thread, and how its model calls are counted."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import astuple

from otel_runtree.sources.transcripts.lines import decode_or_none, first_rows, read_lines, time_ns
from otel_runtree.sources.transcripts.model_calls import Call, Calls, Count, note

_FOLDERS = ("sessions", "archived_sessions")
_DATED = re.compile(r"rollout-(\d{4}-\d\d-\d\d)T")
_UUID7 = re.compile(r"[0-9a-f]{8}-[0-9a-f]{4}-7[0-9a-f-]{21}")
_COUNTED = re.compile(rb'"(?:token_count|token_usage_record|turn_context|task_started|session_meta)"')
# The two reports of a call are close together. Remembering more would pair calls that merely have equal counts.
_MOST_UNPAIRED = 8
# The header is normally the first line. The limit keeps us from reading the whole of a file that is not a rollout.
_HEADER_LINES = 20


class _Tokens(Struct, frozen=True):
    input_tokens: Count = 0
    output_tokens: Count = 0
    cached_input_tokens: Count = 0
    cache_write_input_tokens: Count = 0
    reasoning_output_tokens: Count = 0

    @property
    def mark(self) -> str:
        return f"{self.input_tokens}/{self.output_tokens}"

    def rise(self, before: _Tokens) -> _Tokens | None:
        """None when the total has started again."""
        rises = [(now or 0) - (then or 0) for now, then in zip(astuple(self), astuple(before), strict=True)]
        return _Tokens(*(max(rise, 0) for rise in rises)) if min(rises[:2]) >= 0 else None

    def call(self, key: str, model: str | None, at_ns: int) -> Call:
        prompt, output, read, written, reasoning = (count or 0 for count in astuple(self))
        return Call(key, model, at_ns, max(prompt - read - written, 0), output, read, written, reasoning=reasoning)


class _Info(Struct):
    total_token_usage: _Tokens | None = None
    last_token_usage: _Tokens | None = None


class _Payload(Struct):
    type: str | None = None
    id: str | None = None
    turn_id: str | None = None
    thread_id: str | None = None
    model: str | None = None
    info: _Info | None = None
    response_id: str | None = None
    usage: _Tokens | None = None


class _Row(Struct):
    type: str
    payload: _Payload
    timestamp: object = None
    ordinal: int | None = None


class Header(Struct):
    """A rollout's first `session_meta`. Later ones were copied from the thread that it forked."""

    id: str
    source: Any = None
    parent_thread_id: str | None = None
    forked_from_id: str | None = None
    subagent_history_start_ordinal: int | None = None
    agent_nickname: str | None = None
    agent_role: str | None = None
    model_provider: str | None = None
    cli_version: str | None = None

    @property
    def parent(self) -> str | None:
        match self.source:
            case {"subagent": {"thread_spawn": {"parent_thread_id": str(parent)}}}:
                return parent
        return self.parent_thread_id


class _FirstRow(Struct):
    type: str
    payload: Header


_ROW = msgspec.json.Decoder(_Row)
_FIRST_ROW = msgspec.json.Decoder(_FirstRow)


class CodexMeter(Struct, tag="codex"):
    """Counts one rollout's calls. The task ledger caches it, to go on where it stopped."""

    thread: str
    is_fork: bool = False
    own_from: int | None = None
    """The ordinal of the first line that was not copied from another thread, where the file says."""
    inherited: set[str] = set()
    """The turn ids and running totals of the thread that this one forked."""
    model: str | None = None
    turn: str | None = None
    copying: bool = False
    total: _Tokens | None = None
    restarts: int = 0
    last_response: str | None = None
    unpaired: list[tuple[bool, str]] = []
    """Newer files report a call twice, as a record and as a rise. These calls were seen in one way only so far."""

    def count(self, lines: Iterable[bytes], calls: Calls) -> None:
        for line in lines:
            if call := self.read(line):
                note(calls, call)

    def read(self, line: bytes) -> Call | None:
        """The call that this line reports, if it is this thread's own and is new."""
        if (row := _counted_row(line)) is None:
            return None
        payload = row.payload
        if row.type == "turn_context" or payload.type == "task_started":
            self.model, self.turn = payload.model or self.model, payload.turn_id
            self.copying = self._is_inherited(payload.turn_id)
        elif row.type == "session_meta":
            self.copying = self.is_fork and payload.id != self.thread
        if self.own_from is not None and row.ordinal is not None:
            self.copying = row.ordinal < self.own_from
        if row.type == "token_usage_record" and payload.usage:
            return self._recorded(payload, payload.usage, time_ns(row.timestamp))
        if payload.info and payload.info.total_token_usage:
            return self._risen(payload.info.total_token_usage, payload.info.last_token_usage, time_ns(row.timestamp))
        return None

    def _is_inherited(self, turn: str | None) -> bool:
        if not (self.is_fork and turn):
            return False
        if self.inherited:
            return turn in self.inherited
        # The forked file is gone. Ids of version 7 sort by age, and no turn is older than its own thread.
        return bool(_UUID7.fullmatch(turn) and _UUID7.fullmatch(self.thread)) and turn[:13] < self.thread[:13]

    def _recorded(self, payload: _Payload, tokens: _Tokens, at_ns: int) -> Call | None:
        key = payload.response_id or f"{self.thread}:{at_ns}:{tokens.mark}"
        is_repeat, self.last_response = key == self.last_response, key
        is_copy = self.copying or (self.is_fork and payload.thread_id not in (None, self.thread))
        if is_repeat or self._is_paired(True, tokens) or is_copy:
            return None
        return tokens.call(key, payload.model or self.model, at_ns)

    def _risen(self, total: _Tokens, last: _Tokens | None, at_ns: int) -> Call | None:
        before, self.total = self.total, total
        # A fork's total carries on from its parent's, also when the parent's lines were not copied.
        rise = last if before is None and self.is_fork and last else total.rise(before or _Tokens())
        if rise is None:
            self.restarts += 1
            rise = last or total
        if self.copying or (self.turn is None and total.mark in self.inherited):
            return None
        if not (rise.input_tokens or rise.output_tokens) or self._is_paired(False, last or rise):
            return None
        return rise.call(f"{self.thread}:{self.restarts}:{total.mark}", self.model, at_ns)

    def _is_paired(self, is_record: bool, tokens: _Tokens) -> bool:
        if (not is_record, tokens.mark) in self.unpaired:
            self.unpaired.remove((not is_record, tokens.mark))
            return True
        self.unpaired = [*self.unpaired[1 - _MOST_UNPAIRED :], (is_record, tokens.mark)]
        return False


def new_meter(path: Path, given: dict[str, Path] | None = None) -> CodexMeter:
    """`given` holds rollouts by thread id that may lie outside the file's own Codex folder."""
    about = header(path) or Header(path.stem)
    origin, own_from = about.forked_from_id, about.subagent_history_start_ordinal
    inherited = set()
    if origin and (forked := (given or {}).get(origin) or _find(origin, folders_of(path))):
        with suppress(OSError):
            for row in filter(None, map(_counted_row, read_lines(forked))):
                total = row.payload.info and row.payload.info.total_token_usage
                inherited.add(total.mark if total else row.payload.turn_id or "")
    return CodexMeter(about.id, bool(origin or own_from), own_from, inherited)


def _counted_row(line: bytes) -> _Row | None:
    return decode_or_none(line, _ROW) if _COUNTED.search(line) else None


def header(path: Path) -> Header | None:
    rows = first_rows(path, _FIRST_ROW, _HEADER_LINES)
    return next((row.payload for row in rows if row.type == "session_meta"), None)


def find_session(thread_id: str) -> Path | None:
    home = Path(os.environ.get("CODEX_HOME") or "~/.codex").expanduser()
    return _find(thread_id, tuple(home / name for name in _FOLDERS))


def folders_of(path: Path) -> tuple[Path, ...]:
    """Where the rollouts of related threads may be: Codex's own folders, or else beside the file."""
    home = next((folder.parent for folder in path.absolute().parents[:4] if folder.name in _FOLDERS), None)
    return tuple(home / name for name in _FOLDERS) if home else (path.parent,)


def rollouts(folders: Iterable[Path]) -> Iterator[Path]:
    for folder in folders:
        yield from sorted(folder.glob("**/rollout-*.jsonl*" if folder.name in _FOLDERS else "rollout-*.jsonl*"))


def _find(thread_id: str, folders: Iterable[Path]) -> Path | None:
    return next((path for path in rollouts(folders) if f"-{thread_id}.jsonl" in path.name and path.is_file()), None)


def sub_agent_files(main: Path, thread_id: str) -> list[Path]:
    """A sub-agent's file names its parent, and is not from an earlier day."""
    later = [path for path in rollouts(folders_of(main)) if (_day(path) or "9") >= _day(main)]
    return list(descendants(thread_id, {path: about for path in later if (about := header(path))}).values())


def descendants(thread_id: str, headers: dict[Path, Header]) -> dict[str, Path]:
    found: dict[str, Path] = {}
    parents = {thread_id}
    while parents:
        children = {about.id: path for path, about in headers.items() if about.parent in parents}
        parents = children.keys() - found.keys() - {thread_id}
        found |= {child: children[child] for child in sorted(parents)}
    return found


def _day(path: Path) -> str:
    return dated[1] if (dated := _DATED.match(path.name)) else ""
