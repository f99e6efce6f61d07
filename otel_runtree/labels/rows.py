"""Labels as rows, joined to the runs and turns that they are about, and counted.

A label store gives each label's annotator, scheme, value, item id and turn id. `join_to_items` fills in the rest.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, Literal, NamedTuple

from msgspec import Struct
from msgspec.structs import asdict, replace

from otel_runtree.model.item import Item
from otel_runtree.model.item_parts import RunNode
from otel_runtree.model.questions import turn_key

WEBHOOK_PREFIX = "webhook_"
"""Potato's webhook puts this before the id of an item."""

_LEADING_SPAN_ID = re.compile(r"[0-9a-f]{16}\b")
_TRACE_ID_IN_ITEM_ID = re.compile(rf"(?:{WEBHOOK_PREFIX})?([0-9a-f]{{32}})\b")


class Label(Struct, kw_only=True):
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


class Finished(Struct):
    """The questions that were asked, and the turns that an item had, when an annotator was done with it."""

    questions: list[str]
    turns: list[str]


class LabelSet(NamedTuple):
    """One annotator's labels on one item, in one store."""

    store: str
    annotator: str
    item_id: str
    labels: list[Label]
    finished: Finished | None = None
    """None if the annotator is not done with the item."""
    item: Item | None = None
    """None until the labels are joined to their item, and if it is gone."""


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
        if label.agent:
            counts["agent", label.agent, label.question, str(label.value)] += 1
        if label.tool:
            counts["tool", label.tool, label.question, str(label.value)] += 1
    return [LabelCount(*key, count) for key, count in sorted(counts.items())]


def turn_ids(item: Item) -> list[str]:
    return [turn_key(turn, position) for position, turn in enumerate(item.conversation)]


def scale_point(value: Any) -> Any:
    """A point of a scale as a number. Potato stores one on the whole run as text, and so does Label Studio."""
    return int(value) if isinstance(value, str) and value.isdecimal() else value


class Subjects:
    """Looks up what a label on an item is about."""

    def __init__(self, item: Item) -> None:
        self._item = item
        self._runs = {run.id: run for run in item.run_tree}
        self._positions = {turn_id: position for position, turn_id in enumerate(turn_ids(item))}
        self.of_item = Subject(trace_id=item.trace_id or _trace_id(item.id) or item.id, task=item.task_description)

    def get(self, turn_id: str | None) -> Subject | None:
        """The turn with this id, or the whole run for None. Returns None if the item has no such turn."""
        item = self._item
        if turn_id is None:
            root = next((run for run in item.run_tree if run.parent_id is None), None)
            # On its OTLP route Potato puts the model's name in `agent_name`, and no turn has an agent.
            agent = item.agent_name if any(turn.agent_id for turn in item.conversation) else None
            return _with_run(replace(self.of_item, agent=agent), root)
        if (position := self._positions.get(turn_id)) is None:
            return None
        turn = item.conversation[position]
        run = self._runs.get(turn.run_id or "")
        tool = turn.tool or (run.name if run and run.run_type in ("tool", "retriever") else None)
        subject = replace(self.of_item, span_id=_span_id(turn_id), agent=turn.agent_id, tool=tool, turn=position)
        return _with_run(replace(subject, step_type=turn.step_type, text=turn.text, replayed=turn.context), run)

    def present_id(self, label: Label) -> str | None:
        """The id of a label's turn today. A turn whose spans are read anew may get another, but keeps its text."""
        if label.turn_id is None or label.turn_id in self._positions:
            return label.turn_id
        turns = zip(turn_ids(self._item), self._item.conversation, strict=True)
        same = [turn_id for turn_id, turn in turns if turn.text == label.text]
        return same[0] if len(same) == 1 else label.turn_id


def join_to_items(labels: Iterable[Label], items: Mapping[str, Item]) -> list[Label]:
    """Fill in each label's trace, span, run, agent and tool. `items` is keyed by the ids that the labels name.

    A label whose turn or item is gone keeps what its store knows.
    """
    subjects = {item_id: Subjects(item) for item_id, item in items.items()}

    def join(label: Label) -> Label:
        found = subjects.get(label.item_id)
        if found and (subject := found.get(turn_id := found.present_id(label))):
            return replace(label, turn_id=turn_id, **asdict(subject))
        return replace(
            label,
            missing="turn" if found else "item",
            span_id=label.span_id or _span_id(label.turn_id or ""),
            trace_id=label.trace_id or (found.of_item.trace_id if found else _trace_id(label.item_id)),
            task=found.of_item.task if found else label.task,
            turn=None if found else label.turn,
        )

    return list(map(join, labels))


def _with_run(subject: Subject, run: RunNode | None) -> Subject:
    if run is None:
        return subject
    # Potato's OTLP route uses a span's id as the id of its run. A tool call with no span of its own gets the id of the
    # model span that requested it, which is the start of its turn id.
    span_id, trace_id = run.span_id or _span_id(run.id) or subject.span_id, run.trace_id or subject.trace_id
    return replace(subject, run_id=run.id, run_type=run.run_type, span_id=span_id, trace_id=trace_id)


def _span_id(text: str) -> str | None:
    return found[0] if (found := _LEADING_SPAN_ID.match(text)) else None


def _trace_id(item_id: str) -> str | None:
    return found[1] if (found := _TRACE_ID_IN_ITEM_ID.match(item_id)) else None
