"""Finds what a task has used since its last move, in the session that moves it and in its other sessions.

Each call counts towards one task. A move takes what its own session has used since the last reading there. In this
example `a` gets calls 1 and 3, and `b` gets call 2:

    create a, call 1, create b, call 2, move b, call 3, move a

Creating `b` leaves no stage, so call 1 is collected for the open task that moved last.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from otel_runtree.sources.transcripts.model_calls import CallsById, CallUsage
from otel_runtree.tasks.ledger import Ledger, Reading, task_cache_name
from otel_runtree.tasks.pricing import Pricer
from otel_runtree.tasks.transcript import (
    AGENTS,
    ReadPosition,
    SessionFile,
    SessionKey,
    find_transcript,
    named_sessions,
    read_new_lines,
)

_NO_BASELINE = (
    "the task had no baseline in this session, so the session's usage until now is not counted; "
    "`otel-runtree task hooks` sets one whenever a session starts"
)


class Capture:
    """Reads a task's transcripts to their ends. A failed read stores no calls, so the next move counts them."""

    def __init__(self, ledger: Ledger, task: str, prices: Path | None) -> None:
        self._ledger, self._task, self._prices = ledger, task, prices
        self._sessions, self._seen = ledger.sessions(task), ledger.seen_calls(task)
        self.actor: str | None = None
        self.model: str | None = None
        self.project: bytes | None = None
        """The project of the session that makes the move, if a hook has noted it."""
        self.reading: Reading | None = None
        """What was read in the session that makes the move."""
        self.new_usage: list[CallUsage] | None = ledger.pending(task) or None
        """What each call has added since the last move, or None when that is not known."""
        self.warnings: list[str] = []

    def for_move(self, *, is_new: bool) -> None:
        """Read the current session and the task's other sessions. `is_new` is true if the move creates the task."""
        sessions, own = named_sessions(), None
        self.actor = next(iter(sessions.values()), None)
        with self._warning_of_failure():
            if not (own := find_transcript(sessions)) and sessions:
                self.warnings.append(f"found no transcript of session {self.actor}")
        named = {(agent.name, session_id) for agent, session_id in sessions.items()}
        self._collect_others({own.key} if own else named, own if own and own.key not in self._sessions else None)
        if own:
            self.actor = own.session_id
            with self._warning_of_failure():
                self._read_own(own, is_new)
        if unfinished := sum(not call.finished for call in self.new_usage or ()):
            self.warnings.append(f"{unfinished} of the calls lack their final usage, so tokens_out and cost may be low")

    def collect(self, transcript: SessionFile) -> None:
        """Store a session's new usage for the task's next move. A session with no baseline is not counted."""
        key = transcript.key
        if key not in self._sessions and (start := self._ledger.start_of(*key)):
            self._begin_at(start.baseline)
        if key in self._sessions:
            reading, new_usage = self._read(transcript)
            if new_usage:
                self._ledger.collect(self._task, reading)
                self._seen.add(reading)
                self.new_usage = [*(self.new_usage or ()), *new_usage]

    def _collect_others(self, own: set[SessionKey], joined: SessionFile | None) -> None:
        """`joined` is the session that moves the task, if the task has no baseline in it yet."""
        unread = {start.key: start.file for start in self._ledger.unread_starts(self._task)}
        for (name, session_id), path in (self._sessions | unread).items():
            owner = self._other_open_task(name, session_id)
            if (name, session_id) in own or (owner and not joined):
                continue
            with self._warning_of_failure():
                if found := path if path.is_file() else AGENTS[name].find_session(session_id):
                    transcript = SessionFile(AGENTS[name], session_id, found)
                    # If `joined` resumes another task's session, that task's work there has ended.
                    if not owner or (joined and _call_ids(joined) & _call_ids(transcript)):
                        self._collect_for(owner or self._task, transcript)
                elif (name, session_id) not in unread:  # A session in which nothing was said has no transcript.
                    self._warn_once_of_loss(name, session_id)

    def _collect_for(self, task: str, transcript: SessionFile) -> None:
        if task == self._task:
            self.collect(transcript)
        else:
            other = Capture(self._ledger, task, self._prices)
            other.collect(transcript)
            self.warnings += other.warnings

    def _other_open_task(self, agent: str, session_id: str) -> str | None:
        """The task that moved last in the session, if it is another one and is still open."""
        task = self._ledger.last_reader(agent, session_id)
        return task if task and task != self._task and self._ledger.is_open(task) else None

    def _warn_once_of_loss(self, agent: str, session_id: str) -> None:
        if not self._ledger.cached(name := task_cache_name(self._task, agent, session_id, "gone"), bool):
            self._ledger.cache(name, True)
            self.warnings.append(f"the transcript of session {session_id} is gone; any usage not yet read is lost")

    def _read_own(self, transcript: SessionFile, is_new: bool) -> None:
        key = transcript.key
        if start := self._ledger.start_of(*key):
            self.project = start.project
        interrupted = self._other_open_task(*key) if is_new else None
        # Without hooks a new task counts from its creation, and another from the session's last reading, if any.
        if key not in self._sessions and not interrupted and (start or (not is_new and self._ledger.last_reader(*key))):
            first = start.baseline if start else Reading.of(*key, transcript.path, {})
            self._begin_at(self._ledger.read_so_far(first))
        self.reading, new_usage = self._read(transcript, is_own=True)
        if new_usage is not None:
            self.new_usage = [*(self.new_usage or ()), *new_usage]
        elif not is_new:
            self.warnings.append(_NO_BASELINE)
        if interrupted:
            # This comes after the new task's baseline, so that a call which is written in between is not missed.
            self._collect_for(interrupted, transcript)

    def _begin_at(self, baseline: Reading) -> None:
        self._ledger.collect(self._task, baseline)
        self._seen.add(baseline)
        self._sessions[baseline.key] = baseline.file

    def _read(self, transcript: SessionFile, *, is_own: bool = False) -> tuple[Reading, list[CallUsage] | None]:
        """Read the transcript's new lines. The usage that they add is None if the session has no baseline."""
        agent, session_id, main = transcript
        has_baseline, name = transcript.key in self._sessions, task_cache_name(self._task, *transcript.key)
        # If the read positions are not cached, every line is read again, and the baseline still tells what is new.
        positions = (self._ledger.cached(name, dict[str, ReadPosition]) if has_baseline else None) or {}
        calls, model = read_new_lines(transcript, positions, self.warnings)
        if is_own:
            self.model = model
        pricer, new_usage = Pricer(self._ledger, self._prices, agent.provider, self.warnings), None
        if has_baseline:
            calls = self._own_calls(calls, transcript, pricer)
            new_usage = [self._seen.usage_added(call, transcript.key) for call in calls.values()]
        else:
            pricer.warm_cache(calls.values())
        reading = Reading.of(agent.name, session_id, main, calls)
        self._ledger.cache(name, positions)
        return reading, new_usage

    def _own_calls(self, calls: CallsById, transcript: SessionFile, pricer: Pricer) -> CallsById:
        """The calls that add to this task. What has been added to another task's call is collected for that task."""
        own, counted = {}, self._ledger.counted(calls, transcript.agent.name)
        for key, call in calls.items():
            if (earlier := counted.get(key)) and earlier.task != self._task:
                if grown := _if_new_or_grown(call, earlier.usage, pricer):
                    reading = Reading.of(*earlier.reading.key, earlier.reading.file, {key: grown})
                    self._ledger.collect(earlier.task, reading)
            elif grown := _if_new_or_grown(call, self._seen.get(key, transcript.key), pricer):
                own[key] = grown
        return own

    @contextmanager
    def _warning_of_failure(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.warnings.append(f"could not capture usage: {type(error).__name__}: {error}")


def _call_ids(transcript: SessionFile) -> set[str]:
    return set(read_new_lines(transcript, {}, [])[0])


def _if_new_or_grown(call: CallUsage, before: CallUsage | None, pricer: Pricer) -> CallUsage | None:
    """The call with its total counts and the added cost, or None if it has no more tokens than before."""
    if before is None:
        call.cost = pricer.cost(call)
        return call
    whole = before.merged(call)
    if (whole.input, whole.output, whole.web_searches) == (before.input, before.output, before.web_searches):
        return None
    # The price tier depends on a call's total, so the added cost is the difference between two totals' prices.
    cost = pricer.cost(whole)
    whole.cost = cost and cost - (pricer.cost(before) or 0)
    return whole
