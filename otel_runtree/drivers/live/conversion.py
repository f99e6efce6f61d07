"""Turns the stored chunks of a trace into packed items. It knows nothing of the journal or the targets."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from queue import SimpleQueue
from typing import Protocol

import msgspec

from otel_runtree.drivers.live.compact import Compactor
from otel_runtree.drivers.live.counts import describe_error
from otel_runtree.drivers.live.journal import codec
from otel_runtree.drivers.live.journal.history import HistoryReader
from otel_runtree.drivers.live.release import Release, Releaser
from otel_runtree.drivers.live.stored import LastRelease, StoredTrace
from otel_runtree.model.finished import narrowed


class TraceHeader(msgspec.Struct):
    trace_id: str
    is_large: bool
    written: LastRelease = msgspec.field(default_factory=LastRelease)
    is_remainder: bool = False


class Outcome(msgspec.Struct):
    release: Release | None = None
    """None if the trace waits for a missing parent, or is damaged. The item is not in it, but in the fields below."""
    damage: str | None = None
    item_id: str = ""
    item: bytes = b""
    """The packed item. The next two are set only if a sink forwards the spans, or a folder keeps them."""
    item_with_spans: bytes = b""
    item_with_kept: bytes = b""


@dataclass(eq=False)
class Job:
    header: TraceHeader
    chunks: Iterable[bytes]
    reason: str
    """Why the trace is released. Reading the chunks may change it to `size`."""

    def chunks_then_reason(self) -> Iterator[bytes | str]:
        yield from self.chunks
        yield self.reason


@dataclass(eq=False)
class Batch:
    """A finished batch has `outcomes`, or the cause of its worker's `death`, or neither if the journal failed."""

    jobs: list[Job]
    outcomes: list[Outcome] = field(default_factory=list)
    death: str | None = None


class Workers(Protocol):
    """Whatever converts batches: the sidecar's processes, or the thread that dispatches them."""

    size: int
    finished: SimpleQueue[Batch]

    def ready(self) -> int: ...

    def grow(self) -> None: ...

    def submit(self, batch: Batch) -> None: ...


class InlineWorker:
    """Converts each batch before `submit` returns. `before_each` is told of every trace as its turn comes."""

    size = 1

    def __init__(self, releaser: Releaser, before_each: Callable[[TraceHeader], object]) -> None:
        self._releaser = releaser
        self._before_each = before_each
        self.finished: SimpleQueue[Batch] = SimpleQueue()

    def ready(self) -> int:
        return 1

    def grow(self) -> None:
        pass

    def submit(self, batch: Batch) -> None:
        try:
            batch.outcomes = [self._convert(job) for job in batch.jobs]
        finally:
            self.finished.put(batch)

    def _convert(self, job: Job) -> Outcome:
        self._before_each(job.header)
        return convert(self._releaser, job.header, job.chunks_then_reason().__next__)


def convert(releaser: Releaser, header: TraceHeader, receive: Callable[[], bytes | str]) -> Outcome:
    """`receive` gives the trace's chunks, and then the reason for its release."""
    stored, damage = StoredTrace([], header.written, header.is_remainder), None
    history, compactor = HistoryReader(), Compactor() if header.is_large else None
    while isinstance(packed := receive(), bytes):
        try:
            stored.entries += map(compactor.compact, history.unpack(packed)) if compactor else history.unpack(packed)
        except codec.DECODE_ERRORS as error:
            damage = str(error)
    if damage:
        return Outcome(damage=damage)
    reason: str = packed
    try:
        release = releaser.release(header.trace_id, reason, stored)
        del stored, history, compactor
        if not (release and (finished := release.finished)):
            return Outcome(release)
        release.finished = None
        with_spans = codec.pack(narrowed(finished, spans=True)) if finished.spans else b""
        with_kept = codec.pack(narrowed(finished, kept=True)) if finished.kept else b""
        return Outcome(release, None, finished.item.id, codec.pack(narrowed(finished)), with_spans, with_kept)
    except BaseException as error:  # Even a predicate's sys.exit() is only that trace's failure.
        return Outcome(Release(header.trace_id, reason, LastRelease(), error=describe_error(error)))
