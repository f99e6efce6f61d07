"""Joins runs into attempts. An attempt is one playing of a case, which may have left several traces.

A chat application makes a trace for each message, and bare model calls make one each. Traces are one attempt if they
started inside one `with case:`, or if they share a session and the later one carries on from the earlier.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from otel_runtree.analysis.index import Index
from otel_runtree.analysis.steps import Step, Text, compared_turns, unpack_steps
from otel_runtree.model.cases import derived_case_id
from otel_runtree.pipeline.privacy.masking import WITHHELD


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
    complete: bool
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
                    step.batch, self.steps[at] = self.steps[at].batch, step
            steps = [s for s in steps if not s.is_replayed or (s.kind == "message" and s.text.digest not in said)]
        self.traces.append(trace)
        self.steps += steps


def _is_unanswered(step: Step) -> bool:
    return step.kind == "call" and step.result is None


def attempts_of(side: Side) -> list[Attempt]:
    """The side's attempts, oldest first."""
    condition, _ = side.index.without_usage_duplicates(side.condition)
    rows = side.index.query(
        "SELECT id, case_id, case_attempt, session, status, complete, duration, "
        "CASE WHEN NOT unpriced_calls THEN coalesce(cost, 0) END, "
        "CASE WHEN model_calls THEN input_tokens + output_tokens ELSE coalesce(input_tokens + output_tokens, 0) END, "
        f"steps FROM copies JOIN steps USING (number) WHERE NOT superseded AND {condition} ORDER BY started_at, id"
    )
    attempts: list[Attempt] = []
    open_attempts: dict[tuple[object, ...], Attempt] = {}
    for *columns, packed in rows:
        trace = Trace(*columns)
        steps = unpack_steps(packed, trace.id)
        wanted, offered = _links(trace, steps)
        if not (attempt := open_attempts.get(wanted)):
            attempts.append(attempt := Attempt())
        attempt.add(trace, steps)
        for link in offered:
            open_attempts[link] = attempt
    _drop_examples(attempts)
    return attempts


def _links(trace: Trace, steps: list[Step]) -> tuple[tuple[object, ...], list[tuple[object, ...]]]:
    """The key of the attempt that the trace carries on, and the keys by which later traces find the trace's own."""
    if trace.case_attempt:
        return (trace.case_id, trace.case_attempt), [(trace.case_id, trace.case_attempt)]
    if not trace.session:
        return (), []
    session = trace.case_id, None, trace.session
    messages = [step for step in steps if step.kind == "message"]
    replayed = [step.text.digest for step in messages if step.is_replayed]
    # A trace without a message of its own, such as one that resumes after an approval, carries on the latest attempt.
    wanted = (*session, replayed[-1]) if replayed else () if messages else session
    return wanted, [session, *((*session, step.text.digest) for step in messages if not step.is_replayed)]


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
