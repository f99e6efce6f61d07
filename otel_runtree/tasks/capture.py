"""What a task has used since its last move."""

from __future__ import annotations

from pathlib import Path

from msgspec import Struct, field

from otel_runtree.jsontext import mend_surrogates
from otel_runtree.sources.transcripts.model_calls import Call, Calls
from otel_runtree.tasks.ledger import Baseline, Ledger, Reading
from otel_runtree.tasks.pricing import Pricer
from otel_runtree.tasks.transcript import Place, Transcript, find_transcript, named_sessions, read_on


class Capture(Struct):
    actor: str | None = None
    model: str | None = None
    reading: Reading | None = None
    growth: list[Call] | None = None
    """None when it is not known."""
    warnings: list[str] = field(default_factory=list)


def capture(ledger: Ledger, task: str, prices: Path | None) -> Capture:
    """Read the transcript to its end. After a failure there is no reading to store, so the next move catches up."""
    sessions = named_sessions()
    known = Capture(actor=next(iter(sessions.values()), None))
    try:
        if transcript := find_transcript(sessions):
            known.actor = transcript.session_id
            _read(ledger, task, transcript, prices, known)
        elif sessions:
            known.warnings.append(f"found no transcript of session {known.actor}")
    except Exception as error:
        known.warnings.append(f"could not capture usage: {type(error).__name__}: {error}")
    return known


def _read(ledger: Ledger, task: str, transcript: Transcript, prices: Path | None, known: Capture) -> None:
    agent, session_id, main = transcript
    baseline, name = ledger.baseline(task, agent.name, session_id), ("places", task, agent.name, session_id)
    # Without the places every line is read again, and the baseline still tells what is new.
    places = (baseline and ledger.cached(name, dict[str, Place])) or {}
    calls = _read_new_lines(transcript, places, known)
    pricer, growth = Pricer(ledger, prices, agent.provider, known.warnings), None
    if baseline:
        calls = _new_or_grown(calls, baseline, pricer)
        growth = list(map(baseline.growth, calls.values()))
        if unfinished := sum(not call.finished for call in growth):
            known.warnings.append(
                f"{unfinished} of the calls lack their final usage, so tokens_out and cost may be low"
            )
    else:
        pricer.prepare_for(calls.values())
    reading = Reading.of(agent.name, session_id, main, calls)
    ledger.cache(name, places)
    known.reading, known.growth = reading, growth


def _read_new_lines(transcript: Transcript, places: dict[str, Place], known: Capture) -> Calls:
    agent, session_id, main = transcript
    calls: Calls = {}

    def read(path: Path) -> Place:
        key = mend_surrogates(str(path))
        places[key] = read_on(agent, path, places.get(key), calls)
        return places[key]

    known.model = read(main).meter.model
    for path in agent.sub_agent_files(main, session_id):
        try:
            read(path)
        except OSError as error:
            known.warnings.append(f"could not read the sub-agent transcript {path}: {error.strerror or error}")
    return calls


def _new_or_grown(calls: Calls, baseline: Baseline, pricer: Pricer) -> Calls:
    """Each has its whole counts, and the cost of what it adds to the baseline."""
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
