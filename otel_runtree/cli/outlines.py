"""Runs as plain text within a budget of characters, for a reader whose output is cut, such as a coding agent."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from otel_runtree.analysis.display import figures
from otel_runtree.analysis.display.budget import fitted
from otel_runtree.cli.drawing import step_name
from otel_runtree.cli.tables import clipped_line
from otel_runtree.cli.terminal import counted, escape_controls, one_line
from otel_runtree.model.item import Item
from otel_runtree.model.settings import SettingError
from otel_runtree.pipeline.signals import signals_of

MIN_BUDGET = 1000
"""This leaves room for a few turns beside a run's heading and the line that says how to get the rest."""

_WIDEST_TASK, _WIDEST_FACTS, _WIDEST_NAME, _WIDEST_ID = 100, 120, 24, 130
# The lines that say what is left out, and how to get it, take at most this many characters.
_CLOSING = 140


def run_outline(item: Item, budget: int, numbers: range | None, offset: int) -> str:
    """`numbers` are the turns to show, from 1. A single turn is not cut in its middle, but given from `offset` on."""
    positions = [at for at in range(len(item.conversation)) if numbers is None or at + 1 in numbers]
    heading = "\n".join(_heading(item)) + "\n\n"
    room = budget - len(heading) - _CLOSING
    starts = [_start_of_turn(item, at) for at in positions]
    # A line of a turn is indented, so that none can pass for another turn or for a line of ours.
    texts = [escape_controls(item.conversation[at].text).replace("\n", "\n  ") for at in positions]
    if len(positions) == 1:
        if offset > len(texts[0]):
            raise SettingError(f"--offset is past the end of the turn, which has {len(texts[0]):,} characters")
        end = offset + room - len(starts[0])
        rest = f"\n[{len(texts[0]) - end:,} more characters: add --offset {end}]" if end < len(texts[0]) else ""
        return f"{heading}{starts[0]}{texts[0][offset:end]}{rest}"
    kept = fitted(texts, room, max(map(len, starts), default=0) + 1)
    lines = []
    for before, at in zip([-1, *kept], [*kept, len(texts)], strict=True):
        lines += (
            [f"[turns {positions[before + 1] + 1}-{positions[at - 1] + 1} are left out]"] if at > before + 1 else []
        )
        lines += [starts[at] + kept[at]] if at in kept else []
    if sum(map(len, kept.values())) < sum(map(len, texts)) or len(kept) < len(texts):
        lines.append("\n[This is cut. For more of it, add --turn N or --turn FIRST-LAST, or raise --max-chars.]")
    return heading + "\n".join(lines)


def run_list(items: Iterable[Item], total: int, budget: int, offset: int) -> str:
    """A line for each run from `offset` on, for as many as fit."""
    lines, room = [], budget - _CLOSING
    for item in items:
        signals = (f"[{listed}]" for listed in _listed("signals", [signal.name for signal in signals_of(item)]))
        facts = item.status or "unknown", counted(len(item.conversation), "turn"), *signals
        line = "  ".join([_clip(item.id, _WIDEST_ID), *facts, _clip(item.task_description, _WIDEST_TASK)])
        if (room := room - len(line) - 1) < 0:
            break
        lines.append(line)
    end = offset + len(lines)
    more = f" For the other {total - end:,}, add --offset {end}." if end < total else ""
    return "\n".join([*lines, f"\n[{counted(total, 'run')} match. To read one, add --id ID.{more}]"])


def _heading(item: Item) -> Iterator[str]:
    yield _clip(item.task_description or "(no task recorded)", _WIDEST_TASK)
    usage = figures.duration(item.duration_ms), figures.dollars(item.usage)
    state = item.status, None if item.complete else "incomplete"
    facts = _clip(item.id, _WIDEST_ID), *state, counted(len(item.conversation), "turn"), *usage
    yield " · ".join(filter(None, facts))
    yield from _listed("signals", [signal.name + _place(signal.turns) for signal in signals_of(item)])
    yield from _listed("warnings", [warning.code for warning in item.warnings])


def _place(positions: Sequence[int]) -> str:
    """The turns that a signal is about, as `--turn` takes them, since the outline may leave them out."""
    if not positions:
        return ""
    first, last = min(positions) + 1, max(positions) + 1
    return f" (turn {first})" if first == last else f" (turns {first}-{last})"


def _listed(title: str, names: Sequence[str]) -> Iterator[str]:
    if names:
        yield _clip(f"{title}: {', '.join(dict.fromkeys(names))}", _WIDEST_FACTS)


def _start_of_turn(item: Item, position: int) -> str:
    turn = item.conversation[position]
    return one_line(f"{position + 1} {_clip(turn.agent_id or turn.speaker, _WIDEST_NAME)} {step_name(turn)}: ")


def _clip(text: str, length: int) -> str:
    """A combining character takes no room in a terminal, but it does in the budget."""
    return clipped_line(text, length)[:length]
