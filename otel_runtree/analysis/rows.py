"""What the index keeps of an item, as the rows of its tables."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import UTC, datetime
from operator import attrgetter
from typing import Any, NamedTuple, TypeAlias

import msgspec

from otel_runtree.analysis import words
from otel_runtree.labels.rows import Label
from otel_runtree.model.item import Item
from otel_runtree.model.item_parts import RunNode, Usage
from otel_runtree.pipeline.signals import signals_of
from otel_runtree.pipeline.signals.scores import is_bad
from otel_runtree.pipeline.signals.signal import Signal

Row: TypeAlias = tuple[Any, ...]

RANK_PROPERTY, REASON_PROPERTY = "Selection rank", "Selected because"
"""The rows of `metadata_table` in which `select` says why it chose an item."""

# A list shows one clipped line of the task, and the search index has all of it.
_TASK_CHARS = 240
# SQLite's integers end at 2**63, and it refuses a sum that passes that. No real count comes near this.
_MAX_TOKENS = 2**40
# A rank is text in the item, where anyone may have written a number too large for SQLite.
_MAX_RANK_DIGITS = 9
_NO_USAGE = Usage()
_KINDS = {"llm": "model", "tool": "tool", "retriever": "tool"}
_ITEM_TEXTS = attrgetter(
    "id", "trace_id", "task_description", "agent_name", "service", "session_id", "user_id", "environment", "version"
)
_RUN_TEXTS = attrgetter("id", "name", "span_id", "trace_id", "model", "error")
_encode = msgspec.json.Encoder().encode


class Place(NamedTuple):
    """Where a copy of an item is. A converted one has no path."""

    path: bytes | None
    offset: int
    size: int
    written: int


class FileRow(NamedTuple):
    path: bytes
    version: int | None
    """A hash of the file's version, or None while it is only partly read."""
    scored_ns: int = 0
    """When its items last got a late score."""
    read_to: int | None = 0
    """Where its last whole line ends, or None for a file that needs converting."""
    checksum: int = 0
    """Of the bytes before `read_to`."""
    problem: str | None = None


class _Part(msgspec.Struct, gc=False):
    """What one tool, agent or model did in one item."""

    calls: int = 0
    failures: int = 0
    cost: float | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    unpriced_calls: int = 0
    durations: list[float] = []

    def add_usage(self, usage: Usage, sign: int) -> None:
        if usage.cost_usd is not None:
            self.cost = (self.cost or 0) + sign * usage.cost_usd
        if usage.unpriced_calls:
            self.unpriced_calls += sign * (_count(usage.unpriced_calls) or 0)
        elif usage.cost_usd is None:
            self.unpriced_calls += sign
        if (tokens := _count(usage.input_tokens)) is not None:
            self.input_tokens = (self.input_tokens or 0) + sign * tokens
        if (tokens := _count(usage.output_tokens)) is not None:
            self.output_tokens = (self.output_tokens or 0) + sign * tokens


class Rows:
    """The rows of several items, by table."""

    def __init__(self) -> None:
        self.copies: list[Row] = []
        self.parts: list[Row] = []
        self.signals: list[Row] = []
        self.scores: list[Row] = []
        self.links: list[Row] = []
        self.converted: list[Row] = []
        self.files: list[FileRow] = []
        self._texts: list[tuple[int, set[str]]] = []
        self._blocks: list[words.Block] = []

    def word_blocks(self) -> list[words.Block]:
        self._blocks += words.blocks_of(self._texts)
        self._texts = []
        return self._blocks

    def add(self, number: int, item: Item, place: Place) -> None:
        parts = _parts(item)
        self.copies.append((number, 0, *place, *_columns(item, parts)))
        for kind, named in parts.items():
            for name, part in named.items():
                *figures, durations = msgspec.structs.astuple(part)
                self.parts.append((kind, name, number, *figures, _json(durations)[1:-1] or None))
        self.signals += [signal_row(number, signal) for signal in signals_of(item)]
        if item.scores:
            self.scores += _score_rows(number, item)
        if item.links:
            span_ids: dict[str | None, str | None] = {run.id: run.span_id for run in item.run_tree}
            self.links += [(number, span_ids.get(link.run_id), link.trace_id, link.span_id) for link in item.links]
        if place.path is None:
            self.converted.append((number, item.to_json()))
        self._texts.append((number, searched_texts(item)))


def signal_row(number: int, signal: Signal) -> Row:
    return number, signal.name, signal.message, _json(signal.turns), signal.agent, signal.tool


def label_row(label: Label) -> Row:
    about = label.level == "run", label.agent, label.tool
    return label.item_id, label.question, storable(label.value), label.annotator, label.store, *about


def storable(value: object) -> object:
    """A JSON value as SQLite can hold it. A list, an object or a huge integer becomes its text."""
    is_plain = isinstance(value, str | float | None) or (isinstance(value, int) and abs(value) < 2**63)
    return value if is_plain else _json(value)


