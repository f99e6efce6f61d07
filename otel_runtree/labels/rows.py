"""Labels as rows, joined to the runs and turns that they are about, and counted.

A label store gives each label's annotator, scheme, value, item id and turn id. `join_to_items` fills in the rest.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from otel_runtree.item import Item, RunNode, Turn

_LEADING_SPAN_ID = re.compile(r"[0-9a-f]{16}\b")
# Potato's webhook puts a prefix before the id of an item.
_TRACE_ID_IN_ITEM_ID = re.compile(r"(?:webhook_)?([0-9a-f]{32})\b")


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
        scheme = f"{label.scheme}.{label.option}" if label.option else label.scheme
        if label.agent:
            counts["agent", label.agent, scheme, str(label.value)] += 1
        if label.tool:
            counts["tool", label.tool, scheme, str(label.value)] += 1
    return [LabelCount(*key, count) for key, count in sorted(counts.items())]


def join_to_items(labels: Iterable[Label], items: Mapping[str, Item]) -> list[Label]:
    """Fill in each label's trace, span, run, agent and tool. `items` is keyed by the ids that the labels name."""
    runs = {(key, run.id): run for key, item in items.items() for run in item.run_tree}
    turns = {(key, _turn_id(turn, at)): turn for key in items for at, turn in enumerate(items[key].conversation)}

    def join(label: Label) -> Label:
        label = replace(label, span_id=_span_id(label.turn_id or ""))
        if (item := items.get(label.item_id)) is None:
            return replace(label, missing="item", trace_id=_trace_id(label.item_id))
        label = replace(label, trace_id=item.trace_id or _trace_id(item.id) or item.id, task=item.task_description)
        if label.turn_id is None:
            root = next((run for run in item.run_tree if run.parent_id is None), None)
            # On its OTLP route Potato puts the model's name in `agent_name`, and no turn has an agent.
            agent = item.agent_name if any(turn.agent_id for turn in item.conversation) else None
            return _on_run(replace(label, agent=agent), root)
        if not (turn := turns.get((label.item_id, label.turn_id))):
            return replace(label, missing="turn")
        run = runs.get((label.item_id, turn.run_id or ""))
        tool = turn.tool or (run.name if run and run.run_type in ("tool", "retriever") else None)
        return _on_run(replace(label, agent=turn.agent_id, tool=tool, step_type=turn.step_type, text=turn.text), run)

    return list(map(join, labels))


def _on_run(label: Label, run: RunNode | None) -> Label:
    if run is None:
        return label
    # A run made by Potato's OTLP route has its span's id as its own. A tool call with no span keeps the id of the
    # model span that requested it, with which its turn id begins.
    span_id, trace_id = run.span_id or _span_id(run.id) or label.span_id, run.trace_id or label.trace_id
    return replace(label, run_id=run.id, run_type=run.run_type, span_id=span_id, trace_id=trace_id)


def _turn_id(turn: Turn, position: int) -> str:
    """The key under which a turn's labels are stored. The fallbacks are Potato's, for turns that we did not write."""
    return turn.turn_id or str((turn.extra or {}).get("step_id") or f"t{position}")


def _span_id(text: str) -> str | None:
    return found[0] if (found := _LEADING_SPAN_ID.match(text)) else None


def _trace_id(item_id: str) -> str | None:
    return found[1] if (found := _TRACE_ID_IN_ITEM_ID.match(item_id)) else None
