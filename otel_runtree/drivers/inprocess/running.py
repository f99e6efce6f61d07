"""The spans that have started in this process and not yet ended."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress

from msgspec import Struct, field
from msgspec.structs import replace
from opentelemetry.sdk.trace import ReadableSpan

from otel_runtree.drivers.live.release import TraceVisibility
from otel_runtree.drivers.live.topology import Topology
from otel_runtree.model.span import Span
from otel_runtree.sources.sdk import read_span


class _RunningTrace(Struct):
    has_root: bool = False
    spans: dict[int, ReadableSpan] = field(default_factory=dict)
    top_spans: set[int] = field(default_factory=set)
    """The running spans that have no parent in this process. The trace has ended here once they have."""


_NONE_RUNNING = _RunningTrace()


def snapshots(running: Iterable[ReadableSpan]) -> list[Span]:
    """The running spans as they stand. One that cannot be read is left out here, and reported when it ends.

    A span counts as running until its end has come through the queue, since its last children may still be in there.
    """
    spans = []
    for span in running:
        with suppress(Exception):
            spans.append(replace(read_span(span), end_ns=None))
    return spans


class RunningSpans(TraceVisibility):
    """The running spans by trace. An exporter does not see spans start, so for it this stays empty."""

    def __init__(self, *, sees_starts: bool, forked: bool) -> None:
        self.sees_starts = sees_starts
        self.count = 0
        self._forked = forked
        self.traces: OrderedDict[int, _RunningTrace] = OrderedDict()
        """Oldest first."""
        self._changed: dict[int, None] = {}

    def sees_only_part(self, topology: Topology) -> bool:
        # An exporter cannot tell a root that is still running from one that was started before a fork.
        return not topology.has_root if self.sees_starts or self._forked else topology.is_under_remote_parent

    def unended(self, trace_id: str) -> Sequence[Span]:
        running = self.traces.get(int(trace_id, 16))
        return snapshots(running.spans.values()) if running else ()

    def start(self, span: ReadableSpan, trace_id: int, span_id: int, is_stored: Callable[[str], bool]) -> None:
        parent = span.parent
        is_top = parent is None
        if (running := self.traces.get(trace_id)) is None:
            # The first span of a trace is a top span too if its parent began before a fork, or before `attach`.
            is_top = is_top or not (trace_id in self._changed or is_stored(f"{trace_id:032x}"))
            running = self.traces[trace_id] = _RunningTrace(has_root=parent is None)
        # Under a root of our own, a remote parent only means that the context went through a queue or a request.
        if is_top or (parent is not None and parent.is_remote and not running.has_root):
            running.top_spans.add(span_id)
        running.spans[span_id] = span
        self.count += 1
        self._changed[trace_id] = None

    def end(self, trace_id: int, span_id: int) -> None:
        self._changed[trace_id] = None
        if (running := self.traces.get(trace_id)) is not None and running.spans.pop(span_id, None) is not None:
            self.count -= 1
            running.top_spans.discard(span_id)
            if not running.spans:
                del self.traces[trace_id]

    def touch(self, trace_id: int) -> None:
        """Have `changes` report this trace again, if it is running."""
        if trace_id in self.traces:
            self._changed[trace_id] = None

    def changes(self, except_for: int | None) -> Iterator[tuple[str, int, bool]]:
        """For each trace that changed: its id, how many of its spans are running, and whether a top span is.

        The change of the trace `except_for` is kept for a later call.
        """
        changed, self._changed = self._changed, {}
        for trace_id in changed:
            if trace_id == except_for:
                self._changed[trace_id] = None
                continue
            running = self.traces.get(trace_id, _NONE_RUNNING)
            yield f"{trace_id:032x}", len(running.spans), bool(running.top_spans)

    def abandon(self, trace_id: int) -> None:
        self._changed.pop(trace_id, None)
        self.count -= len(self.traces.pop(trace_id, _NONE_RUNNING).spans)

    def ended_without_event(self) -> list[ReadableSpan]:
        """The spans that have ended, but whose end event was dropped because the queue was full."""
        return [span for running in self.traces.values() for span in running.spans.values() if span.end_time]
