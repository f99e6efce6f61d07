"""An item drawn in the terminal. Text goes out as styled segments, so nothing in it is ever read as markup."""

from __future__ import annotations

import json
import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.segment import Segment, Segments
from rich.style import Style

from otel_runtree.analysis.display import figures
from otel_runtree.analysis.display.outline import OutlineRow, outline
from otel_runtree.cli.tables import clipped_line
from otel_runtree.cli.terminal import escape_controls, one_line
from otel_runtree.model.item import Item
from otel_runtree.model.item_parts import Agent, RunNode, Score, Turn

_Line = list[tuple[str, str]]
"""Pieces of text, each with its style."""

_MARKS = {"success": ("✓", "green"), "error": ("✗", "bold red"), None: ("○", "yellow")}
_KIND_STYLES = {"agent": "bold magenta", "llm": "blue", "tool": "yellow", "retriever": "cyan"}
_STEP_STYLES = {
    "system": "dim",
    "user": "bold magenta",
    "thought": "blue",
    "action": "yellow",
    "observation": "cyan",
    "error": "bold red",
    "answer": "bold green",
}
_COLUMNS = ("time", "tokens", "cost", "turns")
# A title or a fact is cut to fit on a line or two. The viewer shows the whole of it.
_WIDEST_TITLE, _WIDEST_FACT = 200, 160
# Deeper guides or longer names would push the figures off an ordinary terminal.
_DEEPEST_DRAWN = 16
_WIDEST_NAME = 48
# The columns before a turn's text are limited, and the text keeps a readable width even in a narrow terminal.
_WIDEST_SPEAKER, _WIDEST_STEP_TYPE, _NARROWEST_TEXT = 20, 12, 30
# textwrap takes quadratic time over one endless word, so a longer line than this is left to the terminal.
_LONGEST_WRAPPED = 20_000
# Printing in batches avoids both rich's cost per call and holding a long conversation in memory.
_LINES_AT_ONCE = 500


class ItemPrinter:
    def __init__(self) -> None:
        self._console = Console()
        self.has_drawn = False

    def draw(self, item: Item, *, turns: bool = True) -> None:
        self._print([[]] * self.has_drawn + _heading(item))
        self.has_drawn = True
        self._print(_tree(outline(item)))
        if facts := list(_facts(item)):
            self._print([[], *facts])
        if item.warnings:
            self._print([[], *_warnings(item)])
        if turns and item.conversation:
            # A pipe gets unbroken lines, which grep can match.
            self._print(_turns(item.conversation, self._console.width if self._console.is_terminal else None))

    def _print(self, lines: Iterable[_Line]) -> None:
        lines = iter(lines)
        while batch := list(islice(lines, _LINES_AT_ONCE)):
            pieces = (piece for line in batch for piece in (*line, ("\n", "")))
            segments = [Segment(text, Style.parse(style) if style else None) for text, style in pieces]
            self._console.print(Segments(segments), crop=False, end="")


def _heading(item: Item) -> list[_Line]:
    masked = sum(item.redactions.values())
    facts = (
        item.id,
        item.service,
        item.version and f"version {item.version}",
        item.prompt_version and f"prompt {item.prompt_version}",
        item.case_id and f"case {item.case_id}",
        item.session_id and item.session_id != item.id and f"session {item.session_id}",
        item.user_id and f"user {item.user_id}",
        item.started_at,
        item.revision > 1 and f"revision {item.revision}",
        masked and f"{masked:,} masked",
    )
    about: _Line = [(one_line(" · ".join(fact for fact in facts if fact)), "dim")]
    if not item.complete:
        about += [(" · ", "dim"), ("incomplete", "yellow")]
    return [[(clipped_line(item.task_description or "(no task recorded)", _WIDEST_TITLE), "bold")], about, []]


def _tree(rows: list[OutlineRow]) -> Iterator[_Line]:
    names = [clipped_line(row.run.name, _WIDEST_NAME) for row in rows]
    guides = list(_guides(rows))
    name_width = max((len(guide) + cell_len(name) for guide, name in zip(guides, names, strict=True)), default=0)
    kind_width = max((len(row.kind) for row in rows), default=0)
    table = [_figures(row.run) for row in rows]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]

    def in_columns(cells: tuple[str, ...]) -> str:
        shown = zip(cells, widths, _COLUMNS, strict=False)
        return "".join(f"  {cell:>{max(width, len(title))}}" for cell, width, title in shown if width).rstrip()

    if any(widths):
        yield [(" " * (name_width + kind_width + 4) + in_columns(_COLUMNS), "dim")]
    for row, guide, name, cells in zip(rows, guides, names, table, strict=True):
        yield [
            (guide, "dim"),
            _MARKS[row.run.status],
            (" " + set_cell_size(name, name_width - len(guide)), "bold" if row.kind == "agent" else ""),
            (f"  {row.kind:{kind_width}}", _KIND_STYLES.get(row.kind, "dim")),
            (in_columns(cells), ""),
            ("  aside" * row.run.aside, "dim"),
            (f"  in {clipped_line(row.run.service, _WIDEST_NAME)}" if row.run.service else "", "dim"),
        ]


