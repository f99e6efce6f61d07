"""What a conversion has to report besides its items."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from otel_runtree.span import Unreadable


def _ignore(*_: object) -> None:
    pass


@dataclass
class Report:
    error: Callable[[Unreadable], object]
    """Input was lost, and no item may show it."""
    notice: Callable[[Unreadable], object] = _ignore
    """Something was left out, but it is no trace, or its item carries a warning."""
    progress: Callable[[str, int, int | None], object] = _ignore
    """The stage ("reading" bytes or "converting" traces), how much of it is done, and of how much if that is known."""
    skipped: Counter[str] = field(default_factory=Counter)
    """How many things gave no item, by reason."""
