"""The errors, notices and progress that a conversion reports besides its items."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from otel_runtree.model.finished import Feedback
from otel_runtree.model.span import Unreadable


def _ignore(*_: object) -> None:
    pass


@dataclass
class Report:
    error: Callable[[Unreadable], object]
    """Called when input was lost, and there may be no item that carries a warning about it."""
    notice: Callable[[Unreadable], object] = _ignore
    """Called when something was left out that either is not a trace, or has an item that warns about it."""
    progress: Callable[[str, int, int | None], object] = _ignore
    """The stage ("reading" bytes or "converting" traces), how much of it is done, and of how much if that is known."""
    skipped: Counter[str] = field(default_factory=Counter)
    """How many things gave no item, by reason."""
    feedback: Callable[[Sequence[Feedback]], object] | None = None
    """Called with scores whose trace is not in the input. Without it they are counted as skipped."""
    has_items: bool = False
    """True if the input has stored items. A caller that has read some from other files sets it beforehand."""
