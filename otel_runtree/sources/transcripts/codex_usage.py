"""Where Codex keeps a thread, and how its model calls are counted.

Every rollout has a running total of tokens, and each rise in it is one call: input totals of 100, 100 and 250 are two
calls, of 100 and 150 tokens. Newer rollouts also have a usage record for each call, so a record and a rise with the
same counts are one call. A fork starts with a copy of its parent's lines, whose calls are the parent's and are skipped.
"""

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
from otel_runtree.sources.transcripts.model_calls import CallsById, CallUsage, Count, merge_call

_FOLDERS = ("sessions", "archived_sessions")
# A rollout is in `sessions/YEAR/MONTH/DAY`.
_FOLDER_DEPTH = 4
_DATED = re.compile(r"rollout-(\d{4}-\d\d-\d\d)T")
_UUID7 = re.compile(r"(?P<time>[0-9a-f]{8}-[0-9a-f]{4})-7[0-9a-f-]{21}")
_COUNTED = re.compile(rb'"(?:token_count|token_usage_record|turn_context|task_started|session_meta|thread_settings)"')
# The two reports of a call are close together. Remembering more would pair calls that merely have equal counts.
_MAX_UNPAIRED = 8
# The header is normally the first line. The limit keeps us from reading the whole of a file that is not a rollout.
_HEADER_LINES = 20
# Codex's settings call the priority tier "fast".
_TIERS: dict[str | None, str | None] = {"fast": "priority", "default": None, "auto": None}


class _Tokens(Struct, frozen=True):
    input_tokens: Count = 0
    output_tokens: Count = 0
    cached_input_tokens: Count = 0
    cache_write_input_tokens: Count = 0
    reasoning_output_tokens: Count = 0

    @property
    def fingerprint(self) -> str:
        return f"{self.input_tokens}/{self.output_tokens}"

    def increase(self, before: _Tokens) -> _Tokens | None:
        """The increase since `before`, or None if Codex has restarted its running total."""
        increases = [(now or 0) - (then or 0) for now, then in zip(astuple(self), astuple(before), strict=True)]
        more_input, more_output, *_ = increases
        return _Tokens(*(max(increase, 0) for increase in increases)) if min(more_input, more_output) >= 0 else None

    def call(self, key: str, model: str | None, at_ns: int, tier: str | None) -> CallUsage:
        prompt, output, read, written, reasoning = (count or 0 for count in astuple(self))
        fresh, speed = max(prompt - read - written, 0), _TIERS.get(tier, tier)
        return CallUsage(key, model, at_ns, fresh, output, read, written, reasoning=reasoning, speed=speed)


class _Info(Struct):
    total_token_usage: _Tokens | None = None
    last_token_usage: _Tokens | None = None


class _Settings(Struct):
    service_tier: str | None = None


class _Payload(Struct):
    type: str | None = None
    id: str | None = None
    turn_id: str | None = None
    thread_id: str | None = None
    model: str | None = None
    info: _Info | None = None
    response_id: str | None = None
    usage: _Tokens | None = None
    service_tier: str | None = None
    thread_settings: _Settings | None = None


class _Row(Struct):
    type: str
    payload: _Payload
    timestamp: object = None
    ordinal: int | None = None


class RolloutHeader(Struct):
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
    timestamp: object = None
    is_bare: bool = False
    """True for the earliest rollouts, whose lines are the header and the items themselves, with no times or usage."""

    @property
    def parent(self) -> str | None:
        match self.source:
            case {"subagent": {"thread_spawn": {"parent_thread_id": str(parent)}}}:
                return parent
        return self.parent_thread_id


class _FirstRow(Struct):
    type: str = ""
    payload: RolloutHeader | None = None
    id: Any = None
    timestamp: object = None


_ROW = msgspec.json.Decoder(_Row)
_FIRST_ROW = msgspec.json.Decoder(_FirstRow)


