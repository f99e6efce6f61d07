"""Joins runs into attempts. An attempt is one playing of a case, which may have left several traces.

A chat application makes a trace for each message, and bare model calls make one each. Traces are one attempt if they
started inside one `with case:`, or if the later one replays the earlier as its history.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, TypeAlias

from otel_runtree.analysis.index import Index
from otel_runtree.analysis.steps import Step, Text, compared_turns, unpack_steps
from otel_runtree.model.cases import derived_case_id
from otel_runtree.pipeline.privacy.masking import WITHHELD

_Link: TypeAlias = tuple[object, ...]


@dataclass(frozen=True)
class Side:
    """One of the two sets of runs that are compared."""

    name: str
    index: Index
    condition: str

    def whole_text(self, step: Step, text: Text) -> str:
        """The preview is all that is left if the item has just been rewritten."""
        turns = compared_turns(item) if (item := self.index.item(step.item_id)) else []
        whole = turns[text.turn].text if text.turn < len(turns) else ""
        return whole if whole.startswith(text.preview) else text.preview


class Trace(NamedTuple):
    """The index's row for one item."""

    id: str
    case_id: str | None
    case_attempt: str | None
    session: str | None
    status: str | None
    started_at: str | None
    seconds: float | None
    cost: float | None
    """None also if a call has no price."""
    tokens: int | None


@dataclass(eq=False)
class Attempt:
    traces: list[Trace] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)

    @property
    def item_ids(self) -> list[str]:
        return [trace.id for trace in self.traces]

    @property
    def case_id(self) -> str | None:
        return self.traces[0].case_id

    @cached_property
    def is_withheld(self) -> bool:
        return any(step.text.preview == WITHHELD for step in self.steps)

    @cached_property
    def messages(self) -> list[Step]:
        """All that the user said. It is empty if the words were withheld, since all runs then look alike."""
        return [] if self.is_withheld else [step for step in self.steps if step.kind == "message"]

    @cached_property
    def opening(self) -> Step | None:
        """The first message that is not replayed history."""
        return next((step for step in self.messages if not step.is_replayed), None)

    @cached_property
    def key(self) -> str:
        """The id under which `export --format cases` writes it. With nothing else to go by, it is the run's own."""
        if self.case_id or not self.messages:
            return self.case_id or self.traces[0].id
        return derived_case_id(step.text.digest for step in self.messages)

    @property
    def calls(self) -> list[Step]:
        return [step for step in self.steps if step.kind == "call"]

    @property
    def answer(self) -> Step | None:
        """The last step, if that is an answer. An earlier one is a sub-agent's, or answers an earlier message."""
        return self.steps[-1] if self.steps and self.steps[-1].kind == "answer" else None

    def add(self, trace: Trace, steps: list[Step]) -> None:
        """A later trace's history is left out, but for what the earlier traces lack."""
        if self.traces:
            said = {step.text.digest for step in self.steps if step.kind == "message"}
            unanswered = {step.text.digest: at for at, step in enumerate(self.steps) if _is_unanswered(step)}
            for step in steps:
                if step.is_replayed and step.result and (at := unanswered.pop(step.text.digest, None)) is not None:
                    step.branches, self.steps[at] = self.steps[at].branches, step
            steps = [s for s in steps if not s.is_replayed or (s.kind == "message" and s.text.digest not in said)]
        self.traces.append(trace)
        self.steps += steps


def _is_unanswered(step: Step) -> bool:
    return step.kind == "call" and step.result is None


def attempts_of(side: Side) -> list[Attempt]:
    """The side's attempts, oldest first."""
    condition, _ = side.index.without_usage_duplicates(side.condition)
    rows = side.index.query(
        "SELECT id, case_id, case_attempt, session, status, started_at, duration, "
        "CASE WHEN NOT unpriced_calls THEN coalesce(cost, 0) END, "
        "CASE WHEN model_calls THEN input_tokens + output_tokens ELSE coalesce(input_tokens + output_tokens, 0) END, "
        f"steps FROM copies JOIN steps USING (number) WHERE NOT superseded AND {condition} ORDER BY written, offset"
    )
    runs = [(Trace(*columns), unpack_steps(packed, columns[0])) for *columns, packed in rows]
    # A scripted model can answer twice within the clock's millisecond. The later trace then has more history.
    runs.sort(key=lambda run: (run[0].started_at or "", sum(step.is_replayed for step in run[1])))
    attempts: list[Attempt] = []
    waiting: defaultdict[_Link | None, list[Attempt]] = defaultdict(list)
    for trace, steps in runs:
        wanted, offered = _links(trace, steps)
        if found := waiting.get(wanted):
            # Without an id in common, equal words are all the evidence, so each trace is carried on only once.
            attempt = found[-1] if trace.case_attempt or trace.session else found.pop()
        else:
            attempts.append(attempt := Attempt())
        attempt.add(trace, steps)
        for link in offered:
            waiting[link].append(attempt)
    _drop_examples(attempts)
    return attempts


def _links(trace: Trace, steps: list[Step]) -> tuple[_Link | None, list[_Link]]:
    """The key of the attempt that the trace carries on, and the keys by which later traces find the trace's own."""
    if trace.case_attempt:
        return (trace.case_id, trace.case_attempt), [(trace.case_id, trace.case_attempt)]
    scope = trace.case_id, None, trace.session
    messages = [step for step in steps if step.kind == "message"]
    replayed = [step.text.digest for step in messages if step.is_replayed]
    if trace.session:
        # A trace with no message at all, such as one that resumes after an approval, carries on the latest attempt.
        wanted = (*scope, replayed[-1]) if replayed else None if messages else scope
        return wanted, [scope, *((*scope, step.text.digest) for step in messages if not step.is_replayed)]
    last_replayed = next((step.text.digest for step in reversed(steps) if step.is_replayed), None)
    offered: list[_Link] = [(*scope, messages[-1].text.digest, steps[-1].text.digest)] if messages else []
    return (*scope, replayed[-1], last_replayed) if replayed else None, offered


def _drop_examples(attempts: list[Attempt]) -> None:
    """Remove the example dialogues that an application puts in its prompt, which look like replayed history.

    They stand, word for word, before different questions, and no run has a user saying them.
    """
    said = {step.text.digest for attempt in attempts for step in attempt.steps if not step.is_replayed}
    by_history: defaultdict[tuple[bytes, ...], dict[Attempt, bytes]] = defaultdict(dict)
    for attempt in attempts:
        own = next((at for at, step in enumerate(attempt.steps) if not step.is_replayed), 0)
        if own and attempt.steps[own].kind == "message" and attempt.steps[0].text.digest not in said:
            history = tuple(step.text.digest for step in attempt.steps[:own])
            by_history[history][attempt] = attempt.steps[own].text.digest
    for history, questions in by_history.items():
        for attempt in questions if len(set(questions.values())) > 1 else ():
            del attempt.steps[: len(history)]
