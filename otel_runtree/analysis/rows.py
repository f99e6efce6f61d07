"""What the index keeps of an item, as the rows of its tables."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any, NamedTuple, TypeAlias

import msgspec

from otel_runtree.analysis import usage_duplicates, words
from otel_runtree.analysis.steps import pack_steps
from otel_runtree.model.erasure import users_by_trace
from otel_runtree.model.item import Item
from otel_runtree.model.item_parts import RunNode, Usage
from otel_runtree.pipeline.signals import signals_of
from otel_runtree.pipeline.signals.outcome import BAD_SCORE_MESSAGE
from otel_runtree.pipeline.signals.scores import is_bad
from otel_runtree.pipeline.signals.signal import Signal

Row: TypeAlias = tuple[Any, ...]

RANK_PROPERTY, REASON_PROPERTY = "Selection rank", "Selected because"
"""The rows of `metadata_table` in which `select` says why it chose an item."""

# The list of runs shows only one line of the task. The search index still has all of it.
_TASK_CHARS = 240
# SQLite's integers end at 2**63, and it refuses a sum that passes that. No real count comes near this.
_MAX_TOKENS = 2**40
# A rank is text in the item, where anyone may have written a number too large for SQLite.
_MAX_RANK_DIGITS = 9
_NO_USAGE = Usage()
_KINDS = {"llm": "model", "tool": "tool", "retriever": "tool"}


class ItemLocation(NamedTuple):
    """Where a copy of an item is. One that was converted or joined has no path."""

    path: bytes | None
    offset: int
    size: int
    written: int
    """When it last changed, in nanoseconds. Of two copies with the same revision, the later one counts."""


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


class _CallTotals(msgspec.Struct):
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
            self.unpriced_calls += sign * (_plausible_count(usage.unpriced_calls) or 0)
        elif usage.cost_usd is None:
            self.unpriced_calls += sign
        if (tokens := _plausible_count(usage.input_tokens)) is not None:
            self.input_tokens = (self.input_tokens or 0) + sign * tokens
        if (tokens := _plausible_count(usage.output_tokens)) is not None:
            self.output_tokens = (self.output_tokens or 0) + sign * tokens


class Rows:
    """The rows of several items, by table."""

    def __init__(self) -> None:
        self.copies: list[Row] = []
        self.call_totals: list[Row] = []
        self.signals: list[Row] = []
        self.scores: list[Row] = []
        self.links: list[Row] = []
        self.parts: list[Row] = []
        self.users: list[Row] = []
        self.draws: list[Row] = []
        self.converted: list[Row] = []
        self.usage_traits: list[Row] = []
        self.usage_tokens: list[Row] = []
        self.steps: list[Row] = []
        self.members: list[Row] = []
        self.joined: list[Row] = []
        self.files: list[FileRow] = []
        self._texts: list[tuple[int, words.Texts]] = []
        self._blocks: list[words.Block] = []

    def word_blocks(self) -> list[words.Block]:
        self._blocks += words.blocks_of(self._texts)
        self._texts = []
        return self._blocks

    def add(self, number: int, item: Item, location: ItemLocation) -> None:
        call_totals = call_totals_of(item)
        self.copies.append((number, 0, *location, *_columns(item, call_totals)))
        for kind, by_name in call_totals.items():
            for name, totals in by_name.items():
                *figures, durations = msgspec.structs.astuple(totals)
                self.call_totals.append((kind, name, number, *figures, _json(durations)[1:-1] or None))
        self.signals += [signal_row(number, signal) for signal in signals_of(item)]
        if item.scores:
            self.scores += _score_rows(number, item)
        if item.links:
            span_ids: dict[str | None, str | None] = {run.id: run.span_id for run in item.run_tree}
            self.links += [(number, span_ids.get(link.run_id), link.trace_id, link.span_id) for link in item.links]
        self.parts += [(number, trace_id) for trace_id in {run.trace_id for run in item.run_tree if run.trace_id}]
        self.users += [(number, *named) for named in users_by_trace(item)]
        if item.selection and item.selection.method == "random":
            # A seed is text here, since it may be too large for SQLite.
            self.draws.append((number, str(item.selection.seed), _plausible_count(item.selection.candidates) or 0))
        if found := usage_duplicates.traits_of(number, item):
            traits, token_rows = found
            self.usage_traits.append((number, traits))
            self.usage_tokens += token_rows
        self.steps.append((number, pack_steps(item)))
        self._texts.append((number, searched_texts(item)))


def signal_row(number: int, signal: Signal) -> Row:
    return number, signal.name, signal.message, _json(signal.turns), signal.agent, signal.tool


def storable(value: object) -> object:
    """A JSON value as SQLite can hold it. A list, an object or a huge integer becomes its text."""
    is_plain = isinstance(value, str | float | None) or (isinstance(value, int) and abs(value) < 2**63)
    return value if is_plain else _json(value)


def start_time(item: Item) -> str | None:
    try:
        return utc_time(datetime.fromisoformat(item.started_at or ""))
    except (ValueError, OverflowError):
        return None


def utc_time(moment: datetime) -> str:
    """The form of the `started_at` column, in which later times compare greater as text."""
    return moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(UTC).isoformat("T", "milliseconds")[:-6] + "Z"


def _columns(item: Item, call_totals: dict[str, dict[str, _CallTotals]]) -> Row:
    """The columns of the table `copies`, from `id` on."""
    usage, runs = item.usage or _NO_USAGE, item.run_tree
    table = {row.property: row.value for row in item.metadata_table}
    rank = table.get(RANK_PROPERTY, "").partition(" ")[0]
    tool_calls, model_calls = (sum(totals.calls for totals in call_totals[kind].values()) for kind in ("tool", "model"))
    return (
        item.id,
        item.revision,
        item.trace_id or item.id,
        item.complete,
        item.status or (runs[0].status if runs else None),
        sum(run.status == "error" for run in runs),
        " ".join(item.task_description[:_TASK_CHARS].split()),
        item.agent_name,
        item.service,
        item.version,
        item.prompt_version,
        item.case_id,
        item.case_attempt,
        item.environment,
        item.session_id,
        item.user_id,
        start_time(item),
        item.duration_ms and item.duration_ms / 1000,
        usage.cost_usd,
        _plausible_count(usage.unpriced_calls) or (model_calls if usage.cost_usd is None else 0),
        _plausible_count(usage.input_tokens),
        _plausible_count(usage.output_tokens),
        sum(not (turn.context or turn.aside) for turn in item.conversation),
        tool_calls,
        model_calls,
        int(rank) if rank.isdecimal() and len(rank) <= _MAX_RANK_DIGITS else None,
        table.get(REASON_PROPERTY),
        _json(list(call_totals["tool"])),
        _json(list(call_totals["agent"])),
        _json(list(call_totals["model"])),
        _json(item.tags),
        _json(list({warning.code: None for warning in item.warnings})),
        _json(item.attributes),
    )


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()


def _plausible_count(tokens: int | None) -> int | None:
    return tokens if tokens is None or 0 <= tokens < _MAX_TOKENS else None


def _kind_and_name(run: RunNode, agent_ids: set[str]) -> tuple[str | None, str]:
    """Whether the run is a model, a tool, an agent or none. An older item has no `kind`, only its agents' names."""
    if kind := _KINDS.get(run.run_type):
        return kind, run.model or run.name
    return "agent" if run.kind or run.name in agent_ids else None, run.name