class CodexCounter(Struct, tag="codex"):
    """Counts one rollout's model calls. The task ledger caches it, so that the next move can resume from here."""

    thread: str
    is_fork: bool = False
    own_from: int | None = None
    """The ordinal of the first line that was not copied from another thread, where the file says."""
    inherited: set[str] = set()
    """The turn ids and running totals of the thread that this one forked."""
    shared: set[str] = set()
    """The running totals of earlier forks of that thread. If it is gone, they show what was copied from it."""
    model: str | None = None
    tier: str | None = None
    turn: str | None = None
    copying: bool = False
    total: _Tokens | None = None
    restarts: int = 0
    last_response: str | None = None
    unpaired: list[tuple[bool, str]] = []
    """Calls seen only once so far. Newer files report each twice: as a usage record, and by raising the total."""

    def count(self, lines: Iterable[bytes], calls: CallsById) -> None:
        for line in lines:
            if call := self.read(line):
                merge_call(calls, call)

    def read(self, line: bytes) -> CallUsage | None:
        """The call that this line reports, if it is this thread's own and is new."""
        if (row := _counted_row(line)) is None:
            return None
        payload = row.payload
        if row.type == "turn_context" or payload.type == "task_started":
            self.model, self.turn = payload.model or self.model, payload.turn_id
            self.copying = self._is_inherited(payload.turn_id)
        elif row.type == "session_meta":
            self.copying = self.is_fork and payload.id != self.thread
        if payload.thread_settings:
            self.tier = payload.thread_settings.service_tier
        elif row.type == "turn_context":
            self.tier = payload.service_tier or self.tier
        if self.own_from is not None and row.ordinal is not None:
            self.copying = row.ordinal < self.own_from
        at_ns, tier = time_ns(row.timestamp), payload.service_tier or self.tier
        if row.type == "token_usage_record" and payload.usage:
            return self._call_from_record(payload, payload.usage, at_ns, tier)
        if (info := payload.info) and info.total_token_usage:
            return self._call_from_total(info.total_token_usage, info.last_token_usage, at_ns, tier)
        return None

    def _is_inherited(self, turn: str | None) -> bool:
        if not (self.is_fork and turn):
            return False
        if self.inherited:
            return turn in self.inherited
        # The forked file is gone. Ids of version 7 sort by age, and no turn is older than its own thread.
        turn_id, thread_id = _UUID7.fullmatch(turn), _UUID7.fullmatch(self.thread)
        return bool(turn_id and thread_id and turn_id["time"] < thread_id["time"])

    def _call_from_record(self, payload: _Payload, tokens: _Tokens, at_ns: int, tier: str | None) -> CallUsage | None:
        key = payload.response_id or f"{self.thread}:{at_ns}:{tokens.fingerprint}"
        is_repeat, self.last_response = key == self.last_response, key
        is_copy = self.copying or (self.is_fork and payload.thread_id not in (None, self.thread))
        if is_repeat or self._is_paired(True, tokens) or is_copy:
            return None
        return tokens.call(key, payload.model or self.model, at_ns, tier)

    def _call_from_total(self, total: _Tokens, last: _Tokens | None, at_ns: int, tier: str | None) -> CallUsage | None:
        before, self.total = self.total, total
        # A fork's total carries on from its parent's, also when the parent's lines were not copied.
        increase = last if before is None and self.is_fork and last else total.increase(before or _Tokens())
        if increase is None:
            self.restarts += 1
            increase = last or total
        if self.copying or (self.turn is None and total.fingerprint in (self.inherited or self.shared)):
            return None
        if not (increase.input_tokens or increase.output_tokens) or self._is_paired(False, last or increase):
            return None
        return increase.call(f"{self.thread}:{self.restarts}:{total.fingerprint}", self.model, at_ns, tier)

    def _is_paired(self, is_record: bool, tokens: _Tokens) -> bool:
        """True if this call has been counted from its other report. If not, remember it until that report comes."""
        if (not is_record, tokens.fingerprint) in self.unpaired:
            self.unpaired.remove((not is_record, tokens.fingerprint))
            return True
        self.unpaired = [*self.unpaired[1 - _MAX_UNPAIRED :], (is_record, tokens.fingerprint)]
        return False


