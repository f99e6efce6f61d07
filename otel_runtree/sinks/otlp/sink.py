"""Send a trace's new spans in requests that the receiver can take, and remember them."""

from __future__ import annotations

import logging
import math
from collections.abc import Sequence

import msgspec
from msgspec import Struct

from otel_runtree.finished import FinishedTrace
from otel_runtree.sinks.base import NoteStore, Refused
from otel_runtree.sinks.otlp.attributes import SpanAnnotator
from otel_runtree.sinks.otlp.over_http import HttpTransport
from otel_runtree.sinks.otlp.transport import TooLarge, Transport
from otel_runtree.sinks.otlp.unsent import OutgoingSpan, SentSpan, unsent_spans
from otel_runtree.sinks.settings import MAX_REQUEST_BYTES, SinkSettings
from otel_runtree.span import Span

logger = logging.getLogger(__name__)

_NOTE_VERSION = b"\x01"
# No receiver's size cap is this low. gRPC has one code for size and for quota, and splitting does not help a quota.
_SMALLEST_CAP = 16 << 10


class _Parcel(Struct):
    """Spans that travel together."""

    outgoing: OutgoingSpan
    spans: list[Span]


class OtlpSink:
    needs_spans = True

    def __init__(self, url: str, settings: SinkSettings, notes: NoteStore) -> None:
        self._transport = _open_transport(url, settings)
        self.name = f"otlp+{self._transport.name}"
        self._batch_bytes = settings.otlp_batch_bytes
        self._notes = notes
        self._last_warning = ""

    def write(self, trace: FinishedTrace) -> None:
        item = trace.item
        if not trace.spans:
            raise Refused("this item was not made from spans, so there is nothing to send as OTLP")
        # OTLP forbids retrying a partial success. The same revision comes again only when the user sends it again.
        sent = {key: one for key, one in self._load_sent(item.id).items() if one.doubted_in != item.revision}
        annotator = SpanAnnotator(trace)
        parcels = [_Parcel(outgoing, annotator.spans(outgoing)) for outgoing in unsent_spans(trace, sent)]
        if not parcels and not sent:
            raise Refused("no ended span of this item has arrived, so there is nothing to send as OTLP yet")
        if not parcels:
            return
        try:
            losses = self._send(parcels, sent, item.revision)
        finally:
            self._notes[item.id] = _NOTE_VERSION + msgspec.msgpack.encode(sent)
        if losses:
            raise Refused(losses[0] + (f" (and {len(losses) - 1} more such requests)" if losses[1:] else ""))

    def close(self) -> None:
        self._transport.close()

    def _load_sent(self, item_id: str) -> dict[str, SentSpan]:
        if (stored := self._notes.get(item_id)) is None:
            return {}
        if not stored.startswith(_NOTE_VERSION):
            raise Refused("a newer otel-runtree has sent part of this item; upgrade to send the rest")
        return msgspec.msgpack.decode(stored[1:], type=dict[str, SentSpan])

    def _send(self, parcels: Sequence[_Parcel], sent: dict[str, SentSpan], revision: int) -> list[str]:
        """Add to `sent` what goes out. Returns the losses that did not stop the other requests."""
        losses = []
        # A stack, so the root goes last, as from an SDK: receivers take its arrival for the end of the trace.
        waiting = [parcels]
        while waiting:
            batch = waiting.pop()
            spans = [span for parcel in batch for span in parcel.spans]
            request = self._encode(spans)
            if len(batch) > 1 and len(request) > self._batch_bytes:
                waiting += _split(batch, len(request) // self._batch_bytes + 1)
                continue
            try:
                rejection = self._export(request)
            except TooLarge as refusal:
                if len(request) < _SMALLEST_CAP:
                    raise
                if len(batch) > 1:
                    waiting += _split(batch, 2)
                else:
                    losses.append(f"span {spans[0].span_id} is too large, at {len(request):,} bytes: {refusal}")
                continue
            for parcel in batch:
                outgoing = parcel.outgoing
                sent[outgoing.key] = SentSpan(outgoing.kind, outgoing.tokens, revision if rejection else None)
            if rejection:
                losses.append(rejection)
        return losses

    def _encode(self, spans: Sequence[Span]) -> bytes:
        try:
            return self._transport.encode(spans)
        except ValueError as error:
            raise Refused(f"these spans do not fit OTLP's types: {error}") from None

    def _export(self, request: bytes) -> str | None:
        """Returns the receiver's complaint, if it rejected some of the spans."""
        if len(request) > MAX_REQUEST_BYTES:
            raise TooLarge(f"an OTLP request holds at most {MAX_REQUEST_BYTES >> 20} MiB")
        partial = self._transport.send(request)
        if partial.rejected_spans:
            return f"{self._transport.name} rejected {partial.rejected_spans} of the spans: {partial.error_message}"
        if partial.error_message not in ("", self._last_warning):
            self._last_warning = partial.error_message
            logger.warning("%s took the spans, with a warning: %s", self._transport.name, partial.error_message)
        return None


def _split(batch: Sequence[_Parcel], parts: int) -> list[Sequence[_Parcel]]:
    step = math.ceil(len(batch) / parts)
    return [batch[start : start + step] for start in range(0, len(batch), step)]


def _open_transport(url: str, settings: SinkSettings) -> Transport:
    scheme, _, rest = url.partition("://")
    scheme = scheme.lower().removeprefix("otlp+")
    if scheme.startswith("grpc"):
        from otel_runtree.sinks.otlp.over_grpc import GrpcTransport

        return GrpcTransport(f"{scheme}://{rest}", settings)
    return HttpTransport(f"{scheme}://{rest}", settings)
