"""Flat tables of items, runs, turns and scores, as CSV or Parquet. Every usage column adds up to the true total."""

from __future__ import annotations

import csv
import io
from collections import Counter
from collections.abc import Iterator
from datetime import datetime
from typing import IO, Any, Protocol

from otel_runtree.analysis.exports.runs import agent_runs, own_usage
from otel_runtree.labels.output import MAX_CELL, spreadsheet_cell
from otel_runtree.model.dialogue import sent_role, with_sent_texts
from otel_runtree.model.item import Item
from otel_runtree.model.item_parts import Usage
from otel_runtree.model.jsontext import dumps, mend_surrogates

Row = dict[str, Any]
_TOKENS = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens", "reasoning_tokens")
_USAGE = (*_TOKENS, "cost_usd")
COLUMNS = {
    "items": (
        *("item_id", "status", "complete", "task_description", "agent_name", "service", "environment", "version"),
        *("session_id", "user_id", "started_at", "duration_ms", *_USAGE, "unpriced_calls"),
        *("turns", "tool_calls", "failed_runs", "tags", "attributes", "warnings", "prompt_version", "case_id"),
    ),
    "runs": (
        *("item_id", "run_id", "parent_id", "name", "run_type", "is_agent", "agent_id", "status", "error", "model"),
        *("started_at", "duration_ms", "first_token_ms", *_USAGE, "finish_reason", "parameters", "service", "span_id"),
        "aside",
    ),
    "turns": (
        *("item_id", "position", "turn_id", "run_id", "agent_id", "step_type", "replayed", "tool", "addressee"),
        *("call_id", "requested_by", "text", "arguments", "timestamp", "aside", "origin", "sent_as"),
    ),
    "scores": ("item_id", "run_id", "name", "value", "label", "comment", "source"),
}
# Every other column is text.
_TYPES = {
    **dict.fromkeys((*_TOKENS, "unpriced_calls", "turns", "tool_calls", "failed_runs", "position"), "int64"),
    **dict.fromkeys(("cost_usd", "duration_ms", "first_token_ms", "value"), "float64"),
    **dict.fromkeys(("complete", "is_agent", "replayed", "aside"), "bool"),
    **dict.fromkeys(("started_at", "timestamp"), "time"),
}
# A row group is held in memory until it has this many rows, or this many characters.
_GROUP_ROWS, _GROUP_CHARACTERS = 50_000, 32 * 2**20
_LARGEST_INTEGER = 2**63 - 1


def rows(item: Item) -> Iterator[tuple[str, Row]]:
    """Each row with its table's name. A column that is not worked out here is the record's field of that name."""
    turns = [turn for turn in item.conversation if not turn.context]
    counts = {
        "turns": sum(not turn.aside for turn in turns),
        "tool_calls": sum(turn.step_type == "action" for turn in turns),
        "failed_runs": sum(run.status == "error" for run in item.run_tree),
        "warnings": sorted({warning.code for warning in item.warnings}),
        "unpriced_calls": item.usage and item.usage.unpriced_calls,
    }
    yield _row("items", item, item, counts | _usage(item.usage))
    agents, usage = agent_runs(item), own_usage(item)
    for run in item.run_tree:
        agent = agents[run.id]
        about: Row = {"run_id": run.id, "is_agent": agent is run, "agent_id": agent and agent.name}
        yield _row("runs", item, run, about | {"service": run.service or item.service} | _usage(usage[run.id]))
    for position, turn in enumerate(with_sent_texts(item.conversation)):
        arguments = None if turn.arguments is None else dumps(turn.arguments)
        about = {"position": position, "replayed": turn.context, "arguments": arguments, "sent_as": sent_role(turn)}
        yield _row("turns", item, turn, about)
    for score in item.scores:
        yield _row("scores", item, score, {})


def _usage(usage: Usage | None) -> Row:
    return {name: getattr(usage, name, None) for name in _USAGE}


def _row(table: str, item: Item, record: object, computed: Row) -> tuple[str, Row]:
    computed["item_id"] = item.id
    values = ((name, computed[name] if name in computed else getattr(record, name)) for name in COLUMNS[table])
    return table, {
        name: (dumps(value) if value else None) if isinstance(value, dict | list) else value for name, value in values
    }


class Table(Protocol):
    def add(self, row: Row) -> None: ...

    def finish(self) -> None: ...


class CsvTable:
    def __init__(self, file: IO[bytes], table: str, losses: Counter[str]) -> None:
        # Without the byte-order mark, Excel reads UTF-8 in the computer's own code page.
        self._text = io.TextIOWrapper(file, "utf-8-sig", newline="")
        self._writer, self._losses = csv.writer(self._text), losses
        self._writer.writerow(COLUMNS[table])

    def add(self, row: Row) -> None:
        cut = sum(isinstance(value, str) and len(value) > MAX_CELL for value in row.values())
        self._losses[f"cells cut to the {MAX_CELL:,} characters that a spreadsheet holds (Parquet keeps all)"] += cut
        self._writer.writerow(map(spreadsheet_cell, row.values()))

    def finish(self) -> None:
        self._text.detach()


class ParquetTable:
    def __init__(self, file: IO[bytes], table: str, losses: Counter[str]) -> None:
        import pyarrow
        import pyarrow.parquet

        time = pyarrow.timestamp("ms", "UTC")
        types = {name: _TYPES.get(name, "string") for name in COLUMNS[table]}
        self._schema = pyarrow.schema({name: time if kind == "time" else kind for name, kind in types.items()})
        self._writer = pyarrow.parquet.ParquetWriter(file, self._schema, compression="zstd")
        self._table_of, self._losses = pyarrow.Table.from_pylist, losses
        self._rows: list[Row] = []
        self._characters = 0

    def add(self, row: Row) -> None:
        for name, value in row.items():
            if isinstance(value, str):
                row[name] = self._time(value) if name in _TYPES else mend_surrogates(value)
                self._characters += len(value)
            elif isinstance(value, int) and abs(value) > _LARGEST_INTEGER:
                self._losses["numbers left empty, since they are too large for Parquet"] += 1
                row[name] = None
        self._rows.append(row)
        if len(self._rows) >= _GROUP_ROWS or self._characters >= _GROUP_CHARACTERS:
            self._write()

    def finish(self) -> None:
        self._write()
        self._writer.close()

    def _time(self, text: str) -> datetime | None:
        try:
            return datetime.fromisoformat(text)
        except ValueError:
            self._losses["times left empty, since they are not ISO 8601"] += 1
            return None

    def _write(self) -> None:
        self._writer.write_table(self._table_of(self._rows, self._schema))
        self._rows, self._characters = [], 0
