"""The responses to an OTLP request, in terms that both gRPC and HTTP can express."""

from __future__ import annotations

import hmac
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum

from google.protobuf.message import Message
from google.rpc import code_pb2, error_details_pb2, status_pb2
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceResponse
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from otel_runtree.model.jsontext import mend_surrogates

# Senders are told to retry after this many seconds, since an overload such as a burst of requests is often brief.
RETRY_SECONDS = 1
# At shutdown, requests that are under way get this many seconds to be answered.
STOP_GRACE = 2
TOO_SLOW = "the request did not arrive within read_timeout"
# gRPC carries the message in a header, whose size clients limit.
_MAX_MESSAGE_LENGTH = 500


class ErrorStatus(Enum):
    """The HTTP status and the gRPC code that OTLP prescribes. Senders retry `UNAVAILABLE`, and most `TIMED_OUT`."""

    UNDECODABLE = 400, code_pb2.INVALID_ARGUMENT
    UNAUTHENTICATED = 401, code_pb2.UNAUTHENTICATED
    TIMED_OUT = 408, code_pb2.DEADLINE_EXCEEDED
    TOO_LARGE = 413, code_pb2.RESOURCE_EXHAUSTED
    UNSUPPORTED = 415, code_pb2.INVALID_ARGUMENT
    UNAVAILABLE = 503, code_pb2.UNAVAILABLE

    def __init__(self, http_status: int, grpc_code: int) -> None:
        self.http_status = http_status
        self.grpc_code = grpc_code


class Rejection(Exception):
    """The whole request is turned down, and nothing of it was stored."""

    def __init__(self, error_status: ErrorStatus, message: str) -> None:
        super().__init__(mend_surrogates(message[:_MAX_MESSAGE_LENGTH]))
        self.error_status = error_status

    def status(self) -> Message:
        status = status_pb2.Status(code=self.error_status.grpc_code, message=str(self))
        if self.error_status is ErrorStatus.UNAVAILABLE:
            status.details.add().Pack(error_details_pb2.RetryInfo(retry_delay={"seconds": RETRY_SECONDS}))
        message: Message = status
        return message


@dataclass(frozen=True, eq=False)
class Signal:
    name: str
    path: str
    grpc_service: str
    response: Callable[..., Message]
    rejected_field: str

    def export_response(self, rejected: int, why: str) -> Message:
        partial_success = {self.rejected_field: rejected, "error_message": mend_surrogates(why[:_MAX_MESSAGE_LENGTH])}
        return self.response(partial_success=partial_success) if rejected else self.response()


_COLLECTOR = "opentelemetry.proto.collector"
TRACES = Signal(
    "spans", "/v1/traces", f"{_COLLECTOR}.trace.v1.TraceService", ExportTraceServiceResponse, "rejected_spans"
)
LOGS = Signal(
    "logs", "/v1/logs", f"{_COLLECTOR}.logs.v1.LogsService", ExportLogsServiceResponse, "rejected_log_records"
)


def check_token(token: str | None, authorization: str) -> None:
    if token is None:
        return
    scheme, _, presented = authorization.partition(" ")
    if scheme.lower() != "bearer" or not hmac.compare_digest(
        presented.strip().encode(errors="replace"), token.encode()
    ):
        raise Rejection(ErrorStatus.UNAUTHENTICATED, "send the sidecar's token as `Authorization: Bearer TOKEN`")
