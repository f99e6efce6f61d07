"""The retry policy of every driver.

| `Sink.write`         | The driver                                   |
|----------------------|----------------------------------------------|
| returns              | is done with the item                        |
| raises `Refused`     | gives the item up, and goes on with the next |
| raises anything else | pauses, and writes the item again            |

The pause doubles with each failure in a row. It is never shorter than what the destination asked for in `Retry-After`.

A command has no outbox and a user who is waiting, so it gives the sink up after `COMMAND_ATTEMPTS` failures in a row.

A live driver never gives a sink up, since its items wait in an outbox and hold up nothing else. There each item has a
pause of its own, and the whole sink is paused only when several different items have failed in a row. An item that
keeps failing while the sink takes others is set aside. `FailureHistory` tells these cases apart.
"""

from __future__ import annotations

import random
from dataclasses import dataclass

from otel_runtree.sinks.base import Refused, Unavailable

# Six attempts span three to six seconds, which outlasts the restart of a local receiver.
COMMAND_ATTEMPTS = 6
# The first pause is short, since the cause is often just a dropped connection. The longest pause limits how late we
# notice that a destination is back.
_FIRST_PAUSE, _LONGEST_PAUSE = 0.2, 15.0
# A mistaken header must not silence a sink for hours.
_LONGEST_RETRY_AFTER = 300.0
# The longest pause is reached well before this, and without a cap the power would overflow in a long outage.
_MAX_DOUBLINGS = 16
# This many different items may fail in a row before the whole sink is paused. Trying the next item is the only way to
# tell a bad item from an outage, and an exception such as KeyError is far more likely to be the item's fault.
_ITEMS_BEFORE_PAUSE, _ITEMS_BEFORE_PAUSE_IN_OUTAGE = 32, 1
# An item is set aside after this many failures that count against it, which take about 40 seconds and 5 minutes. An
# overloaded destination fails at random, and even at one request in two it loses only one item in a billion.
_FAILURES_TO_SET_ASIDE, _FAILURES_TO_SET_ASIDE_IN_OUTAGE = 10, 30


def is_retryable(error: BaseException) -> bool:
    return not isinstance(error, Refused)


def backoff(failures: int) -> float:
    """Seconds to pause after this many failures in a row, with jitter so that senders do not all return at once."""
    pause = min(_FIRST_PAUSE * 2.0 ** min(failures - 1, _MAX_DOUBLINGS), _LONGEST_PAUSE)
    # The agent may have seeded the `random` module's own generator, and drawing from it would change the agent's run.
    return pause * random.SystemRandom().uniform(0.5, 1.0)


def retry_after(error: BaseException) -> float:
    """Seconds for which the destination asked to be left alone, or zero."""
    return min(error.retry_after or 0.0, _LONGEST_RETRY_AFTER) if isinstance(error, Unavailable) else 0.0


@dataclass(slots=True)
class _FailingItem:
    successes_seen: int
    """How many items the sink had taken when this one last failed."""
    own_failures: int = 0
    """The failures that are put down to the item, and not to the sink."""


class FailureHistory:
    """The recent outcomes of one sink, from which a live driver learns whether the sink or an item is at fault."""

    def __init__(self) -> None:
        self.successes = 0
        self._items: dict[str, _FailingItem] = {}
        self._items_failed_in_a_row = 0

    @property
    def is_failing(self) -> bool:
        """True if an item has failed for the first time since the last success."""
        return self._items_failed_in_a_row > 0

    def succeeded(self, item_id: str) -> None:
        self.successes += 1
        self._items_failed_in_a_row = 0
        self.forget(item_id)

    def forget(self, item_id: str) -> None:
        self._items.pop(item_id, None)

    def failed(self, item_id: str, error: BaseException) -> bool:
        """Take note of a failure, and return True if the item should now be set aside."""
        if (item := self._items.get(item_id)) is None:
            self._items[item_id] = _FailingItem(self.successes)
            self._items_failed_in_a_row += 1
            return False
        others_succeeded, item.successes_seen = self.successes > item.successes_seen, self.successes
        is_outage = _suggests_outage(error)
        # A failure counts against the item if others were delivered since its last one. After the first such failure
        # the next ones count even with no other traffic, unless there is a sign that the sink has gone down.
        is_only_failing_item = item.own_failures > 0 and not self.is_failing and not is_outage
        if (others_succeeded or is_only_failing_item) and not retry_after(error):
            item.own_failures += 1
        return item.own_failures >= (_FAILURES_TO_SET_ASIDE_IN_OUTAGE if is_outage else _FAILURES_TO_SET_ASIDE)

    def pause(self, error: BaseException) -> float:
        """Seconds for which the whole sink should be left alone after this failure, apart from `retry_after`."""
        allowed = _ITEMS_BEFORE_PAUSE_IN_OUTAGE if _suggests_outage(error) else _ITEMS_BEFORE_PAUSE
        excess = self._items_failed_in_a_row - allowed
        return backoff(excess) if excess > 0 else 0.0


def _suggests_outage(error: BaseException) -> bool:
    return isinstance(error, Unavailable | OSError)
