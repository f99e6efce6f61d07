"""OTLP over gRPC, with the standard health service."""

from __future__ import annotations

import asyncio
from functools import partial
from typing import Any

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc

from otel_runtree.drivers.live.settings import MB
from otel_runtree.drivers.sidecar.addresses import Address
from otel_runtree.drivers.sidecar.bodies import Body
from otel_runtree.drivers.sidecar.connections import connection_limit
from otel_runtree.drivers.sidecar.intake import Intake
from otel_runtree.drivers.sidecar.requests import PROTOBUF, Request
from otel_runtree.drivers.sidecar.responses import (
    LOGS,
    STOP_GRACE,
    TOO_SLOW,
    TRACES,
    ErrorStatus,
    Rejection,
    Signal,
    check_token,
)
from otel_runtree.drivers.sidecar.settings import SidecarSettings
from otel_runtree.model.settings import SettingError

# gRPC holds a message in memory until it is whole, and does not tell its size, so only this many are read at a time.
_CONCURRENT_READS = 2
# Each call that waits for its turn holds up to 64 KiB of its message.
_MAX_CALLS = 512
# gRPC does not tell us a message's compression, so its first bytes do. No uncompressed OTLP request starts like these.
_MAGIC = {b"\x1f\x8b": "gzip", b"\x78": "deflate"}
_CODES = {code.value[0]: code for code in grpc.StatusCode}


class GrpcReceiver:
    def __init__(self, settings: SidecarSettings, intake: Intake) -> None:
        self._settings = settings
        self._intake = intake
        options = {
            # gRPC takes the limit as a 32-bit integer.
            "grpc.max_receive_message_length": min(int(settings.max_request_mb * MB), 2**31 - 1),
            "grpc.so_reuseport": 0,  # Otherwise a second sidecar on the port would silently take half of the spans.
            # By default gRPC disconnects a sender that pings while idle, or more often than every five minutes.
            "grpc.keepalive_permit_without_calls": 1,
            "grpc.http2.min_ping_interval_without_data_ms": 5000,
            "grpc.max_allowed_incoming_connections": connection_limit(settings),
            "grpc.server_handshake_timeout_ms": int(settings.read_timeout * 1000),
            # Probing would widen the window, and let a sender send a whole message before it is that call's turn.
            "grpc.http2.bdp_probe": 0,
            # We decompress ourselves, within `max_request_mb`, since gRPC would check the size only afterwards.
            "grpc.per_message_decompression": 0,
        }
        self._server = grpc.aio.server(options=list(options.items()))
        self._reading = asyncio.Semaphore(_CONCURRENT_READS)
        self._calls = 0
        self._health = health.aio.HealthServicer()
        health_pb2_grpc.add_HealthServicer_to_server(self._health, self._server)
        for signal in (TRACES, LOGS):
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
            # A server that is left to the interpreter's shutdown can hang there in older versions of gRPC.
            await self._server.start()
            await self._server.stop(grace=None)
            raise SettingError(f"cannot listen for gRPC on {address}: it is in use, or not this machine's") from None
        for signal in (TRACES, LOGS):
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
            export_response = await asyncio.wrap_future(self._intake.submit(await self._read(signal, context)))
        except Rejection as rejection:
            self._intake.counts.add("rejected_requests", rejection.error_status.name.lower())
            details = (("grpc-status-details-bin", rejection.status().SerializeToString()),)
            await context.abort(_CODES[rejection.error_status.grpc_code], str(rejection), details)
        return export_response.SerializeToString()

    async def _read(self, signal: Signal, context: Any) -> Request:
        self._calls += 1
        try:
            if self._calls > _MAX_CALLS:
                raise Rejection(ErrorStatus.UNAVAILABLE, "too many requests wait; try again")
            async with asyncio.timeout(self._settings.read_timeout), self._reading:
                message = await context.read()
        except TimeoutError:
            raise Rejection(ErrorStatus.TIMED_OUT, TOO_SLOW) from None
        finally:
            self._calls -= 1
        if not isinstance(message, bytes):  # gRPC has refused it for its size, or the sender has gone.
            raise Rejection(ErrorStatus.TOO_LARGE, "the request is larger than max_request_mb")
        encoding = next((name for magic, name in _MAGIC.items() if message.startswith(magic)), None)
        body = Body(self._intake.bodies)
        try:
            body.write(message)
        except Rejection:
            body.close()
            raise
        finally:
            del message  # A rejection's traceback would keep it alive.
        return Request(signal, PROTOBUF, encoding, body)
