"""An item in the form that the page draws: figures as text, the tree in drawing order, and references as indexes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, Literal

import msgspec
from msgspec import Struct

from otel_runtree.analysis.display import figures
from otel_runtree.analysis.display.outline import OutlineRow, outline
from otel_runtree.analysis.rows import RANK_PROPERTY, REASON_PROPERTY
from otel_runtree.model.dialogue import ORIGIN_NAMES, sent_role
from otel_runtree.model.item import Item
from otel_runtree.model.item_parts import ItemWarning, Score, Turn, Usage
from otel_runtree.model.questions import turn_key
from otel_runtree.pipeline.signals.signal import Signal
from otel_runtree.tree.wording import call_text
from otel_runtree.viewer.markdown import Tree, markdown_tree
from otel_runtree.viewer.shown_labels import ShownLabel

# A run of thousands of long turns must still open at once. Turns past this much text are shown as they are.
_MAX_MARKDOWN_CHARS = 500_000


class Summary(Struct):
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
    unpriced: bool
    signals: list[str]
    labelled: bool = False


class PageLink(Struct, omit_defaults=True):
    trace_id: str
    span_id: str | None
    """The span to select in the other item."""
    run_id: str | None
    """The run at this item's end of the link."""
    item: str | None = None
    """None if the other trace is not among the runs."""
    task: str | None = None
    incoming: bool = False


class _Definition(Struct, frozen=True):
    name: str
    description: str | None
    parameters: str | None
    """JSON, as a text, because the browser would round a long number."""


class _Node(Struct, omit_defaults=True):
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
    span_id: str | None = None
    aside: bool = False
    parameters: str | None = None
    definitions: list[int] = []
    """A tool's own definition, or those of the tools that an agent was offered."""


class _Turn(Struct, omit_defaults=True):
    id: str
    who: str
    step: str
    text: str
    node: int | None = None
    addressee: str | None = None
    context: bool = False
    aside: bool = False
    origin: str | None = None
    """What the application wrote it as, in the words that the page shows."""
    sent_as: str | None = None
    quotes: list[tuple[int, int]] = []
    """For each quote in the text, the first and the last turn that it stands for."""
    tool: str | None = None
    call_id: str | None = None
    arguments: str | None = None
    definition: int | None = None
    markdown: Tree | None = None
    signals: list[int] = []


class _Signal(Struct):
    name: str
    message: str
    turns: list[int]


class _Score(Struct):
    name: str
    value: str
    comment: str | None
    source: str | None
    run_id: str | None


class Detail(Struct, omit_defaults=True):
    summary: Summary
    task: str
    facts: dict[str, str]
    warnings: list[ItemWarning]
    nodes: list[_Node]
    turns: list[_Turn]
    definitions: list[_Definition]
    signals: list[_Signal]
    scores: list[_Score]
    links: list[PageLink]
    reason: str | None
    """Why `select` chose the item."""
    rank: str | None
    labels: Any = None
    given_labels: list[ShownLabel] = []
    """Everyone's labels, for a reader who is not labelling."""


class _Definitions:
    """The distinct definitions of an item's tools. Two agents may each have a different tool of one name."""

    def __init__(self, item: Item) -> None:
        self.positions: dict[_Definition, int] = {}
        self.by_agent: dict[str | None, dict[str | None, int]] = {}
        for agent in item.agents:
            for tool in agent.tool_definitions or ():
                definition = _Definition(tool.name, tool.description, _json(tool.parameters))
                position = self.positions.setdefault(definition, len(self.positions))
                self.by_agent.setdefault(agent.id, {})[tool.name] = position

    def of_call(self, turn: Turn) -> int | None:
        return self.by_agent.get(turn.agent_id, {}).get(turn.tool) if turn.step_type == "action" else None


def detail_of(item: Item, summary: Summary, signals: Sequence[Signal], links: list[PageLink]) -> Detail:
    rows, definitions = outline(item), _Definitions(item)
    bars = _bars(rows)
    nodes = [_node(row, bars.get(index)) for index, row in enumerate(rows)]
    turns = _turns(item, {row.run.id: index for index, row in enumerate(rows)}, definitions)
    for node in nodes:
        if node.kind == "agent":
            node.definitions = list(definitions.by_agent.get(node.name, {}).values())
    for turn in turns:
        if turn.definition is not None and turn.node is not None and nodes[turn.node].kind == "tool":
            nodes[turn.node].definitions = [turn.definition]
    page_signals = [
        _Signal(signal.name, signal.message, [index for index in signal.turns if index < len(turns)])
        for signal in signals
    ]
    for position, signal in enumerate(page_signals):
        for index in signal.turns:
            turns[index].signals.append(position)
    table = {row.property: row.value for row in item.metadata_table}
    reason, rank = table.pop(REASON_PROPERTY, None), table.pop(RANK_PROPERTY, None)
    return Detail(
        summary=summary,
        task=item.task_description,
        facts=_facts(item, table),
        warnings=item.warnings,
        nodes=nodes,
        turns=turns,
        definitions=list(definitions.positions),
        signals=page_signals,
        scores=[_score(score) for score in item.scores],
        links=links,
        reason=reason,
        rank=rank,
    )


