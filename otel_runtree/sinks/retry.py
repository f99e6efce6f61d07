"""The retry policy of every driver.

| `Sink.write`         | The driver                                   |
|----------------------|----------------------------------------------|
| returns              | is done with the item                        |
| raises `Refused`     | gives the item up, and goes on with the next |
| raises anything else | pauses, and writes the item again            |

The pause doubles with each failure in a row. It is never shorter than what the destination asked for in `Retry-After`.

A live driver never gives a sink up, since its items wait in an outbox and hold up nothing else. A command has no
outbox and a user who is waiting, so it gives the sink up after `COMMAND_ATTEMPTS` failures in a row.
"""

from __future__ import annotations

import random

from otel_runtree.sinks.base import Refused, Unavailable

# Six attempts span three to six seconds, which outlasts the restart of a local receiver.
COMMAND_ATTEMPTS = 6
# A short first pause makes a dropped connection cheap. The longest bounds how late a recovery is noticed.
_FIRST_PAUSE, _LONGEST_PAUSE = 0.2, 15.0
# A mistaken header must not silence a sink for hours.
_LONGEST_RETRY_AFTER = 300.0
# The longest pause is reached well before this, and without a cap the power would overflow in a long outage.
_MAX_DOUBLINGS = 16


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