def _facts(item: Item) -> Iterator[_Line]:
    """What the item knows besides its runs and turns, one fact to a line."""
    facts = [("tools", f"{agent.id}: {', '.join(names)}") for agent in item.agents if (names := _tool_names(agent))]
    calls = [run for run in item.run_tree if run.run_type == "llm"]
    settings = (f"{run.name}: {_pairs(run.parameters)}" for run in calls if run.parameters)
    facts += [("parameters", text) for text in dict.fromkeys(settings)]
    if reasons := Counter(run.finish_reason for run in calls if run.finish_reason):
        facts.append(("finished", ", ".join(f"{reason} ({count})" for reason, count in reasons.items())))
    if waits := [run.first_token_ms for run in calls if run.first_token_ms is not None]:
        facts.append(("first token", " to ".join(dict.fromkeys(map(figures.duration, (min(waits), max(waits)))))))
    facts += [("attribute", _pairs({key: value})) for key, value in item.attributes.items()]
    facts += [("score", _score(score)) for score in item.scores]
    facts += [("link", f"{link.run_id} → trace {link.trace_id}, span {link.span_id}") for link in item.links]
    width = max((len(name) for name, _ in facts), default=0) + 2
    for name, text in facts:
        yield [(name.ljust(width), "dim"), (clipped_line(text, _WIDEST_FACT), "")]


def _tool_names(agent: Agent) -> list[str]:
    return agent.tools or [definition.name for definition in agent.tool_definitions or ()]


def _pairs(values: dict[str, Any]) -> str:
    return ", ".join(f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in values.items())


def _score(score: Score) -> str:
    verdict = " ".join(filter(None, (None if score.value is None else f"{score.value:g}", score.label)))
    about = ", ".join(filter(None, (score.run_id and f"on {score.run_id}", score.source and f"by {score.source}")))
    return f"{score.name}: {verdict or 'no value'}{about and f' ({about})'} {score.comment or ''}"


def _figures(run: RunNode) -> tuple[str, ...]:
    """The run's cell in each of `_COLUMNS`."""
    usage = figures.tokens(run.usage), figures.dollars(run.usage)
    return figures.duration(run.duration_ms), *usage, figures.steps(run.turn_range)


def _guides(rows: list[OutlineRow]) -> Iterator[str]:
    """The tree lines to the left of each run. Below `_DEEPEST_DRAWN` levels, a number gives the depth instead."""
    above: list[str] = []
    for row in rows:
        if row.depth > _DEEPEST_DRAWN:
            yield f"{''.join(above)}[{row.depth}] "
        elif row.depth:
            del above[row.depth - 1 :]
            yield "".join(above) + ("└─ " if row.is_last_child else "├─ ")
            above.append("   " if row.is_last_child else "│  ")
        else:
            yield ""


def _warnings(item: Item) -> Iterator[_Line]:
    for warning in item.warnings:
        place = f" ({warning.run_id})" if warning.run_id else ""
        yield [(one_line(f"! {warning.code}{place}: "), "yellow"), (one_line(warning.message), "")]


def _turns(turns: list[Turn], width: int | None) -> Iterator[_Line]:
    who = [clipped_line(turn.agent_id or turn.speaker, _WIDEST_SPEAKER) for turn in turns]
    what = list(map(step_name, turns))
    digits, who_width, what_width = len(str(len(turns))), max(map(cell_len, who)), max(map(cell_len, what))
    margin = digits + who_width + what_width + 6  # Two spaces follow each of the three columns.
    yield []
    for index, turn in enumerate(turns):
        lines = _wrap(escape_controls(turn.text), width and max(width - margin, _NARROWEST_TEXT))
        is_quiet = turn.context or turn.aside or turn.step_type == "system"
        style = "dim" if is_quiet else "red" if turn.step_type == "error" else ""
        yield [
            (f"{index + 1:>{digits}}  ", "dim"),
            (set_cell_size(who[index], who_width + 2), ""),
            (set_cell_size(what[index], what_width + 2), "dim" if turn.aside else _STEP_STYLES.get(turn.step_type, "")),
            (next(lines), style),
        ]
        yield from ([(" " * margin + line, style)] if line else [] for line in lines)


def step_name(turn: Turn) -> str:
    name = turn.origin or clipped_line(turn.step_type, _WIDEST_STEP_TYPE)
    return name + " (aside)" * turn.aside + " (replayed)" * turn.context


def _wrap(text: str, width: int | None) -> Iterator[str]:
    for line in text.split("\n"):
        fits = width is None or len(line) <= width or len(line) > _LONGEST_WRAPPED
        yield from [line] if fits else textwrap.wrap(line, width or 0, break_on_hyphens=False) or [""]
