"""The two runs of a case in the form that the side-by-side page draws."""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from itertools import dropwhile

from msgspec import Struct

from otel_runtree.analysis.diff.alignment import What, aligned, first_difference
from otel_runtree.analysis.diff.attempts import Attempt
from otel_runtree.analysis.steps import Step, compared_turns, steps_in
from otel_runtree.model.dialogue import ASIDE, ORIGIN_NAMES, is_instructions
from otel_runtree.model.item import Item
from otel_runtree.model.item_parts import EMPTY_RESULT, Turn
from otel_runtree.viewer.changed_words import changed_words


class _Turn(Struct, omit_defaults=True):
    step: str
    name: str
    pieces: list[str]
    """The text. Every second piece is not in the other side's."""
    who: str | None = None
    tool: str | None = None
    replayed: bool = False


class _Cell(Struct, omit_defaults=True):
    """A step, with the turns around it that are no steps, such as thoughts."""

    turns: list[_Turn]
    before: list[_Turn] = []
    after: list[_Turn] = []


class _Row(Struct, omit_defaults=True):
    cells: list[_Cell | None]
    """One for each side, or a single one if both have the same."""
    differs: What | None = None


class Steps(Struct):
    rows: list[_Row]
    first: int | None
    """The row of the first difference."""
    instructions: _Row | None


class Conversation:
    """An attempt as its items are now, which may be later than when the cases were paired.

    A blind one has only the steps. Instructions, thoughts, asides and agents' names would tell the versions apart.
    """

    def __init__(self, attempt: Attempt, items: Sequence[Item], *, is_blind: bool) -> None:
        self.attempt, self._is_blind = Attempt(), is_blind
        self._turns = {item.id: compared_turns(item) for item in items}
        for trace, item in zip(attempt.traces, items, strict=True):
            self.attempt.add(trace, steps_in(self._turns[item.id], item.run_tree, item.id))
        # Pairing has dropped the example dialogues of a prompt, which look like replayed history.
        if not any(step.is_replayed for step in attempt.steps[:1]):
            self.attempt.steps = list(dropwhile(lambda step: step.is_replayed, self.attempt.steps))
        self._before: defaultdict[tuple[str, int], list[Turn]] = defaultdict(list)
        self._after: defaultdict[tuple[str, int], list[Turn]] = defaultdict(list)
        self.instructions = "" if is_blind else self._place_other_turns()

    def _place_other_turns(self) -> str:
        """Put each turn that is no step with the step that follows it, or else the last. Returns the instructions."""
        instructions: list[str] = []
        starts = defaultdict(list)
        for step in self.attempt.steps:
            starts[step.item_id].append(step.text.turn)
        for item_id, turns in self._turns.items():
            own = sorted(starts[item_id])
            for position, turn in enumerate(turns):
                if is_instructions(turn) and not turn.aside:
                    instructions.append(turn.text)
                elif own and not turn.context and (turn.aside or turn.step_type in ("thought", "system")):
                    following = bisect_left(own, position)
                    around = self._before if following < len(own) else self._after
                    around[item_id, own[min(following, len(own) - 1)]].append(turn)
        return "\n\n".join(dict.fromkeys(instructions))

    def cell(self, step: Step | None) -> _Cell | None:
        if step is None:
            return None
        turns, key = self._turns[step.item_id], (step.item_id, step.text.turn)
        own = [turns[text.turn] for text in (step.text, step.result) if text]
        return _Cell(*(list(map(self._turn, part)) for part in (own, self._before[key], self._after[key])))

    def _turn(self, turn: Turn) -> _Turn:
        name = ASIDE if turn.aside else ORIGIN_NAMES.get(turn.origin, turn.step_type)
        text = turn.text or EMPTY_RESULT * (turn.step_type == "observation")
        who = None if self._is_blind else turn.agent_id
        return _Turn(ASIDE if turn.aside else turn.step_type, name, [text], who, turn.tool, turn.context)


def steps_of_one(conversation: Conversation) -> Steps:
    rows = [_Row([conversation.cell(step)]) for step in conversation.attempt.steps]
    return Steps(rows, None, _instructions(conversation.instructions, conversation.instructions))


def steps_of_both(left: Conversation, right: Conversation) -> Steps:
    rows = aligned(left.attempt.steps, right.attempt.steps)
    difference = first_difference(left.attempt.steps, right.attempt.steps)
    differing = [position for position, row in enumerate(rows) if row.differs]
    named = {id(step) for step in (difference.a, difference.b) if step} if difference else set()
    at_difference = [position for position in differing if named & {id(rows[position].a), id(rows[position].b)}]
    return Steps(
        [_row(left.cell(row.a), right.cell(row.b), row.differs) for row in rows],
        next(iter(at_difference or differing), None),
        _instructions(left.instructions, right.instructions),
    )


def _row(left: _Cell | None, right: _Cell | None, differs: What | None) -> _Row:
    # In two different steps nearly every word differs, and marks would only make them harder to read.
    if left and right and differs not in (None, "step"):
        for ours, theirs in zip(left.turns, right.turns, strict=False):
            ours.pieces, theirs.pieces = changed_words(ours.pieces[0], theirs.pieces[0])
    return _Row([left] if left == right else [left, right], differs)


def _instructions(left: str, right: str) -> _Row | None:
    cells = [_Cell([_Turn("system", "instructions", [text])]) if text else None for text in (left, right)]
    return _row(cells[0], cells[1], None if left == right else "message") if left or right else None
