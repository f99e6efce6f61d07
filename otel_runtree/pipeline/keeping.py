"""Prepares the records of a finished item for a folder that keeps them beside it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from io import BytesIO
from itertools import groupby, islice
from typing import Any

import zstandard

from otel_runtree.model.long_texts import LazyAttributes, in_groups
from otel_runtree.model.span import Record, Span, Trace
from otel_runtree.otlp.otlp_json import encode_logs, encode_traces
from otel_runtree.pipeline.privacy.redact import Redactor

# Only one request is in memory uncompressed at a time, and the agent's threads can run between two of them.
_RECORDS_PER_REQUEST, _LAZY_TEXT_PER_REQUEST = 32, 4 << 20
# A long run's calls each repeat megabytes of the one before, which the compressor sees only with so large a window.
_FOR_LONG_RUNS = zstandard.ZstdCompressionParameters.from_level(1, window_log=25, enable_ldm=True)


def kept_requests(traces: Sequence[Trace], redactor: Redactor, hidden_words: set[str]) -> bytes:
    """The redacted records as compressed lines of OTLP JSON. None of `hidden_words` is left in them."""
    is_long = any(isinstance(record.attributes, LazyAttributes) for trace in traces for record in trace.records)
    compressor = zstandard.ZstdCompressor(compression_params=_FOR_LONG_RUNS) if is_long else zstandard.ZstdCompressor(1)
    with compressor.stream_writer(frame := BytesIO(), closefd=False) as writer:
        for records in _batches(traces):
            request = _request(records, redactor)
            # JSON within an attribute may have escapes for all but ASCII, which only the masking itself sees through.
            if left := [word for word in hidden_words if not word.isascii() or word.encode() in request]:
                request = _request(records, redactor.also_masking(left))
            writer.write(request + b"\n")
    return frame.getvalue()


def _batches(traces: Sequence[Trace]) -> Iterator[list[Record]]:
    """The spans and then the log records, both in their order of arrival."""
    for trace in traces:
        for _, records in groupby(sorted(trace.records, key=lambda record: type(record) is not Span), type):
            while batch := list(islice(records, _RECORDS_PER_REQUEST)):
                yield from in_groups(batch, lambda record: record.attributes, _LAZY_TEXT_PER_REQUEST)


def _request(records: list[Any], redactor: Redactor) -> bytes:
    if type(records[0]) is Span:
        return encode_traces(list(map(redactor.span, records)))
    return encode_logs(list(map(redactor.log, records)))
