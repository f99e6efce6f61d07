"""What a task has used since its last move."""

from __future__ import annotations

from pathlib import Path

from msgspec import Struct, field

from otel_runtree.jsontext import mend_surrogates
from otel_runtree.sources.transcripts.model_calls import CallsById, CallUsage
from otel_runtree.tasks.ledger import Baseline, Ledger, StoredCalls
from otel_runtree.tasks.pricing import Pricer
from otel_runtree.tasks.transcript import ReadPosition, SessionFile, find_transcript, named_sessions, read_new_calls


class Capture(Struct):
    actor: str | None = None
    model: str | None = None
    stored_calls: StoredCalls | None = None
    growth: list[CallUsage] | None = None
    """What each call has added since the last move, or None when that is not known."""
    warnings: list[str] = field(default_factory=list)


def capture(ledger: Ledger, task: str, prices: Path | None) -> Capture:
    """Read the transcript to its end. After a failure no calls are stored, so the next move counts them instead."""
    sessions = named_sessions()
    captured = Capture(actor=next(iter(sessions.values()), None))
    try:
        if transcript := find_transcript(sessions):
            captured.actor = transcript.session_id
            _read(ledger, task, transcript, prices, captured)
        elif sessions:
            captured.warnings.append(f"found no transcript of session {captured.actor}")
    except Exception as error:
        captured.warnings.append(f"could not capture usage: {type(error).__name__}: {error}")
    return captured


def _read(ledger: Ledger, task: str, transcript: SessionFile, prices: Path | None, captured: Capture) -> None:
    agent, session_id, main = transcript
    baseline, name = ledger.baseline(task, agent.name, session_id), ("positions", task, agent.name, session_id)
    # If the read positions are not cached, every line is read again, and the baseline still tells what is new.
    positions = (baseline and ledger.cached(name, dict[str, ReadPosition])) or {}
    calls = _read_new_lines(transcript, positions, captured)
    pricer, growth = Pricer(ledger, prices, agent.provider, captured.warnings), None
    if baseline:
        calls = _new_or_grown(calls, baseline, pricer)
        growth = list(map(baseline.growth, calls.values()))
        if unfinished := sum(not call.finished for call in growth):
            captured.warnings.append(
                f"{unfinished} of the calls lack their final usage, so tokens_out and cost may be low"
            )
    else:
        pricer.warm_cache(calls.values())
    stored_calls = StoredCalls.of(agent.name, session_id, main, calls)
    ledger.cache(name, positions)
    captured.stored_calls, captured.growth = stored_calls, growth


def _read_new_lines(transcript: SessionFile, positions: dict[str, ReadPosition], captured: Capture) -> CallsById:
    agent, session_id, main = transcript
    calls: CallsById = {}

    def read(path: Path) -> ReadPosition:
        key = mend_surrogates(str(path))
        positions[key] = read_new_calls(agent, path, positions.get(key), calls)
        return positions[key]

    captured.model = read(main).counter.model
    for path in agent.sub_agent_files(main, session_id):
        try:
            read(path)
        except OSError as error:
            captured.warnings.append(f"could not read the sub-agent transcript {path}: {error.strerror or error}")
    return calls


def _new_or_grown(calls: CallsById, baseline: Baseline, pricer: Pricer) -> CallsById:
    """The calls that are not in the baseline or have grown. Each has its whole counts, but only the added cost."""
    found = {}
    for key, call in calls.items():
        if (before := baseline.get(key)) is None:
            call.cost = pricer.cost(call)
            found[key] = call
            continue
        whole = before.merged(call)
        if (whole.input, whole.output, whole.web_searches) != (before.input, before.output, before.web_searches):
            # A call that straddles a move is priced whole both times, since its price tier depends on the whole.
            cost = pricer.cost(whole)
            whole.cost = cost and cost - (pricer.cost(before) or 0)
            found[key] = whole
    return found
