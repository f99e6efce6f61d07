"""The protocol between delivery and a destination."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol, runtime_checkable

from otel_runtree.model.finished import Feedback, FinishedTrace


@runtime_checkable
class Sink(Protocol):
    """A destination. Only `write` is required; these are used when present:

    - `close()`: called once, after the last write.
    - `name: str`: names the sink in logs, metrics and the journal. It holds no secret.
    - `needs_spans: bool`: asks for `FinishedTrace.spans`. In a trace of over a megabyte, a span's `attributes` may be a
      mapping that is not a `dict`.
    - `settle_seconds: float`: the destination cannot update an item, so live delivery holds each back for this long
      and sends only its newest revision.

    `write` is called from one thread at a time. After any exception but `Refused` it is called again with the same
    trace, after a growing pause: a limited number of times in a command such as `convert`, and in a live driver
    until it succeeds or has kept failing while other items were taken. With `attach`, it is called in
    the process that attached, also for the runs of its forked children.
    """

    def write(self, trace: FinishedTrace) -> None: ...


@runtime_checkable
class StoresFeedback(Protocol):
    """A sink that can store scores that arrive after their item was written. Only our own sinks implement this."""

    def write_feedback(self, feedback: Sequence[Feedback]) -> None: ...


class Refused(Exception):
    """The destination will not take this item, however often it is asked."""


class Forgotten(Refused):
    """The run was erased from this destination, and is not to come back."""


class Unavailable(Exception):
    """The destination cannot take the item now."""

    def __init__(self, message: str, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class NoteStore(Protocol):
    """Where a sink records what it has sent of each item, so that a revision or a retry does not send it twice.

    Old notes are forgotten. They are kept in the journal.
    """

    def get(self, item_id: str, /) -> bytes | None: ...

    def __setitem__(self, item_id: str, note: bytes, /) -> None: ...
