"""Potato's stored answers, joined back to the runs and turns that they are about."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from otel_runtree.item import Item, RunNode, Turn
from otel_runtree.jsontext import loads
from otel_runtree.potato.annotators import Annotator, Field
from otel_runtree.potato.ingested import ingested_items
from otel_runtree.potato.items import ItemFolder
from otel_runtree.span import Unreadable

_LEADING_SPAN_ID = re.compile(r"[0-9a-f]{16}\b")
_TRACE_ID_IN_ITEM_ID = re.compile(r"(?:webhook_)?([0-9a-f]{32})\b")
# Potato's names for the field of a turn-level scheme and that of a text box.
_TURNS, _TEXT = "_data", "text_box"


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


class Tally(Struct):
    """One row of the summary."""

    by: Literal["agent", "tool"]
    name: str
    scheme: str
    value: str
    count: int


class _TurnAnswer(Struct):
    value: Any = None
    values: list[Any] = []
    agent_id: str | None = None
    step_type: str | None = None


class _TurnAnswers(Struct):
    turns: dict[str, _TurnAnswer]


def read_labels(
    folder: Path, project: Path, annotators: Sequence[Annotator], on_error: Callable[[object], None]
) -> list[Label]:
    stored = [label for annotator in annotators for label in _stored_labels(annotator, on_error)]
    wanted = {label.item_id for label in stored}
    items = {potato_id: item for potato_id, item in ingested_items(project, on_error) if potato_id in wanted}
    # An ingested item is what the annotator saw, even where the folder has one of the same id.
    if wanted := wanted - items.keys():
        items |= _folder_items(folder, wanted, on_error)
    places = {item_id: _Places(item) for item_id, item in items.items()}
    return [places[label.item_id].join(label) if label.item_id in places else _without_item(label) for label in stored]


def summarise(labels: Iterable[Label]) -> list[Tally]:
    counts: Counter[tuple[Literal["agent", "tool"], str, str, str]] = Counter()
    for label in labels:
        scheme = f"{label.scheme}.{label.option}" if label.option else label.scheme
        if label.agent:
            counts["agent", label.agent, scheme, str(label.value)] += 1
        if label.tool:
            counts["tool", label.tool, scheme, str(label.value)] += 1
    return [Tally(*key, count) for key, count in sorted(counts.items())]


def _folder_items(folder: Path, wanted: set[str], on_error: Callable[[object], None]) -> dict[str, Item]:
    """A project's folder holds other files too, so one that cannot be read matters only when an item is lacking."""
    items: dict[str, Item] = {}
    problems: list[object] = []
    for item in ItemFolder(folder, problems.append).changed_items():
        if item.id in wanted and item.revision >= items.get(item.id, item).revision:
            items[item.id] = item
    if wanted - items.keys():
        for problem in problems:
            on_error(problem)
    return items


def _stored_labels(annotator: Annotator, on_error: Callable[[Unreadable], None]) -> Iterator[Label]:
    for item_id, answers in annotator.answers.items():
        for field, value in answers:
            if value not in (None, ""):
                label = Label(annotator=annotator.name, scheme=field.schema, item_id=item_id)
                try:
                    yield from _labels_of_answer(label, field, value)
                except ValueError as error:
                    on_error(Unreadable(f"{annotator.path}, item {item_id}, scheme {field.schema}", str(error)))


def _labels_of_answer(label: Label, field: Field, value: Any) -> Iterator[Label]:
    content = loads(value) if field.name == _TURNS and isinstance(value, str) and value.startswith("{") else value
    if not (isinstance(content, Mapping) and "turns" in content):
        yield replace(label, value=value, option=None if field.name in (_TURNS, _TEXT, value) else field.name)
        return
    for turn_id, answer in msgspec.convert(content, _TurnAnswers).turns.items():
        span_id = _span_id(turn_id)
        about = {
            "turn_id": turn_id,
            "span_id": span_id,
            "agent": answer.agent_id or None,
            "step_type": answer.step_type,
        }
        for choice in answer.values or [answer.value]:
            if choice not in (None, ""):
                yield replace(label, level="turn", value=choice, **about)


class _Places:
    def __init__(self, item: Item) -> None:
        self._item = item
        self._runs = {run.id: run for run in item.run_tree}
        self._turns = {_turn_id(turn, position): turn for position, turn in enumerate(item.conversation)}

    def join(self, label: Label) -> Label:
        item = self._item
        label = replace(label, trace_id=item.trace_id or _trace_id(item.id) or item.id, task=item.task_description)
        if label.turn_id is None:
            root = next((run for run in item.run_tree if run.parent_id is None), None)
            # On its OTLP route Potato puts the model's name in `agent_name`, and no turn has an agent.
            agent = item.agent_name if any(turn.agent_id for turn in item.conversation) else None
            return _on_run(replace(label, agent=agent), root)
        if not (turn := self._turns.get(label.turn_id)):
            return replace(label, missing="turn")
        run = self._runs.get(turn.run_id or "")
        tool = turn.tool or (run.name if run and run.run_type in ("tool", "retriever") else None)
        return _on_run(replace(label, agent=turn.agent_id, tool=tool, step_type=turn.step_type, text=turn.text), run)


def _on_run(label: Label, run: RunNode | None) -> Label:
    if run is None:
        return label
    # A run that the OTLP route made has its span's id as its own. A call with no span keeps that of the model's.
    span_id = run.span_id or _span_id(run.id) or label.span_id
    return replace(
        label, run_id=run.id, run_type=run.run_type, span_id=span_id, trace_id=run.trace_id or label.trace_id
    )


def _without_item(label: Label) -> Label:
    return replace(label, missing="item", trace_id=_trace_id(label.item_id))


def _turn_id(turn: Turn, position: int) -> str:
    """The key under which Potato stores a turn's labels."""
    return turn.turn_id or str((turn.extra or {}).get("step_id") or f"t{position}")


def _span_id(text: str) -> str | None:
    return found[0] if (found := _LEADING_SPAN_ID.match(text)) else None


def _trace_id(item_id: str) -> str | None:
    return found[1] if (found := _TRACE_ID_IN_ITEM_ID.match(item_id)) else None
