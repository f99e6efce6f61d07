"""OTLP/gRPC."""

from __future__ import annotations

from contextlib import suppress

import grpc
from google.protobuf.message import DecodeError
from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2

from otel_runtree.model.settings import SettingError
from otel_runtree.otlp import otlp_proto
from otel_runtree.sinks.base import Refused, Unavailable
from otel_runtree.sinks.http import TooLarge, parse_address, safe_for_log, tls_context
from otel_runtree.sinks.settings import SinkSettings
from otel_runtree.storage.proxies import proxy_for

_EXPORT = "/opentelemetry.proto.collector.trace.v1.TraceService/Export"
_RETRYABLE = frozenset({"CANCELLED", "DEADLINE_EXCEEDED", "ABORTED", "OUT_OF_RANGE", "UNAVAILABLE", "DATA_LOSS"})
# Channels share connections by default, so a new one would inherit a failed one's backoff, or a parent's socket.
_OPTIONS = (("grpc.use_local_subchannel_pool", 1),)


class GrpcTransport:
    def __init__(self, url: str, settings: SinkSettings, method: str = _EXPORT) -> None:
        address = parse_address(url)
        if address.auth or address.query or address.path not in (None, "/"):
            raise SettingError(f"an otlp+{address.scheme} target takes only HOST:PORT; keys go in otlp_headers")
        self._secure = address.scheme == "grpcs"
        if self._secure:
            tls_context(settings)  # gRPC would report an unreadable file only as a failure to connect.
        self._target = f"{address.host}:{address.port or (443 if self._secure else 4317)}"
        self.name = f"{address.scheme}://{self._target}"
        # gRPC reads the variables itself, but only in lower case.
        proxy = proxy_for(address, "grpc", "https", "http")
        self._options = (*_OPTIONS, ("grpc.http_proxy", proxy.url) if proxy else ("grpc.enable_http_proxy", 0))
        self.encode = otlp_proto.encode_traces
        self._settings, self._method = settings, method
        self._metadata = tuple((name, value.encode()) for name, value in settings.otlp_headers)
        self._channel: grpc.Channel | None = None

    def send(self, request: bytes) -> trace_service_pb2.ExportTracePartialSuccess:
        """Make one attempt, and raise Unavailable or Refused if it fails. Retrying is the driver's job."""
        parse = trace_service_pb2.ExportTraceServiceResponse.FromString
        export: grpc.UnaryUnaryMultiCallable[bytes, trace_service_pb2.ExportTraceServiceResponse]
        self._channel = self._channel or self._connect()
        export = self._channel.unary_unary(self._method, response_deserializer=parse)
        try:
            partial = export(request, timeout=self._settings.sink_timeout, metadata=self._metadata).partial_success
        except grpc.RpcError as error:
            raise self._failure(error) from None
        partial.error_message = self._safe_for_log(partial.error_message)
        return partial

    def close(self) -> None:
        if self._channel:
            self._channel.close()
            self._channel = None

    def _failure(self, error: grpc.RpcError) -> Exception:
        code, retry_after = error.code().name, _retry_delay(error)
        message = f"{self.name} gave {code}: {self._safe_for_log(error.details() or '')}"
        if code == "RESOURCE_EXHAUSTED":
            return TooLarge(message) if retry_after is None else Unavailable(message, retry_after)
        if code not in _RETRYABLE:
            return Refused(message)
        # A channel that failed to connect fails every call for up to two minutes, so the next try gets a new one.
        self.close()
        return Unavailable(message, retry_after)

    def _safe_for_log(self, text: str) -> str:
        return safe_for_log(text, (value for _, value in self._settings.otlp_headers))

    def _connect(self) -> grpc.Channel:
        compression = grpc.Compression.Gzip if self._settings.otlp_compression == "gzip" else None
        if self._secure:
            return grpc.secure_channel(self._target, _credentials(self._settings), self._options, compression)
        return grpc.insecure_channel(self._target, self._options, compression)


def _credentials(settings: SinkSettings) -> grpc.ChannelCredentials:
    certificate = settings.sink_client_cert
    files = (settings.sink_ca, certificate and (settings.sink_client_key or certificate), certificate)
    return grpc.ssl_channel_credentials(*(file.read_bytes() if file else None for file in files))


def _retry_delay(error: grpc.RpcError) -> float | None:
    trailers: dict[str, str | bytes] = dict(error.trailing_metadata() or ())  # type: ignore[arg-type]
    retry_info = RetryInfo()
    with suppress(DecodeError):
        status = Status.FromString(trailers.get("grpc-status-details-bin", b""))
        if any(detail.Unpack(retry_info) for detail in status.details):
            return float(retry_info.retry_delay.seconds + retry_info.retry_delay.nanos / 1e9)
    return None
