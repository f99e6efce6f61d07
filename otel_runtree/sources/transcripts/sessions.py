"""Sort files into sessions, and decide which session paid for a call that several of them hold."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from otel_runtree.model.span import Unreadable
from otel_runtree.sources.transcripts import claude, claude_usage, codex, codex_usage, iflow, qwen
from otel_runtree.sources.transcripts.harnesses import CLAUDE_CODE, IFLOW, QWEN_CODE, UnknownHarness, harness_of
from otel_runtree.sources.transcripts.lines import read_lines
from otel_runtree.sources.transcripts.model_calls import CallsById, merge_call
from otel_runtree.sources.transcripts.thread import Session


class _SessionFiles(NamedTuple):
    session_id: str
    main: Path
    sub_agents: list[Path]
    starts_with_a_copy: bool


def read_sessions(paths: Sequence[Path]) -> Iterator[Session]:
    headers = {path: codex_usage.header(path) for path in sorted({path.resolve() for path in paths})}
    written_by: dict[str, list[Path]] = {CLAUDE_CODE: [], QWEN_CODE: [], IFLOW: []}
    for path in (path for path, header in headers.items() if header is None):
        try:
            written_by[harness_of(path)].append(path)
        except UnknownHarness as error:
            yield Session(str(path), "", "", unreadable=[Unreadable(str(path), str(error))])
    yield from _claude_sessions(written_by[CLAUDE_CODE])
    yield from _qwen_sessions(written_by[QWEN_CODE])
    yield from _iflow_sessions(written_by[IFLOW])
    yield from _codex_sessions({path: header for path, header in headers.items() if header})


def _claude_sessions(paths: list[Path]) -> Iterator[Session]:
    beside = {folder: claude_usage.files_beside(folder) for folder in {path.parent for path in paths}}
    found = _session_files(paths, lambda main, key: claude_usage.sub_agent_files(main, key, beside[main.parent]))
    counted = [(files, _count([files.main, *files.sub_agents])) for files in found]
    counted.sort(key=lambda pair: _originals_first(*pair))
    largest: CallsById = {}
    for _, calls in counted:
        for call in calls.values():
            merge_call(largest, call)
    for files, calls in counted:
        own = {key: largest.pop(key) for key in calls if key in largest}
        session = Session(files.session_id, CLAUDE_CODE, "anthropic", calls=own)
        claude.read_session(session, files.main, files.sub_agents, calls.keys() - own.keys())
        yield session


def _qwen_sessions(paths: list[Path]) -> Iterator[Session]:
    for files in _session_files(paths, qwen.sub_agent_files):
        # Qwen Code and iFlow CLI can call any provider's models, and do not say whose they called.
        session = Session(files.session_id, QWEN_CODE, "")
        qwen.read_session(session, files.main, files.sub_agents)
        yield session


def _iflow_sessions(paths: list[Path]) -> Iterator[Session]:
    for files in _session_files(paths, lambda *_: []):
        session = Session(files.session_id, IFLOW, "")
        iflow.read_session(session, files.main)
        yield session


def _originals_first(files: _SessionFiles, calls: CallsById) -> tuple[bool, int]:
    """Sorts an original before its copies, so that it pays for shared calls. An unmarked copy ends later than it."""
    return files.starts_with_a_copy, max((call.at_ns for call in calls.values()), default=0)


def _session_files(paths: list[Path], sub_agents_of: Callable[[Path, str], list[Path]]) -> Iterator[_SessionFiles]:
    """A sub-agent's file whose session was not given is a session of its own."""
    headers = {path: claude_usage.header(path) for path in paths}
    sub_agent_paths = [path for path in paths if path.name.startswith("agent-") or headers[path].is_sidechain]
    sessions: dict[str, _SessionFiles] = {}
    # Of two files of one session, such as a backup and its original, the longer contains the shorter.
    for path in sorted(set(paths) - set(sub_agent_paths), key=lambda path: (-path.stat().st_size, path)):
        # The lines name the session, but those of a resumed one begin with the name of the session that it copied.
        id_in_name, id_in_lines = path.name.partition(".jsonl")[0], headers[path].session_id
        session_id = id_in_lines if id_in_lines and not _names_session(path, id_in_name) else id_in_name
        below = sub_agents_of(path, session_id)
        sessions.setdefault(session_id, _SessionFiles(session_id, path, below, id_in_lines not in (None, session_id)))
    found = {path.name for files in sessions.values() for path in files.sub_agents}
    for path in sub_agent_paths:
        if path.name in found:
            continue
        if files := sessions.get(headers[path].session_id or ""):
            files.sub_agents.append(path)
        else:
            yield _SessionFiles(f"{headers[path].session_id or 'unknown'}/{path.stem}", path, [], True)
    yield from sessions.values()


def _names_session(path: Path, session_id: str) -> bool:
    naming = re.compile(rb'"sessionId": ?"%b"' % re.escape(os.fsencode(session_id)))
    with suppress(OSError):
        return any(naming.search(line) for line in read_lines(path))
    return False


def _count(paths: list[Path]) -> CallsById:
    calls: CallsById = {}
    for path in paths:
        with suppress(OSError):  # The error is reported when the conversation is read.
            claude_usage.ClaudeCounter().count(read_lines(path), calls)
    return calls


def _codex_sessions(given: dict[Path, codex_usage.RolloutHeader]) -> Iterator[Session]:
    nearby = codex_usage.rollouts(sorted({folder for path in given for folder in codex_usage.folders_of(path)}))
    headers = {path: header for path in nearby if (header := given.get(path) or codex_usage.header(path))} | given
    files = {header.id: path for path, header in headers.items()}
    sub_agents = {path: header for path, header in headers.items() if header.parent}
    families = {header.id: codex_usage.descendants(header.id, sub_agents) for header in given.values()}
    below = {child for family in families.values() for child in family}
    forks: dict[str, list[Path]] = {}
    for thread_id, family in sorted(families.items()):
        # A sub-agent is read with its ancestor, unless they name each other as parents. Then each is a session.
        if thread_id in below and headers[files[thread_id]].parent not in family:
            continue
        header = headers[files[thread_id]]
        session = Session(thread_id, "codex", header.model_provider or "openai", version=header.cli_version)
        for path in (files[thread_id], *(() if thread_id in below else family.values())):
            earlier = forks.setdefault(origin, []) if (origin := headers[path].forked_from_id) else []
            codex.read_thread(session, path, headers[path], codex_usage.new_counter(path, files, earlier))
            earlier.append(path)
        yield session
