"""Labels as rows, their counts, and the rule for annotators' names.

A label store gives each label's annotator, scheme, value, item id and turn id. `joining.py` fills in the rest.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import Any, Literal

from msgspec import Struct

from otel_runtree.model.item_parts import SourceIds
from otel_runtree.model.seen import Seen

JUDGES_STORE = "import"
"""The labels in this store are a judge's, and those in any other a person's."""


class Label(Struct, kw_only=True, gc=False):
    """One row of `otel-runtree labels`. The fields are its columns."""

    annotator: str
    scheme: str
    option: str | None = None
    value: Any = None
    level: Literal["run", "turn"] = "run"
    missing: Literal["turn", "item"] | None = None
    item_id: str
    trace_id: str | None = None
    span_id: str | None = None
    run_id: str | None = None
    run_type: str | None = None
    agent: str | None = None
    tool: str | None = None
    turn_id: str | None = None
    step_type: str | None = None
    text: str | None = None
    task: str | None = None
    turn: int | None = None
    """The turn's index in the conversation, as in a run's `turn_range`."""
    store: str | None = None
    comment: str | None = None
    time: str | None = None
    replayed: bool = False
    """True for a label on a turn that belongs to an earlier trace. Older Potato projects may hold such labels."""
    turn_number: int | None = None
    """The number that the viewer shows beside the turn, which counts from 1."""
    stale: bool = False
    """True if the run has changed, since it was labelled, in a way that the label could not have seen."""
    seen: str | None = None
    """The fingerprint of the conversation that the label covers."""
    cut: int | None = None
    """For an answer from `judge`, about how many characters of the conversation the model did not get."""
    prompt: str | None = None
    """For an answer from `judge`, a digest of the model and its prompt."""

    def __post_init__(self) -> None:
        self.turn_number = None if self.turn is None else self.turn + 1

    @property
    def question(self) -> str:
        """The scheme's name, followed by the option if each of the scheme's options has an answer of its own."""
        return f"{self.scheme}.{self.option}" if self.option else self.scheme


class Subject(Struct, kw_only=True, omit_defaults=True):
    """What a label is about: the columns of its row that come from the item."""

    trace_id: str | None = None
    span_id: str | None = None
    run_id: str | None = None
    run_type: str | None = None
    agent: str | None = None
    tool: str | None = None
    step_type: str | None = None
    text: str | None = None
    task: str | None = None
    turn: int | None = None
    replayed: bool = False


class Traced(Struct):
    """What sending a label to a backend needs to know of its item, besides the columns of its row."""

    started_at: str | None
    environment: str | None
    session_id: str | None
    """Only if the item is a whole session."""
    source_ids: dict[str, SourceIds]
    top_span_ids: list[str]


class LabelSet(Struct):
    """One annotator's labels on one item, in one store."""

    store: str
    annotator: str
    item_id: str
    labels: list[Label]
    seen: dict[str, Seen] = {}
    """The turns that the labels saw, by the fingerprint in their `seen`."""
    finished: dict[str, Seen] = {}
    """For each question that the annotator was done with, the turns that they had seen by then."""
    examples: dict[str, list[str]] = {}
    """For each question that `judge` asked, the runs that the model was shown as examples."""

    # Joining the set to its item gives the rest.
    read: dict[str, dict[str | None, bool]] = {}
    """For each finished multiple choice, the turns that were seen as they are now, and None for the whole run.

    The value is True if the question is asked there, and False if the item no longer shows whether it was.
    """
    is_current: bool = True
    """False if the annotator has not seen the conversation as it is now."""
    traced: Traced | None = None
    """None if the item is gone."""


class LabelCount(Struct):
    """One row of the summary."""

    by: Literal["agent", "tool"]
    name: str
    scheme: str
    value: str
    count: int


def summarise(labels: Iterable[Label]) -> list[LabelCount]:
    counts: Counter[tuple[Literal["agent", "tool"], str, str, str]] = Counter()
    for label in labels:
        if label.stale:
            continue
        if label.agent:
            counts["agent", label.agent, label.question, str(label.value)] += 1
        if label.tool:
            counts["tool", label.tool, label.question, str(label.value)] += 1
    return [LabelCount(*key, count) for key, count in sorted(counts.items())]


def by_item(label_sets: Iterable[LabelSet]) -> dict[str, list[LabelSet]]:
    grouped: dict[str, list[LabelSet]] = {}
    for label_set in label_sets:
        grouped.setdefault(label_set.item_id, []).append(label_set)
    return grouped


def invitation_problem(name: str, others: Iterable[str]) -> str | None:
    """Find the slips that would store two people's labels under one name, or one person's under two."""
    if "," in name:
        return f"cannot invite {name!r}: a name has no comma; repeat --invite for each person"
    same = [other for other in others if other != name and other.casefold() == name.casefold()]
    return f"cannot invite {name!r}: it differs from {same[0]!r} only in case" if same else None


def scale_point(value: Any) -> Any:
    """A point of a scale as a number. Potato stores one on the whole run as text, and so does Label Studio."""
    return int(value) if isinstance(value, str) and value.isdecimal() else value
