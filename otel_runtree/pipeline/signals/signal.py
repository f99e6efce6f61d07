"""The record of a signal, and the names that signals have."""

from __future__ import annotations

from typing import Literal, TypeAlias, get_args

from msgspec import Struct

OwnSignalName: TypeAlias = Literal[
    "repeated_call",
    "alternating_calls",
    "drifting_arguments",
    "unrecovered_failure",
    "unknown_tool",
    "invalid_arguments",
    "cut_answer",
    "no_answer",
    "user_repeats",
    "user_corrects",
    "bad_score",
]
"""The signals that are found from one item, without comparing it with others."""
SignalName: TypeAlias = OwnSignalName | Literal["long_run", "high_cost"]
SIGNAL_NAMES: tuple[str, ...] = (*get_args(OwnSignalName), "long_run", "high_cost")


class Signal(Struct, gc=False):
    name: SignalName
    message: str
    """One sentence for a person, without its full stop."""
    turns: list[int]
    """Indexes into the item's conversation."""
    agent: str | None = None
    tool: str | None = None
