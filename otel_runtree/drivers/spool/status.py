"""What the engine tells the agents through shared memory, and how they judge a flush from it."""

from __future__ import annotations

import struct
import time
from zlib import crc32

import msgspec
from msgspec import Struct

from otel_runtree.drivers.live import clock
from otel_runtree.drivers.spool.spool import Spool

# The status is preceded by its length and its checksum, by which a reader notices that it is just being rewritten.
_PREFIX = struct.Struct("<II")
_MAX_READ_ATTEMPTS = 100
# With `state` the journal keeps a backlog for the next start, so a target that has failed is waited for only briefly.
_PATIENCE_AFTER_FAILURE = 0.5


class Waiting(Struct):
    """The items in one target's outbox."""

    items: int
    since: float


class Status(Struct):
    starts: int = 0
    """How many engines have got as far as opening the journal and the targets."""
    counts: dict[tuple[str, str], int] = {}
    flushed: float = 0.0
    """Every flush that began up to this time has its items in the outboxes."""
    queued_until: float = 0.0
    """Those items have waited since this time or longer, by the clock of `Waiting.since`."""
    save_answered: float = 0.0
    """The latest `Control.save_wanted_at` that has been answered."""
    waiting: dict[str, Waiting] = {}
    logged: int = 0
    log: list[tuple[int, str]] = []
    """The level and message of the latest of the helper's `logged` records."""
    has_ended: bool = False


_encode, _decode = msgspec.msgpack.Encoder().encode, msgspec.msgpack.Decoder(Status).decode


def publish(spool: Spool, status: Status) -> None:
    data = _encode(status)
    prefixed = _PREFIX.pack(len(data), crc32(data)) + data
    if spool.status_memory[: _PREFIX.size] != prefixed[: _PREFIX.size]:
        spool.status_memory[: len(prefixed)] = prefixed


def read_status(spool: Spool) -> Status:
    for _ in range(_MAX_READ_ATTEMPTS):
        length, checksum = _PREFIX.unpack_from(spool.status_memory)
        if crc32(data := bytes(spool.status_memory[_PREFIX.size : _PREFIX.size + length])) == checksum:
            return _decode(data) if data else Status()
        time.sleep(0)
    return Status()


class Flush:
    """Follows one flush. It is over when its items are delivered, or when `patience` seconds pass without progress.

    Only progress with its own items counts. Otherwise a busy sibling process could keep it waiting on a dead target.
    """

    def __init__(self, spool: Spool, patience: float, *, gives_up_on_failure: bool) -> None:
        self._spool = spool
        self._patience = patience
        self._gives_up_on_failure = gives_up_on_failure
        self.began = self._progress_at = clock.monotonic()
        self._counts = self._first_counts = read_status(spool).counts
        self._failing: set[str] = set()
        self._queued_until: float | None = None
        self.undelivered: dict[str, int] | None = None
        """The backlog of each target that still lacks an item of this flush. None until all are converted."""

    @property
    def has_succeeded(self) -> bool:
        return self.undelivered == {}

    def is_over(self, status: Status) -> bool:
        now = clock.monotonic()
        if self._queued_until is None and status.flushed >= self.began:
            self._queued_until, self._progress_at = status.queued_until, now
        if self._queued_until is None:
            self._progress_at = max(self._progress_at, min(now, self._spool.control.busy_until))
        else:
            waiting = status.waiting.items()
            self.undelivered = {name: rest.items for name, rest in waiting if rest.since <= self._queued_until}
            # An item that was saved for a later agent has left its outbox too, but has not been delivered.
            for (outcome, name), total in status.counts.items():
                if outcome == "saved" and (saved := total - self._first_counts.get((outcome, name), 0)):
                    self.undelivered[name] = self.undelivered.get(name, 0) + saved
        for name in status.waiting if self.undelivered is None else self.undelivered:
            if any(self._has_grown(status, outcome, name) for outcome in ("delivered", "refused", "erased")):
                self._progress_at = now
                self._failing.discard(name)
            elif self._has_grown(status, "failures", name):
                self._failing.add(name)
        self._counts = status.counts
        is_failing = self._gives_up_on_failure and self.undelivered and self._failing.issuperset(self.undelivered)
        patience = min(self._patience, _PATIENCE_AFTER_FAILURE) if is_failing else self._patience
        return self.has_succeeded or status.has_ended or now > self._progress_at + patience

    def _has_grown(self, status: Status, name: str, target: str) -> bool:
        return status.counts.get((name, target), 0) > self._counts.get((name, target), 0)
