"""The counters behind `stats()` and `/metrics`, each with a name and a label, and the package's logger."""

from __future__ import annotations

import logging
import threading
from collections import Counter
from collections.abc import Mapping

from otel_runtree.model.jsontext import mend_surrogates

log = logging.getLogger("otel_runtree")

# An error's text is cut to this length, since an exception can quote a whole prompt.
_MAX_ERROR_LENGTH = 1000


class Counts:
    def __init__(self, totals: Mapping[tuple[str, str], int] | None = None) -> None:
        self._totals = Counter(totals)
        # The lock is reentrant, since a finaliser or a signal handler can end a span while its thread holds it.
        self._lock = threading.RLock()

    def add(self, name: str, label: str, amount: int = 1) -> int:
        with self._lock:
            total = self._totals[name, label] = self._totals[name, label] + amount
        return total

    def warn(self, name: str, label: str, message: str, amount: int = 1) -> None:
        """Count, and log the first time only."""
        if self.add(name, label, amount) == amount:
            log.warning("%s (logged once; counted as %s.%s)", message, name, label)

    def snapshot(self) -> dict[tuple[str, str], int]:
        with self._lock:
            return dict(self._totals)


def describe_error(error: BaseException) -> str:
    """The error's type and message, shortened and made valid Unicode so that a log and the journal can take it."""
    return mend_surrogates(f"{type(error).__name__}: {error}"[:_MAX_ERROR_LENGTH])
