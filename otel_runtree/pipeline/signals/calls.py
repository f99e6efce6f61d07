"""An item's tool calls and delegations, each joined to its result."""

from __future__ import annotations

from msgspec import Struct

from otel_runtree.model.item import Item
from otel_runtree.model.item_parts import Turn

MASK = "[REDACTED:"
"""How masked text begins. Two texts that differed may be equal once they are masked."""


class PairedCall(Struct, gc=False):
    """A call together with its result, if it has one."""

    turn: Turn
    at: int
    """The index of `turn` in the conversation."""
    tool: str
    exchange: int
    """The number of user messages before the call."""
    result: str | None = None
    result_at: int | None = None
    failed: bool = False
    succeeded: bool = False
    """A call with no result and no status has neither failed nor succeeded."""

    @property
    def turns(self) -> list[int]:
        return [self.at] if self.result_at is None else [self.at, self.result_at]


def calls_of(item: Item) -> list[PairedCall]:
    """The calls in order, without those that were replayed or that an aside made."""
    calls: list[PairedCall] = []
    unanswered: dict[str | None, PairedCall] = {}
    # In an item that another program wrote, a call may belong to the root run, whose status is not the call's.
    statuses: dict[str | None, str | None] = {run.id: run.status for run in item.run_tree if run.parent_id}
    exchange = 0
    for at, turn in enumerate(item.conversation):
        if turn.context or turn.aside:
            continue
        step = turn.step_type
        if step == "action":
            tool = turn.tool or turn.addressee or turn.text.partition("(")[0]
            status = statuses.get(turn.run_id)
            calls.append(PairedCall(turn, at, tool, exchange, failed=status == "error", succeeded=status == "success"))
            unanswered[turn.call_id or turn.run_id] = calls[-1]
        elif step in ("observation", "error"):
            if call := unanswered.pop(turn.call_id or turn.run_id, None):
                call.result, call.result_at = turn.text, at
                call.failed = step == "error" or call.failed
                call.succeeded = not call.failed
        elif step == "user":
            exchange += 1
    return calls


def turns_of(calls: list[PairedCall]) -> list[int]:
    return sorted(at for call in calls for at in call.turns)
