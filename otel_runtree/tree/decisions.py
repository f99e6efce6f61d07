"""The one way each to merge runs, to set a run's kind or parent, and to drop a message. Each names its rule."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from otel_runtree.dialects.facts import Kind
from otel_runtree.dialects.message import Call, Message
from otel_runtree.model.item_parts import Turn
from otel_runtree.tree.rules import PLUMBING, Rule
from otel_runtree.tree.run import Run

# A message of a model's input, a tool's result, a requested call, or a text such as a reply or an instruction.
Content: TypeAlias = Message | Call | str


class RunDecision(NamedTuple):
    action: str
    """One of `merged`, `kept_apart`, `paired`, `moved`, `reclassified`, `set_aside`, `made_up`, `folded` and
    `usage_ignored`."""
    rule: Rule
    run: Run
    other: Run | None


class Decisions:
    """Unless `is_recorded` is set, the lists stay empty and a decision costs one call."""

    def __init__(self, *, is_recorded: bool = False) -> None:
        self.is_recorded = is_recorded
        self.runs: list[RunDecision] = []
        self.contents: list[tuple[Rule | Turn, Run, Sequence[Content | None]]] = []
        """The rule that dropped some content of a run, or the turn that shows it. The last entry about it holds."""
        self.plumbing: set[str] = set()
        """The texts that were left out as plumbing, and not as copies. These are always kept."""

    def merge(self, rule: Rule, keeper: Run, other: Run) -> None:
        """Make two runs one, at the keeper's place. The other's children become the keeper's at the next relink."""
        self.note("merged", rule, other, keeper)
        other.merged_into = keeper
        if keeper.cached_recorders:
            keeper.cached_recorders |= other.recorders
        keeper.spans += other.spans
        if other.warnings:
            keeper.warnings = (*keeper.warnings, *other.warnings)
        if other.status != "success" and keeper.status != "error":
            keeper.status, keeper.is_paused = other.status, other.is_paused

    def drop(self, rule: Rule, run: Run, *contents: Content | None) -> None:
        """Leave content of a run out of the conversation."""
        if rule in PLUMBING:
            self.plumbing.update(content.text for content in contents if type(content) is Message)
        if self.is_recorded:
            self.contents.append((rule, run, contents))

    def show(self, turn: Turn, run: Run, *contents: Content | None) -> None:
        if self.is_recorded:
            self.contents.append((turn, run, contents))

    def note(self, action: str, rule: Rule, run: Run, other: Run | None = None) -> None:
        if self.is_recorded:
            self.runs.append(RunDecision(action, rule, run, other))

    def reclassify(self, rule: Rule, run: Run, kind: Kind, *, is_wrapper: bool = False) -> None:
        self.note("reclassified", rule, run)
        run.kind, run.is_wrapper = kind, is_wrapper

    def move(self, rule: Rule | None, run: Run, parent: Run | None) -> None:
        """`rule` is None where nothing is decided: the parent is the recorded one, or follows from another decision."""
        if rule:
            self.note("moved", rule, run, parent)
        run.parent = parent


def contents_of(reply: Message | None) -> list[Content]:
    """The pieces of a model's reply, each of which becomes a turn of its own."""
    return [*filter(None, (reply.reasoning, reply.text)), *reply.calls] if reply else []
