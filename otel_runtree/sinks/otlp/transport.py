"""What the sink asks of gRPC and of HTTP."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTracePartialSuccess

from otel_runtree.sinks.base import Refused
from otel_runtree.span import Span


class TooLarge(Refused):
    """A smaller request may be taken."""


class Transport(Protocol):
    name: str

    def encode(self, spans: Sequence[Span], /) -> bytes: ...

    def send(self, request: bytes, /) -> ExportTracePartialSuccess:
        """Make one attempt, or raise Unavailable or Refused. Retrying is delivery's job."""

    def close(self) -> None: ...
