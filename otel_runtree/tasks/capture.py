"""What a task has used since its last move."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from pathlib import Path

from msgspec import Struct, field

from otel_runtree.settings import SettingError
from otel_runtree.sources.transcripts.calls import Call, Calls
from otel_runtree.tasks.ledger import Baseline, Ledger, Work
from otel_runtree.tasks.pricing import pricer
from otel_runtree.tasks.transcript import Transcript, find_transcript, named_sessions, read_on


class Capture(Struct):
    actor: str | None = None
    model: str | None = None
    work: Work | None = None
    """None when the growth is not known."""
    warnings: list[str] = field(default_factory=list)


def capture(ledger: Ledger, task: str, prices: Path | None) -> Capture:
    """Move the task's baseline to the end of the transcript. After a failure it stays, so the next move catches up."""
    sessions = named_sessions()
    known = Capture(actor=next(iter(sessions.values()), None))
    try:
        if transcript := find_transcript(sessions):
            known.actor = transcript.session_id
            known.work = _advance(ledger, task, transcript, prices, known)
        elif sessions:
            known.warnings.append(f"found no transcript of session {known.actor}")
    except Exception as error:
        known.warnings.append(f"could not capture usage: {type(error).__name__}: {error}")
    return known


def _advance(ledger: Ledger, task: str, transcript: Transcript, prices: Path | None, known: Capture) -> Work | None:
    agent, session_id, main = transcript
    baseline = ledger.baseline(task, f"{agent.name}/{session_id}")
    places = baseline.places if baseline else {}
    earlier = {call.id: call for call in baseline.calls} if baseline else {}
    calls = earlier.copy()
    for path in (main, *agent.sub_agent_files(main, session_id)):
        try:
            places[os.fsencode(path)] = read_on(agent, path, places.get(os.fsencode(path)), calls)
        except OSError as error:
            if path is main:
                raise
            known.warnings.append(f"could not read the sub-agent transcript {path}: {error.strerror or error}")
        known.model = places[os.fsencode(main)].meter.model
    price, work = _pricer(ledger, prices, agent.provider, known.warnings), None
    if baseline:
        work = Work(agent.name, session_id, os.fsencode(main), list(_growth(calls, earlier, price)))
        if unfinished := sum(not call.finished for call in work.calls):
            known.warnings.append(
                f"{unfinished} of the calls lack their final usage, so tokens_out and cost may be low"
            )
    else:
        # The slow first look-up of a model's rates is best made now, by the move that also reads the whole file.
        for call in {(call.model, call.speed): call for call in calls.values()}.values():
            price(call)
    ledger.keep_baseline(task, f"{agent.name}/{session_id}", Baseline(places, list(calls.values())))
    return work


def _pricer(ledger: Ledger, file: Path | None, provider: str, warnings: list[str]) -> Callable[[Call], float | None]:
    try:
        return pricer(ledger, file, provider)
    except SettingError as error:
        warnings.append(str(error))
        return lambda _: None


def _growth(calls: Calls, earlier: Calls, price: Callable[[Call], float | None]) -> Iterator[Call]:
    for key, call in calls.items():
        before = earlier.get(key)
        if before is None:
            call.cost = price(call)
            yield call
        elif before is not call and ((grown := call.since(before)).input or grown.output or grown.web_searches):
            # A call that straddles a move is priced whole both times, since its tier depends on the whole.
            cost = price(call)
            grown.cost = cost and cost - (price(before) or 0)
            yield grown