def _turns(item: Item, row_of: Mapping[str, int], definitions: _Definitions) -> list[_Turn]:
    turns, chars_left = [], _MAX_MARKDOWN_CHARS
    positions = {turn.turn_id: position for position, turn in enumerate(item.conversation)}
    for position, turn in enumerate(item.conversation):
        is_prose = turn.step_type not in ("action", "error") and chars_left > 0
        markdown = markdown_tree(turn.text, is_result=turn.step_type == "observation") if is_prose else None
        chars_left -= len(turn.text) if markdown else 0
        quoted = [[positions[turn_id] for turn_id in quote if turn_id in positions] for quote in turn.quotes or ()]
        turns.append(
            _Turn(
                id=turn_key(turn, position),
                who=turn.agent_id or turn.speaker,
                step=turn.step_type,
                text=turn.text,
                node=row_of.get(turn.run_id or ""),
                addressee=turn.addressee,
                context=turn.context,
                aside=turn.aside,
                origin=ORIGIN_NAMES.get(turn.origin),
                sent_as=sent_role(turn),
                quotes=[(min(quote), max(quote)) for quote in quoted if quote],
                tool=turn.tool,
                call_id=turn.call_id,
                arguments=_arguments(turn),
                definition=definitions.of_call(turn),
                markdown=markdown,
            )
        )
    return turns


def _arguments(turn: Turn) -> str | None:
    """The page lays out a long call's arguments in place of its text, so they must say all that the text says."""
    return _json(turn.arguments) if turn.tool and call_text(turn.tool, turn.arguments) == turn.text else None


def _score(score: Score) -> _Score:
    value = "" if score.value is None else str(score.value).removesuffix(".0")
    shown = f"{score.label} ({value})" if score.label and value else score.label or value
    return _Score(score.name, shown, score.comment, score.source, score.run_id)


def _json(value: object) -> str | None:
    return None if value is None else msgspec.json.encode(value).decode()


def _facts(item: Item, table: Mapping[str, str]) -> dict[str, str]:
    own = {
        "Id": item.id,
        "Revision": item.revision > 1 and item.revision,
        "Service": item.service,
        "Session": item.session_id,
        "User": item.user_id,
        "Environment": item.environment,
        "Version": item.version,
        "Case": item.case_id,
        "Tags": ", ".join(item.tags),
        "Masked": ", ".join(f"{count:,} {kind}" for kind, count in item.redactions.items()),
    }
    # The table has a shortened copy of some attributes, which the whole one replaces.
    facts = _non_empty({**own, **table})
    for key, value in item.attributes.items():
        facts[f"{key} (attribute)" if key in own else key] = value if isinstance(value, str) else _json(value) or "null"
    return facts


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
        "First token": figures.duration(run.first_token_ms),
        "Finish reason": run.finish_reason,
        "Service": run.service,
        "Run id": run.id,
        "Span id": run.span_id,
        "Trace id": run.trace_id,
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
        facts=_non_empty(facts),
        span_id=run.span_id,
        aside=run.aside,
        parameters=_json(run.parameters),
    )


def _non_empty(facts: Mapping[str, object]) -> dict[str, str]:
    return {name: str(value) for name, value in facts.items() if value}


def _bars(rows: list[OutlineRow]) -> dict[int, tuple[float, float]]:
    """The timeline bar of each run that has a start time, by row. Four digits are finer than a pixel."""
    starts = [milliseconds(row.run.started_at) for row in rows]
    lengths = [row.run.duration_ms or 0 for row in rows]
    timed = {index: start for index, start in enumerate(starts) if start is not None}
    first = min(timed.values(), default=0)
    total_ms = max((start + lengths[index] - first for index, start in timed.items()), default=0) or 1
    return {
        index: (round((start - first) / total_ms, 4), round(lengths[index] / total_ms, 4))
        for index, start in timed.items()
    }


def milliseconds(time: str | None) -> float | None:
    try:
        moment = datetime.fromisoformat(time or "")
    except ValueError:
        return None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() * 1000
