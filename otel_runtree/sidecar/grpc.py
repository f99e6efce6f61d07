"""OTLP over gRPC, with the standard health service."""

from __future__ import annotations

import asyncio
from functools import partial
from typing import Any

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc

from otel_runtree.live.settings import MB
from otel_runtree.otlp import otlp_proto
from otel_runtree.settings import SettingError
from otel_runtree.sidecar.addresses import Address
from otel_runtree.sidecar.intake import Intake
from otel_runtree.sidecar.responses import LOGS, STOP_GRACE, TRACES, ErrorStatus, Rejection, Signal, check_token
from otel_runtree.sidecar.settings import SidecarSettings

_DECODERS = {TRACES: otlp_proto.decode_traces, LOGS: otlp_proto.decode_logs}
_CODES = {code.value[0]: code for code in grpc.StatusCode}


class GrpcReceiver:
    def __init__(self, settings: SidecarSettings, intake: Intake) -> None:
        self._settings = settings
        self._intake = intake
        options = {
            # gRPC takes the limit as a 32-bit integer.
            "grpc.max_receive_message_length": min(int(settings.max_request_mb * MB), 2**31 - 1),
            "grpc.so_reuseport": 0,  # Or a second sidecar on the port would silently take half of each trace.
            # By default gRPC disconnects a sender that pings while idle, or more often than every five minutes.
            "grpc.keepalive_permit_without_calls": 1,
            "grpc.http2.min_ping_interval_without_data_ms": 5000,
        }
        self._server = grpc.aio.server(options=list(options.items()))
        self._health = health.aio.HealthServicer()
        health_pb2_grpc.add_HealthServicer_to_server(self._health, self._server)
        for signal in _DECODERS:
            # The request is read as a stream of one message, so that the token is checked before it is received.
            export: Any = grpc.stream_unary_rpc_method_handler(partial(self._export, signal))
            handler = grpc.method_handlers_generic_handler(signal.grpc_service, {"Export": export})
            self._server.add_generic_rpc_handlers([handler])

    async def start(self, address: Address) -> Address:
        cert, key = self._settings.tls_cert, self._settings.tls_key
        try:
            if cert:
                credentials = grpc.ssl_server_credentials([((key or cert).read_bytes(), cert.read_bytes())])
                port = self._server.add_secure_port(str(address), credentials)
            else:
                port = self._server.add_insecure_port(str(address))
        except RuntimeError:
            raise SettingError(f"cannot listen for gRPC on {address}: it is in use, or not this machine's") from None
        for signal in _DECODERS:
            await self._health.set(signal.grpc_service, health_pb2.HealthCheckResponse.SERVING)
        await self._server.start()
        return Address(address.host, port)

    async def stop(self) -> None:
        await self._health.enter_graceful_shutdown()
        await self._server.stop(grace=STOP_GRACE)

    async def _export(self, signal: Signal, messages: object, context: Any) -> bytes:
        try:
            check_token(self._settings.token, dict(context.invocation_metadata()).get("authorization", ""))
            self._intake.check_capacity()
            body = await context.read()
            if not isinstance(body, bytes):  # gRPC has refused it for its size, or the sender has gone.
                raise Rejection(ErrorStatus.TOO_LARGE, "the request is larger than max_request_mb")
            export_response = await asyncio.wrap_future(self._intake.submit(signal, _DECODERS[signal], body))
        except Rejection as rejection:
            self._intake.counts.add("rejected_requests", rejection.error_status.name.lower())
            details = (("grpc-status-details-bin", rejection.status().SerializeToString()),)
            await context.abort(_CODES[rejection.error_status.grpc_code], str(rejection), details)
        return export_response.SerializeToString()