def new_counter(path: Path, given: dict[str, Path] | None = None, earlier_forks: Iterable[Path] = ()) -> CodexCounter:
    """Make a rollout's counter. `given` maps thread ids to rollouts that may lie outside its Codex folder."""
    rollout = header(path) or RolloutHeader(path.stem)
    origin, own_from = rollout.forked_from_id, rollout.subagent_history_start_ordinal
    forked = origin and ((given or {}).get(origin) or _find(origin, folders_of(path)))
    inherited, shared = (_turns_and_totals([forked]), set()) if forked else (set(), _turns_and_totals(earlier_forks))
    return CodexCounter(rollout.id, bool(origin or own_from), own_from, inherited, shared)


def _turns_and_totals(paths: Iterable[Path]) -> set[str]:
    """The turn ids and running totals in these rollouts."""
    found = set()
    for path in paths:
        with suppress(OSError):
            for row in filter(None, map(_counted_row, read_lines(path))):
                total = row.payload.info and row.payload.info.total_token_usage
                found.add(total.fingerprint if total else row.payload.turn_id or "")
    return found


def _counted_row(line: bytes) -> _Row | None:
    return decode_or_none(line, _ROW) if _COUNTED.search(line) else None


def header(path: Path) -> RolloutHeader | None:
    rows = first_rows(path, _FIRST_ROW, _HEADER_LINES)
    for row in rows:
        if row.type == "session_meta" and row.payload:
            return row.payload
        if not row.type and isinstance(row.id, str) and row.timestamp:
            return RolloutHeader(row.id, timestamp=row.timestamp, is_bare=True)
    return None


def find_session(thread_id: str) -> Path | None:
    config_dir = Path(os.environ.get("CODEX_HOME") or "~/.codex").expanduser()
    return _find(thread_id, tuple(config_dir / name for name in _FOLDERS))


def folders_of(path: Path) -> tuple[Path, ...]:
    """Where the rollouts of related threads may be: Codex's own folders, or else beside the file."""
    above = path.absolute().parents[:_FOLDER_DEPTH]
    config_dir = next((folder.parent for folder in above if folder.name in _FOLDERS), None)
    return tuple(config_dir / name for name in _FOLDERS) if config_dir else (path.parent,)


def rollouts(folders: Iterable[Path]) -> Iterator[Path]:
    for folder in folders:
        yield from sorted(folder.glob("**/rollout-*.jsonl*" if folder.name in _FOLDERS else "rollout-*.jsonl*"))


def _find(thread_id: str, folders: Iterable[Path]) -> Path | None:
    return next((path for path in rollouts(folders) if f"-{thread_id}.jsonl" in path.name and path.is_file()), None)


def sub_agent_files(main: Path, thread_id: str) -> list[Path]:
    """The rollouts of a thread's sub-agents. Each names its parent, and none is from an earlier day than `main`."""
    later = [path for path in rollouts(folders_of(main)) if not _day(path) or _day(path) >= _day(main)]
    return list(descendants(thread_id, {path: rollout for path in later if (rollout := header(path))}).values())


def descendants(thread_id: str, headers: dict[Path, RolloutHeader]) -> dict[str, Path]:
    found: dict[str, Path] = {}
    parents = {thread_id}
    while parents:
        children = {rollout.id: path for path, rollout in headers.items() if rollout.parent in parents}
        parents = children.keys() - found.keys() - {thread_id}
        found |= {child: children[child] for child in sorted(parents)}
    return found


def _day(path: Path) -> str:
    return dated[1] if (dated := _DATED.match(path.name)) else ""