def utc_time(moment: datetime) -> str:
    """The form of the `started_at` column, in which later times compare greater as text."""
    return moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(UTC).isoformat("T", "milliseconds")[:-6] + "Z"


def _columns(item: Item, parts: dict[str, dict[str, _Part]]) -> Row:
    usage, runs = item.usage or _NO_USAGE, item.run_tree
    table = {row.property: row.value for row in item.metadata_table}
    rank = table.get(RANK_PROPERTY, "").partition(" ")[0]
    tool_calls, model_calls = (sum([part.calls for part in parts[kind].values()]) for kind in ("tool", "model"))
    try:
        started_at = utc_time(datetime.fromisoformat(item.started_at or ""))
    except (ValueError, OverflowError):
        started_at = None
    return (
        item.id,
        item.revision,
        item.trace_id or item.id,
        item.complete,
        item.status or (runs[0].status if runs else None),
        [run.status for run in runs].count("error"),
        " ".join(item.task_description[:_TASK_CHARS].split()),
        item.agent_name,
        item.service,
        item.version,
        item.environment,
        item.session_id,
        item.user_id,
        started_at,
        item.duration_ms and item.duration_ms / 1000,
        usage.cost_usd,
        _count(usage.unpriced_calls) or (model_calls if usage.cost_usd is None else 0),
        _count(usage.input_tokens),
        _count(usage.output_tokens),
        [turn.context for turn in item.conversation].count(False),
        tool_calls,
        model_calls,
        int(rank) if rank.isdecimal() and len(rank) <= _MAX_RANK_DIGITS else None,
        table.get(REASON_PROPERTY),
        _json(list(parts["tool"])),
        _json(list(parts["agent"])),
        _json(list(parts["model"])),
        _json(item.tags),
        _json(list({warning.code: None for warning in item.warnings})),
        _json(item.attributes),
    )


def _json(value: object) -> str:
    return _encode(value).decode()


def _count(tokens: int | None) -> int | None:
    return tokens if tokens is None or 0 <= tokens < _MAX_TOKENS else None


def _kind_and_name(run: RunNode, agent_ids: set[str]) -> tuple[str | None, str]:
    """Items from before `kind` was a key show an agent only by its name."""
    if kind := _KINDS.get(run.run_type):
        return kind, run.model or run.name
    return "agent" if run.kind or run.name in agent_ids else None, run.name


def _parts(item: Item) -> dict[str, dict[str, _Part]]:
    """The item's tools, agents and models, by kind and name.

    A run's usage covers its descendants. An agent's own leaves out that of the agents beneath it, and likewise for a
    tool or a model, so that the figures of one kind add up to no more than the item's.
    """
    parts: dict[str, dict[str, _Part]] = {"tool": {}, "agent": {}, "model": {}}
    agent_ids = {agent.id for agent in item.agents}
    # By run id, the part of each kind that is nearest at or above the run.
    enclosing: dict[str | None, dict[str, _Part]] = {}
    parent_ids = {run.parent_id for run in item.run_tree}
    for run in item.run_tree:
        above = enclosing.get(run.parent_id, {})
        kind, name = _kind_and_name(run, agent_ids)
        if kind is None:
            enclosing[run.id] = above
            continue
        part = parts[kind].get(name) or parts[kind].setdefault(name, _Part())
        if run.id in parent_ids:
            enclosing[run.id] = {**above, kind: part}
        part.calls += 1
        part.failures += run.status == "error"
        if run.duration_ms is not None:
            part.durations.append(run.duration_ms)
        if run.usage:
            part.add_usage(run.usage, 1)
            if kind in above:
                above[kind].add_usage(run.usage, -1)
    return parts


def _score_rows(number: int, item: Item) -> Iterator[Row]:
    """A score counts for the run that it is about, and for the agent that this run is in."""
    agent_ids = {agent.id for agent in item.agents}
    about: dict[str | None, dict[str | None, str | None]] = {None: {"agent": item.agent_name}}
    for run in item.run_tree:
        kind, name = _kind_and_name(run, agent_ids)
        about[run.id] = {"agent": about.get(run.parent_id, about[None])["agent"], kind: name}
    for score in item.scores:
        names = about.get(score.run_id, about[None])
        yield number, score.name, score.value, score.label, is_bad(score), *map(names.get, ("agent", "tool", "model"))


def searched_texts(item: Item) -> set[str]:
    """All that a search looks through."""
    texts = {turn.text for turn in item.conversation}
    texts.update(_ITEM_TEXTS(item), item.tags, [row.value for row in item.metadata_table])
    texts.update(*map(_RUN_TEXTS, item.run_tree), map(str, item.attributes.values()))
    for warning in item.warnings:
        texts.update((warning.code, warning.message))
    for score in item.scores:
        texts.update((score.name, score.label or "", score.comment or ""))
    texts.discard(None)
    return texts
