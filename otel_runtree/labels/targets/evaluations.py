"""What every backend is sent: one evaluation for each answer, under an id that stays when the answer is changed."""

from __future__ import annotations

import hashlib
import json
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from typing import NamedTuple, Protocol, TypeAlias

from msgspec import Struct

from otel_runtree.labels.rows import JUDGES_STORE, Label, LabelSet, Traced
from otel_runtree.model.item_parts import SourceIds
from otel_runtree.model.jsontext import mend_surrogates
from otel_runtree.model.questions import Question

Place: TypeAlias = dict[str, str]
"""The fields by which a backend attaches an evaluation. If they change, it is deleted there and sent anew."""

_TRACE_ID, _SPAN_ID = re.compile(r"[0-9a-f]{32}"), re.compile(r"[0-9a-f]{16}")


class Evaluation(Struct, frozen=True):
    id: str
    name: str
    label: str | None
    score: float | None
    explanation: str | None
    is_human: bool
    timestamp: datetime
    """When the run began, or the present time if that is not known."""
    row: Label
    traced: Traced | None

    @property
    def metadata(self) -> dict[str, str | int]:
        keys = ("annotator", "store", "turn", "turn_id", "run_id", "agent", "tool")
        known = {key: value for key in keys if (value := getattr(self.row, key)) is not None}
        return {key: mend_surrogates(value) if isinstance(value, str) else value for key, value in known.items()}

    @property
    def content(self) -> str:
        """A digest of all that is sent, apart from its place."""
        return digest(self.label, self.score, self.explanation, self.is_human, self.metadata)

    @property
    def source_ids(self) -> SourceIds | None:
        return self.traced.source_ids.get(self.row.trace_id or "") if self.traced else None

    def own_ids(self) -> tuple[str, str | None]:
        """The OpenTelemetry ids of its trace and span. Only a label on the whole run can do without a span."""
        trace_id, span_id = self.row.trace_id or "", self.row.span_id
        has_span = _SPAN_ID.fullmatch(span_id) if span_id else self.row.level == "run"
        if not (has_span and _TRACE_ID.fullmatch(trace_id)):
            raise NotTaken("no OpenTelemetry span is known")
        return trace_id, span_id

    def original_ids(self) -> tuple[str | None, str | None]:
        """The ids of its trace and span in their source, if they were replaced and are known."""
        if not (source := self.source_ids):
            return None, None
        return source.trace_id, source.span_ids.get(self.row.span_id or "", self.row.span_id)


class Delivery(NamedTuple):
    evaluation: Evaluation
    remote_id: str
    place: Place
    timestamp: datetime


class Backend(Protocol):
    """`account`, `send` and `delete` raise NotTaken, or Unavailable or Refused as a sink's `write` does."""

    name: str
    batch_size: int
    deletes: bool
    queue_seconds: int
    """For how long after an evaluation was sent a deletion may overtake it."""

    def account(self) -> str:
        """Tells apart the projects behind one address, where the key shows which is meant."""

    def place(self, evaluation: Evaluation) -> Place:
        """Raises NotTaken if there is none."""

    def doubt(self, evaluations: Sequence[Evaluation]) -> str | None:
        """A warning, if the backend may accept some of these and attach them to nothing."""

    def remote_id(self, evaluation: Evaluation, earlier: str | None, created_at: datetime | None) -> str:
        """The id for an answer that is new, or that follows the one with the id `earlier`.

        `created_at` says when that id was first sent. It is None if that answer was deleted or is in another place.
        """

    def can_repeat(self, created_at: datetime) -> bool:
        """True if an id that was first sent then can be sent again without the backend keeping both."""

    def send(self, deliveries: Sequence[Delivery]) -> None: ...

    def delete(self, remote_id: str) -> None: ...

    def close(self) -> None: ...


class NotTaken(Exception):
    """One evaluation cannot be sent or deleted, or one in a batch. The others still can."""


def digest(*parts: object, size: int = 16) -> str:
    return hashlib.blake2b(ascii(parts).encode(), digest_size=size).hexdigest()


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
                timestamp=_parse_time(label_set.traced.started_at if label_set.traced else None),
                row=rows[0],
                traced=label_set.traced,
            )
    return list(found.values())


def _parse_time(text: str | None) -> datetime:
    try:
        time = datetime.fromisoformat(text or "")
    except ValueError:
        return datetime.now(UTC)
    return time if time.tzinfo else time.replace(tzinfo=UTC)
