"""The format of a spool file, version 1: frames, each a header and one record in MessagePack.

The header begins with the spool's marker, which is random. A writer that was killed, or that met a full disk, leaves
half a frame, and the reader finds the next whole one by that marker.
"""

from __future__ import annotations

import struct
from typing import TypeAlias

from msgspec import MsgspecError, Struct, msgpack

from otel_runtree.model.span import LogRecord, Span

FILE_PREFIX = "spool1"
"""With `state`, the two files of a spool are named `spool1-<marker>-0` and `spool1-<marker>-1`."""
MARKER_SIZE = 8
HEADER = struct.Struct(f"<{MARKER_SIZE}sIII")
"""The marker, the record's length, the generation in which it was written, and the writer's process id."""
NO_PROCESS = 0
"""In place of the process id, this makes a span without an end time a newer snapshot, and not a start."""


class Lost(Struct, tag="lost"):
    """A span ended or a record was logged, but it could not be written."""

    trace_id: str
    span_id: str | None
    code: str
    message: str


class Exiting(Struct, tag="exiting"):
    """The writer will not end the spans that it has running."""


SpoolRecord: TypeAlias = Span | LogRecord | Lost | Exiting

decode_record = msgpack.Decoder(SpoolRecord).decode
UNREADABLE = MsgspecError, ValueError, RecursionError
