"""One OTLP request, from its body to the chunks that the journal stores."""

from __future__ import annotations

from collections import defaultdict
from concurrent.futures import Future
from contextlib import closing, suppress
from dataclasses import dataclass, field

from google.protobuf.message import Message

from otel_runtree.drivers.live.journal.codec import Chunk, chunk_of
from otel_runtree.drivers.sidecar.bodies import Body
from otel_runtree.drivers.sidecar.responses import LOGS, TRACES, ErrorStatus, Rejection, Signal
from otel_runtree.model.span import Loss, TraceEntry
from otel_runtree.otlp import otlp_json, otlp_proto, splitting
from otel_runtree.otlp.coding_sessions import Join, LiveSessions
from otel_runtree.otlp.decoded import Decoded
from otel_runtree.sinks.otlp.loop import is_own_export

PROTOBUF, JSON = "application/x-protobuf", "application/json"
_SPLITTERS = {PROTOBUF: splitting.protobuf_pieces, JSON: splitting.json_pieces}
_DECODERS = {
    (PROTOBUF, TRACES): otlp_proto.decode_traces,
    (PROTOBUF, LOGS): otlp_proto.decode_logs,
    (JSON, TRACES): otlp_json.decode_traces,
    (JSON, LOGS): otlp_json.decode_logs,
}


@dataclass(slots=True)
class Request:
    signal: Signal
    content_type: str
    encoding: str | None
    body: Body
    response: Future[Message] = field(default_factory=Future)

    chunks: list[Chunk] = field(default_factory=list)
    joins: list[Join] = field(default_factory=list)
    records: int = 0
    looped: int = 0
    """Records that this process itself exported. They are left out."""
    untraced: int = 0
    unreadable: int = 0
    first_problem: str = ""

    def decompress(self, max_size: float) -> bool:
        """Decompress the body. Return False, with nothing changed, if it then has more than `max_size` bytes."""
        if (
            self.encoding
            and self.body.size <= max_size
            and (decompressed := self.body.decompressed(self.encoding, max_size))
        ):
            self.body.close()
            self.body, self.encoding = decompressed, None
        return not self.encoding and self.body.size <= max_size

    def decode(self, max_records: int, sessions: LiveSessions) -> None:
        """Fill in the chunks and the counts from the decompressed body, or raise a Rejection."""
        try:
            with closing(self.body), suppress(StopIteration):
                remaining_pieces = _SPLITTERS[self.content_type](self.body.file, self.signal.name, max_records)
                while True:
                    # A `for` or a `map` would hold on to the piece while it is decoded, and it may be one huge span.
                    self._add(_DECODERS[self.content_type, self.signal](next(remaining_pieces)), sessions)
                    if self.records + self.looped + self.untraced + self.unreadable > max_records:
                        raise splitting.too_many_records(max_records)
        except splitting.RequestTooLarge as error:
            raise Rejection(ErrorStatus.TOO_LARGE, f"{error}; send smaller batches") from None
        except (OSError, MemoryError) as error:
            raise Rejection(ErrorStatus.UNAVAILABLE, f"cannot read the request now ({error!r}); try again") from None
        except Exception as error:
            raise Rejection(ErrorStatus.UNDECODABLE, f"cannot decode the request: {error}") from None

    def _add(self, decoded: Decoded, sessions: LiveSessions) -> None:
        records = [record for record in decoded.records if not is_own_export(record.origin)]
        traces: dict[str, list[TraceEntry]] = defaultdict(list)
        records = sessions.assign_trace_ids(records)
        self.joins += sessions.joins(records)
        for record in records:
            traces[record.trace_id].append(record)
        for rejected in decoded.rejected:
            self.first_problem = self.first_problem or str(rejected)
            if rejected.trace_id:
                traces[rejected.trace_id].append(Loss(rejected.trace_id, "unreadable_span", str(rejected)))
        self.chunks += [chunk_of(trace_id, entries, is_packed=True) for trace_id, entries in traces.items()]
        self.records += len(records)
        self.looped += len(decoded.records) - len(records)
        self.untraced += decoded.untraced
        self.unreadable += len(decoded.rejected)
