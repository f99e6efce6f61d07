"""Sends a trace's new spans in requests that the receiver can take, and notes which spans were sent."""

from __future__ import annotations

import logging
import math
from collections import OrderedDict
from collections.abc import Sequence

import msgspec

from otel_runtree.model.finished import FinishedTrace
from otel_runtree.model.long_texts import in_groups
from otel_runtree.model.span import Span
from otel_runtree.sinks.base import NoteStore, Refused
from otel_runtree.sinks.http import TooLarge
from otel_runtree.sinks.otlp.attributes import SpanAnnotator
from otel_runtree.sinks.otlp.over_http import HttpTransport
from otel_runtree.sinks.otlp.unsent import OutgoingSpan, SentSpan, unsent_spans
from otel_runtree.sinks.settings import MAX_REQUEST_BYTES, SinkSettings

logger = logging.getLogger(__name__)

_NOTE_VERSION = b"\x01"
# gRPC has one code for a size limit and for a quota. No receiver's size limit is this low, so the refusal of a smaller
# request is for a quota, and splitting it would not help.
_SMALLEST_SIZE_LIMIT = 16 << 10
# Without a journal the notes may take this much memory, counting what Python spends on each.
_MAX_NOTE_BYTES, _NOTE_OVERHEAD = 16 << 20, 180
_decode_sent = msgspec.msgpack.Decoder(dict[str, SentSpan]).decode


class OtlpSink:
    needs_spans = True

    def __init__(self, url: str, settings: SinkSettings, notes: NoteStore | None) -> None:
        url = url.partition("+")[2]
        if url.lower().startswith("grpc"):
            from otel_runtree.sinks.otlp.over_grpc import GrpcTransport  # Importing gRPC is slow.

            self._transport: GrpcTransport | HttpTransport = GrpcTransport(url, settings)
        else:
            self._transport = HttpTransport(url, settings)
        self.name = f"otlp+{self._transport.name}"
        self._batch_bytes = settings.otlp_batch_bytes
        self._notes = MemoryNotes() if notes is None else notes
        self._last_warning = ""

    def write(self, trace: FinishedTrace) -> None:
        item = trace.item
        if not trace.spans:
            raise Refused("this item was not made from spans, so there is nothing to send as OTLP")
        # OTLP forbids retrying a partial success, so its spans count as sent. But the same revision comes again only
        # if the user asks for that with `refused --retry`, and then they are sent once more.
        sent = {key: span for key, span in self._load_sent(item.id).items() if span.partial_success_in != item.revision}
        if not (unsent := unsent_spans(trace, sent)):
            if sent:
                return
            raise Refused("no ended span of this item has arrived, so there is nothing to send as OTLP yet")
        try:
            # The root goes last, as it does from an SDK. Receivers take it for the end of the trace.
            groups = list(in_groups(unsent, lambda outgoing: outgoing.placed.span.attributes, self._batch_bytes))
            annotator = SpanAnnotator(trace)
            losses = [loss for group in reversed(groups) for loss in self._send(annotator, group, sent, item.revision)]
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
        return _decode_sent(stored[1:])

    def _send(
        self, annotator: SpanAnnotator, unsent: list[OutgoingSpan], sent: dict[str, SentSpan], revision: int
    ) -> list[str]:
        """Send the spans and add them to `sent`. Return a message for each loss that did not stop the others."""
        losses = []
        annotated = {outgoing.key: annotator.spans(outgoing) for outgoing in unsent}
        # A batch that is too large is split. Its parts wait on a stack, so the one with the root is sent last.
        waiting = [unsent]
        while waiting:
            batch = waiting.pop()
            spans = [span for outgoing in batch for span in annotated[outgoing.key]]
            request = self._encode(spans)
            if len(batch) > 1 and len(request) > self._batch_bytes:
                waiting += _split(batch, len(request) // self._batch_bytes + 1)
                continue
            try:
                rejection = self._export(request)
            except TooLarge as refusal:
                if len(request) < _SMALLEST_SIZE_LIMIT:
                    raise
                if len(batch) > 1:
                    waiting += _split(batch, 2)
                else:
                    losses.append(f"span {spans[0].span_id} is too large, at {len(request):,} bytes: {refusal}")
                continue
            for outgoing in batch:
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


def _split(batch: list[OutgoingSpan], parts: int) -> list[list[OutgoingSpan]]:
    step = math.ceil(len(batch) / parts)
    return [batch[start : start + step] for start in range(0, len(batch), step)]


class MemoryNotes:
    """The `NoteStore` where there is no journal. When it is full, it forgets the oldest notes."""

    def __init__(self, max_bytes: int = _MAX_NOTE_BYTES) -> None:
        self._notes: OrderedDict[str, bytes] = OrderedDict()
        self._free_bytes = max_bytes

    def get(self, item_id: str, /) -> bytes | None:
        return self._notes.get(item_id)

    def __setitem__(self, item_id: str, note: bytes, /) -> None:
        if (old := self._notes.pop(item_id, None)) is not None:
            self._free_bytes += _size(item_id, old)
        self._notes[item_id] = note
        self._free_bytes -= _size(item_id, note)
        while self._free_bytes < 0 and len(self._notes) > 1:
            self._free_bytes += _size(*self._notes.popitem(last=False))


def _size(item_id: str, note: bytes) -> int:
    return len(item_id) + len(note) + _NOTE_OVERHEAD