def call_totals_of(item: Item) -> dict[str, dict[str, _CallTotals]]:
    """The item's tools, agents and models, by kind and name.

    A run's usage covers its descendants. An agent's own leaves out that of the agents beneath it, and likewise for a
    tool or a model, so that the figures of one kind add up to no more than the item's.
    """
    call_totals: dict[str, dict[str, _CallTotals]] = {"tool": {}, "agent": {}, "model": {}}
    agent_ids = {agent.id for agent in item.agents}
    # For each run's id, the totals of the nearest tool, agent and model at or above that run.
    enclosing: dict[str | None, dict[str, _CallTotals]] = {}
    for run in item.run_tree:
        above = enclosing.get(run.parent_id, {})
        kind, name = _kind_and_name(run, agent_ids)
        if kind is None:
            enclosing[run.id] = above
            continue
        totals = call_totals[kind].setdefault(name, _CallTotals())
        enclosing[run.id] = {**above, kind: totals}
        totals.calls += 1
        totals.failures += run.status == "error"
        if run.duration_ms is not None:
            totals.durations.append(run.duration_ms)
        if run.usage:
            totals.add_usage(run.usage, 1)
            if kind in above:
                above[kind].add_usage(run.usage, -1)
    return call_totals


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


def searched_texts(item: Item) -> words.Texts:
    """Every text of the item that a search looks through."""
    texts = [item.id, item.trace_id, item.task_description, item.agent_name, item.service, item.session_id]
    texts += [item.user_id, item.environment, item.version, item.prompt_version, item.case_id, *item.tags]
    texts += map(str, item.attributes.values())
    texts += [turn.text for turn in item.conversation]
    of_scores = [text for score in item.scores for text in (score.name, score.label, score.comment)]
    for row in item.metadata_table:
        for part in row.value.split("; ") if row.property == REASON_PROPERTY else [row.value]:
            (of_scores if part.startswith(BAD_SCORE_MESSAGE) else texts).append(part)
    for run in item.run_tree:
        texts += [run.id, run.name, run.span_id, run.trace_id, run.model, run.error]
    for warning in item.warnings:
        texts += [warning.code, warning.message]
    return words.Texts(set(filter(None, texts)), set(filter(None, of_scores)))
