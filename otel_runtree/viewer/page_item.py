"""An item as the page wants it: figures written out, the tree in drawing order, and references as indexes."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Literal

import msgspec
from msgspec import Struct

from otel_runtree.display import figures
from otel_runtree.display.outline import OutlineRow, outline
from otel_runtree.item import Item, ItemWarning, Turn, Usage

# The list shows one clipped line of the task, so sending more would only slow its loading.
_LISTED_TASK_CHARS = 240


class Summary(Struct, gc=False):
    """What the list of runs shows of an item."""

    id: str
    task: str
    outcome: Literal["success", "recovered", "error", "unknown"]
    complete: bool
    agent: str | None
    started_at: str | None
    time: str
    tokens: str
    cost: str
    order: dict[str, float]
    """What each choice of the sort menu compares, largest first."""


class _Node(Struct, gc=False, omit_defaults=True):
    id: str
    name: str
    kind: str
    status: str | None
    depth: int
    steps: str
    time: str
    cost: str
    bar: tuple[float, float] | None
    """Where the run starts and how long it lasts, as shares of the whole."""
    facts: dict[str, str]


class _Turn(Struct, gc=False, omit_defaults=True):
    who: str
    step: str
    text: str
    node: int | None = None
    addressee: str | None = None
    context: bool = False


class _Detail(Struct):
    summary: Summary
    task: str
    facts: dict[str, str]
    warnings: list[ItemWarning]
    nodes: list[_Node]
    turns: list[_Turn]


class PageItem(Struct, gc=False):
    summary: Summary
    detail: msgspec.Raw
    search_text: str
    """All that a search looks through, in lower case."""


def page_item_of(item: Item) -> PageItem:
    rows = outline(item)
    bars = _bars(rows)
    row_of = {row.run.id: index for index, row in enumerate(rows)}
    turns = [_turn(turn, row_of.get(turn.run_id or "")) for turn in item.conversation]
    nodes = [_node(row, bars.get(index)) for index, row in enumerate(rows)]
    summary, facts = _summary(item), _facts(item)
    detail = _Detail(summary, item.task_description, facts, item.warnings, nodes, turns)
    texts = [item.task_description, *facts.values(), *(node.name for node in nodes), *(turn.text for turn in turns)]
    return PageItem(summary, msgspec.Raw(msgspec.json.encode(detail)), "\n".join(dict.fromkeys(texts)).lower())


def _turn(turn: Turn, node: int | None) -> _Turn:
    return _Turn(turn.agent_id or turn.speaker, turn.step_type, turn.text, node, turn.addressee, turn.context)


def _summary(item: Item) -> Summary:
    usage = item.usage or Usage()
    status = item.status or (item.run_tree[0].status if item.run_tree else None)
    recovered = status == "success" and any(run.status == "error" for run in item.run_tree)
    return Summary(
        id=item.id,
        task=" ".join(item.task_description[:_LISTED_TASK_CHARS].split()),
        outcome="recovered" if recovered else status or "unknown",
        complete=item.complete,
        agent=item.agent_name,
        started_at=item.started_at,
        time=figures.duration(item.duration_ms),
        tokens=figures.tokens(usage),
        cost=figures.dollars(usage),
        order={
            "start": _milliseconds(item.started_at) or 0,
            "time": item.duration_ms or 0,
            "tokens": (usage.input_tokens or 0) + (usage.output_tokens or 0),
            "cost": usage.cost_usd or 0,
        },
    )


def _facts(item: Item) -> dict[str, str]:
    facts = {
        "Id": item.id,
        "Revision": item.revision > 1 and item.revision,
        "Service": item.service,
        "Session": item.session_id,
        "User": item.user_id,
        "Environment": item.environment,
        "Version": item.version,
        "Tags": ", ".join(item.tags),
        "Masked": ", ".join(f"{count:,} {kind}" for kind, count in item.redactions.items()),
    }
    table = {row.property: row.value for row in item.metadata_table}
    return _known(facts | table) | {key: str(value) for key, value in item.attributes.items()}


def _node(row: OutlineRow, bar: tuple[float, float] | None) -> _Node:
    run = row.run
    usage = run.usage or Usage()
    facts = {
        "Model": run.model,
        "Tokens": figures.tokens(usage),
        "Cache reads": usage.cache_read_tokens and f"{usage.cache_read_tokens:,}",
        "Cache writes": usage.cache_write_tokens and f"{usage.cache_write_tokens:,}",
        "Reasoning": usage.reasoning_tokens and f"{usage.reasoning_tokens:,}",
        "Unpriced calls": usage.unpriced_calls,
        "Run id": run.id,
        "Span id": run.span_id,
        "Error": run.error,
    }
    return _Node(
        id=run.id,
        name=run.name,
        kind=row.kind,
        status=run.status,
        depth=row.depth,
        steps=figures.steps(run.turn_range),
        time=figures.duration(run.duration_ms),
        cost=figures.dollars(usage),
        bar=bar,
        facts=_known(facts),
    )


def _known(facts: Mapping[str, object]) -> dict[str, str]:
    return {name: str(value) for name, value in facts.items() if value}


def _bars(rows: list[OutlineRow]) -> dict[int, tuple[float, float]]:
    """The timeline bar of each run that has a start time, by row. Four digits are finer than a pixel."""
    starts = [_milliseconds(row.run.started_at) for row in rows]
    lengths = [row.run.duration_ms or 0 for row in rows]
    timed = {at: start for at, start in enumerate(starts) if start is not None}
    first = min(timed.values(), default=0)
    whole = max((start + lengths[at] - first for at, start in timed.items()), default=0) or 1
    return {at: (round((start - first) / whole, 4), round(lengths[at] / whole, 4)) for at, start in timed.items()}


def _milliseconds(time: str | None) -> float | None:
    try:
        moment = datetime.fromisoformat(time or "")
    except ValueError:
        return None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() * 1000
