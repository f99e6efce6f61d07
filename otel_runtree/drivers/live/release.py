"""Builds the item of a trace that is due. It touches no store, so the sidecar can run it in its worker processes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum

from msgspec.structs import replace

from otel_runtree.drivers.live.counts import Counts
from otel_runtree.drivers.live.stored import LastRelease, StoredTrace
from otel_runtree.drivers.live.topology import Topology, has_new_entries
from otel_runtree.model.finished import Feedback, FinishedTrace
from otel_runtree.model.span import Loss, Trace
from otel_runtree.pipeline.build import ItemBuilder

_SPAN_LIMIT_WARNING = "The trace passed max_spans or max_trace_mb. What came after is in an item of its own."
REMAINDER_WARNING = "earlier_spans", "Earlier spans of this run are in another item, so turns may be repeated here."


class Source(Enum):
    """Where the spans come from, which decides what can be known of a trace."""

    SIDECAR = "the ended spans of every process"
    EXPORTER = "the ended spans of one process and its forks"
    PROCESSOR = "the same, and also the spans that are running"

    def has_only_part(self, topology: Topology) -> bool:
        """True if another process has the rest of the trace, so that this item needs an id of its own."""
        if self is Source.PROCESSOR:
            return not topology.has_root
        # An exporter cannot tell a root that is still running from one that is elsewhere.
        return self is Source.EXPORTER and topology.is_under_remote_parent


@dataclass(slots=True)
class Release:
    """The outcome for one trace: its item, or the reason why it was skipped, or an error."""

    trace_id: str
    reason: str
    written: LastRelease
    finished: FinishedTrace | None = None
    skipped: str | None = None
    error: str | None = None
    is_unfinished: bool = False
    feedback: Sequence[Feedback] = ()

    def count(self, counts: Counts) -> None:
        counts.add("released", self.reason)
        if self.skipped:
            counts.add("skipped", self.skipped)
        if self.reason == "size" and self.is_unfinished:
            counts.warn("cut", "size", f"Trace {self.trace_id} was written before its end: see max_trace_mb")
        if self.error:
            counts.warn("skipped", "conversion_failed", f"Trace {self.trace_id} could not be converted: {self.error}")


@dataclass(frozen=True)
class Releaser:
    builder: ItemBuilder
    source: Source

    def release(self, trace_id: str, reason: str, stored: StoredTrace) -> Release | None:
        """None if the trace goes on waiting for a missing parent."""
        topology = Topology(stored.entries)
        if topology.has_gap and _waits_for_parent(reason, topology):
            return None
        if reason == "size" and (topology.has_running_spans or topology.has_gap):
            topology.losses.append(("span_limit", _SPAN_LIMIT_WARNING))
        if stored.is_remainder and topology.has_root:
            topology.losses.append(REMAINDER_WARNING)
        release = self._build(trace_id, reason, stored, topology)
        release.is_unfinished = topology.is_unfinished
        return release

    def _build(self, trace_id: str, reason: str, stored: StoredTrace, topology: Topology) -> Release:
        last = stored.written
        unchanged = LastRelease(last.revision, len(stored.entries), last.part)
        if not has_new_entries(stored):
            return Release(trace_id, reason, unchanged, skipped="nothing_new")
        is_part = stored.is_remainder or self.source.has_only_part(topology)
        follows_cut = is_part and any(
            type(entry) is Loss and entry.code == REMAINDER_WARNING[0] for entry in stored.entries
        )
        part = (last.part or (topology.remainder_name() if follows_cut else topology.part_name())) if is_part else None
        trace = Trace(trace_id, topology.records, last.revision + 1, part, sorted(set(topology.losses)))
        built = self.builder.build(trace)
        if isinstance(built, FinishedTrace):
            written = LastRelease(last.revision + 1, len(stored.entries), part)
            finished = replace(built, feedback=(), span_ids=topology.span_ids())
            return Release(trace_id, reason, written, finished, feedback=built.feedback)
        skipped = None if built.feedback else built.reason
        return Release(trace_id, reason, unchanged, skipped=skipped, feedback=built.feedback)


def _waits_for_parent(reason: str, topology: Topology) -> bool:
    if reason == "flush":  # A span with a remote parent has ended, but that does not prove that the trace has.
        return topology.is_under_remote_parent
    return reason in ("root", "remote_parent")
