"""What the journal knows of a trace.

A trace is open until it is released, which means that its item is built. It is then retained, so that a late span can
revise the item, and finally it expires. Of an expired trace only digests stay, by which a span that is sent again is
dropped, and a new one becomes a part: an item of its own, whose id is the trace's with a suffix.
"""

from __future__ import annotations

from collections.abc import Sequence
from enum import IntEnum

from msgspec import Struct

from otel_runtree.model.span import Span, TraceEntry, is_score


class TopSpan(IntEnum):
    """The kinds of top span: none, one with a remote parent, or the root. The journal stores the numbers."""

    NONE = 0
    REMOTE = 1
    ROOT = 2

    @classmethod
    def of(cls, span: Span) -> TopSpan:
        return cls.ROOT if span.parent_id is None else cls.REMOTE if span.parent_is_remote else cls.NONE


class TraceTotals(Struct, gc=False):
    """What the assembler is told about a stored trace."""

    trace_id: str
    records: int = 0
    size: int = 0
    """The bytes of its entries before compression, with replayed history counted once."""
    top: TopSpan = TopSpan.NONE
    """The kind of top span that has ended."""
    revision: int = 0
    spans: int = 0
    """How many of the records are spans that have ended."""
    running: int | None = None
    """How many spans have started and not ended, or None if the driver does not see spans start."""
    top_running: bool = False

    def count(self, entries: Sequence[TraceEntry], size: int) -> None:
        self.records += len(entries)
        self.size += size
        for entry in entries:
            if type(entry) is Span and entry.end_ns is not None:
                self.spans += 1
                if entry.parent_id is None or entry.parent_is_remote:
                    self.top = max(self.top, TopSpan.of(entry))
        # A trace that has only scores so far has probably been written and has expired, so no root is waited for. If
        # the scores came early instead, the trace's spans follow as usual.
        if self.records == len(entries) and all(map(is_score, entries)):
            self.top = max(self.top, TopSpan.REMOTE)


class LastRelease(Struct, gc=False):
    """What was written when the trace was last released."""

    revision: int = 0
    entries: int = 0
    """How many entries that item covered. Entries are kept in order of arrival, so the later ones are new."""
    part: str | None = None


class StoredTrace(Struct):
    entries: list[TraceEntry]
    written: LastRelease
    is_remainder: bool = False
    """True if earlier spans of this trace have expired, so that these must not replace its item."""
