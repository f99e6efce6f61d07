"""What every backend is sent: one evaluation for each answer, under an id that stays when the answer is changed."""

from __future__ import annotations

import hashlib
import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Protocol

from otel_runtree.labels.rows import JUDGES_STORE, Label, LabelSet
from otel_runtree.model.jsontext import mend_surrogates
from otel_runtree.model.questions import Question


@dataclass(frozen=True)
class Evaluation:
    id: str
    name: str
    label: str | None
    score: float | None
    explanation: str | None
    is_human: bool
    timestamp: datetime
    """When the run began, or the present time if that is not known."""
    row: Label

    @property
    def metadata(self) -> dict[str, str | int]:
        keys = ("annotator", "store", "turn", "turn_id", "run_id", "agent", "tool")
        known = {key: value for key in keys if (value := getattr(self.row, key)) is not None}
        return {key: mend_surrogates(value) if isinstance(value, str) else value for key, value in known.items()}


class Backend(Protocol):
    """Its methods raise Unavailable or Refused, as a sink's `write` does."""

    name: str
    batch_size: int

    def send(self, evaluations: Sequence[Evaluation]) -> None: ...

    def withdraw(self, evaluation_id: str) -> bool:
        """Delete an evaluation that was sent. Returns False if the backend has no way to."""

    def close(self) -> None: ...


class BatchRefused(Exception):
    """The backend has refused a batch because of one or more of its evaluations."""


def evaluations(label_sets: Iterable[LabelSet], questions: Iterable[Question]) -> list[Evaluation]:
    """The ticked boxes of one answer are one evaluation, so that unticking one updates it. Stale labels give none."""
    types = {question.name: question.type for question in questions}
    found = {}
    for label_set in label_sets:
        answers: defaultdict[tuple[str, str | None], list[Label]] = defaultdict(list)
        for row in label_set.labels:
            if not row.stale:
                answers[row.question, row.turn_id].append(row)
        for (name, turn_id), rows in answers.items():
            key = json.dumps([label_set.annotator, name, label_set.item_id, turn_id]).encode()
            evaluation_id = hashlib.blake2b(key, digest_size=16).hexdigest()
            value = rows[0].value
            is_text = types.get(rows[0].scheme) == "text" and isinstance(value, str)
            is_number = len(rows) == 1 and isinstance(value, int | float)
            text = mend_surrogates(", ".join(sorted(str(row.value) for row in rows)))
            found[evaluation_id] = Evaluation(
                id=evaluation_id,
                name=mend_surrogates(name),
                label=json.dumps(value) if isinstance(value, bool) else None if is_number or is_text else text,
                score=float(value) if is_number else None,
                explanation=text if is_text else rows[0].comment and mend_surrogates(rows[0].comment),
                is_human=label_set.store != JUDGES_STORE,
                timestamp=_parse_time(label_set.started_at),
                row=rows[0],
            )
    return list(found.values())


def _parse_time(text: str | None) -> datetime:
    try:
        time = datetime.fromisoformat(text or "")
    except ValueError:
        return datetime.now(UTC)
    return time if time.tzinfo else time.replace(tzinfo=UTC)
