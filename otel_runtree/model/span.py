"""What goes in: spans and log records, whatever they were read from.

Ids are lower-case hex and times are nanoseconds since the epoch. An attribute value is None, a bool, int, float or
str, bytes, a list or tuple of values, or a dict of them. Records are never changed once a source has yielded them.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

from msgspec import Struct

Attributes: TypeAlias = dict[str, Any]

STATUS_UNSET, STATUS_OK, STATUS_ERROR = 0, 1, 2
KIND_UNSPECIFIED, KIND_INTERNAL, KIND_SERVER, KIND_CLIENT, KIND_PRODUCER, KIND_CONSUMER = range(6)
FLAG_REMOTENESS_KNOWN, FLAG_PARENT_IS_REMOTE = 0x100, 0x200
# The event that records a score, and the attribute that every score has.
EVALUATION, EVALUATION_NAME = "gen_ai.evaluation.result", "gen_ai.evaluation.name"
# A record whose ids were replaced on reading has the original ones in these attributes, and perhaps its source's name.
SOURCE_TRACE_ID, SOURCE_SPAN_ID = "runtree.source.trace_id", "runtree.source.span_id"
SOURCE_FORMAT = "runtree.source.format"


class Origin(Struct, frozen=True, gc=False, omit_defaults=True):
    """The resource and instrumentation scope of a record. Records of one batch share one instance."""

    resource: Attributes = {}
    scope_name: str = ""
    scope_version: str = ""
    scope_attributes: Attributes = {}
    resource_schema_url: str = ""
    scope_schema_url: str = ""


NO_ORIGIN = Origin()


class Event(Struct, gc=False, omit_defaults=True):
    name: str
    time_ns: int = 0
    attributes: Attributes = {}


class Link(Struct, gc=False, omit_defaults=True):
    trace_id: str
    span_id: str
    attributes: Attributes = {}
    trace_state: str = ""
    flags: int = 0


class Span(Struct, gc=False, omit_defaults=True, tag="span"):
    trace_id: str
    span_id: str
    parent_id: str | None
    name: str
    start_ns: int
    end_ns: int | None
    """None for a span that never ended."""
    attributes: Attributes = {}
    events: Sequence[Event] = ()
    status: int = STATUS_UNSET
    status_message: str = ""
    kind: int = KIND_INTERNAL
    flags: int = 0
    origin: Origin = NO_ORIGIN
    links: Sequence[Link] = ()
    trace_state: str = ""
    dropped_attributes: int = 0
    dropped_events: int = 0
    dropped_links: int = 0
    problems: Sequence[str] = ()
    """What the source could not read of this span. Each becomes a warning on the item."""

    @property
    def parent_is_remote(self) -> bool:
        return bool(self.flags & FLAG_PARENT_IS_REMOTE)


class LogRecord(Struct, gc=False, omit_defaults=True, tag="log"):
    trace_id: str
    span_id: str | None
    time_ns: int
    """The time of the event, or else the time at which it was observed."""
    event_name: str = ""
    body: Any = None
    attributes: Attributes = {}
    origin: Origin = NO_ORIGIN


Record: TypeAlias = Span | LogRecord


def is_score(record: object) -> bool:
    """True for a log record or a span that is an evaluation's result."""
    return isinstance(record, Span | LogRecord) and EVALUATION_NAME in record.attributes


class Unreadable(Struct, frozen=True):
    """A file, line or span that a source had to skip."""

    place: str
    cause: str
    trace_id: str | None = None
    """Set when the loss is known to belong to one trace, whose item then carries a warning."""

    def __str__(self) -> str:
        return f"{self.place}: {self.cause}"


class Loss(Struct, frozen=True, tag="loss"):
    """A record that part of a trace was dropped or unreadable. It is stored with the trace and becomes a warning."""

    trace_id: str
    code: str
    message: str


TraceEntry: TypeAlias = Span | LogRecord | Loss


class Trace(Struct):
    """The records of one trace as a driver releases them: in any order, repeats allowed."""

    trace_id: str
    records: Sequence[Record]
    revision: int = 1
    part: str | None = None
    """The top span's id, when this process is known to hold only a part of the trace."""
    losses: Sequence[tuple[str, str]] = ()
    """A warning code and a message for whatever the driver knows to be missing. Any loss makes the item incomplete."""
    caller: tuple[str, str] | None = None
    """The trace id and span id of the call that started this trace, where links are followed."""
