"""OTLP over HTTP, with `/healthz` and `/metrics`."""

from __future__ import annotations

import asyncio
import gzip
import io
import logging
import zlib
from functools import partial

from aiohttp import web
from aiohttp.http import HttpProcessingError
from google.protobuf.json_format import MessageToJson
from google.protobuf.message import Message
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest

from otel_runtree.live.settings import MB
from otel_runtree.otlp import otlp_json, otlp_proto
from otel_runtree.sidecar import responses
from otel_runtree.sidecar.intake import Intake
from otel_runtree.sidecar.responses import LOGS, TRACES, ErrorStatus, Rejection, Signal, check_token
from otel_runtree.sidecar.settings import SidecarSettings

_PROTOBUF, _JSON = "application/x-protobuf", "application/json"
_DECODERS = {
    (_PROTOBUF, TRACES): otlp_proto.decode_traces,
    (_PROTOBUF, LOGS): otlp_proto.decode_logs,
    (_JSON, TRACES): otlp_json.decode_traces,
    (_JSON, LOGS): otlp_json.decode_logs,
}
_ERROR_HEADERS = {
    ErrorStatus.UNAVAILABLE: {"Retry-After": str(responses.RETRY_SECONDS)},
    ErrorStatus.UNAUTHENTICATED: {"WWW-Authenticate": "Bearer"},
}
_SERVER_LOG = logging.getLogger(__name__)


def _without_traceback(record: logging.LogRecord) -> bool:
    """Log bytes that are not HTTP as a hint without a traceback, since they are the sender's mistake."""
    if record.exc_info and isinstance(record.exc_info[1], HttpProcessingError):
        record.msg, record.args = "The HTTP port got something that is not HTTP. Is a sender using gRPC or TLS?", ()
        record.exc_info = None
    return True


_SERVER_LOG.addFilter(_without_traceback)


def _gunzip(body: bytes, most: int) -> bytes:
    return gzip.GzipFile(fileobj=io.BytesIO(body)).read(most)


def _inflate(body: bytes, most: int) -> bytes:
    stream = zlib.decompressobj()
    unpacked = stream.decompress(body, most)
    if len(unpacked) < most and not stream.eof:
        raise EOFError("it is cut short")
    return unpacked


# Each stops after `most` bytes, so that a small body cannot decompress into gigabytes.
_UNPACKERS = {"gzip": _gunzip, "deflate": _inflate}


class HttpReceiver:
    def __init__(self, settings: SidecarSettings, intake: Intake, metrics: CollectorRegistry) -> None:
        self._token = settings.token
        self._limit = int(settings.max_request_mb * MB)
        self._intake = intake
        self._metrics = metrics
        application = web.Application()
        application.add_routes([web.post(signal.path, partial(self._export, signal)) for signal in (TRACES, LOGS)])
        application.add_routes([web.get("/healthz", self._health), web.get("/metrics", self._scrape)])
        self.runner = web.AppRunner(
            application,
            access_log=None,
            logger=_SERVER_LOG,
            auto_decompress=False,
            shutdown_timeout=responses.STOP_GRACE,
        )

    async def _export(self, signal: Signal, request: web.Request) -> web.Response:
        try:
            check_token(self._token, request.headers.get("Authorization", ""))
            if (decode := _DECODERS.get((request.content_type, signal))) is None:
                raise Rejection(ErrorStatus.UNSUPPORTED, f"the Content-Type must be {_PROTOBUF} or {_JSON}")
            self._intake.check_capacity()
            export_response = await asyncio.wrap_future(self._intake.submit(signal, decode, await self._body(request)))
        except Rejection as rejection:
            status = rejection.error_status
            self._intake.counts.add("rejected_requests", status.name.lower())
            return _reply(request, rejection.status(), status.http_status, _ERROR_HEADERS.get(status))
        return _reply(request, export_response)

    async def _body(self, request: web.Request) -> bytes:
        encoding = request.headers.get("Content-Encoding", "").strip().lower()
        if encoding not in ("", "identity", *_UNPACKERS):
            raise Rejection(ErrorStatus.UNSUPPORTED, f"the Content-Encoding must be one of {', '.join(_UNPACKERS)}")
        self._check_size(request.content_length or 0)
        received = io.BytesIO()
        try:
            async for piece in request.content.iter_any():
                received.write(piece)
                self._check_size(received.tell())
            body = received.getvalue()
            if unpack := _UNPACKERS.get(encoding):
                body = await asyncio.to_thread(unpack, body, self._limit + 1)
        except (OSError, EOFError, zlib.error, web.RequestPayloadError) as error:
            raise Rejection(ErrorStatus.UNDECODABLE, f"cannot read the {encoding or 'request'} body: {error}") from None
        self._check_size(len(body))
        return body

    def _check_size(self, size: int) -> None:
        if size > self._limit:
            raise Rejection(ErrorStatus.TOO_LARGE, f"a request may hold {self._limit / MB:g} MiB; send smaller batches")

    async def _health(self, request: web.Request) -> web.Response:
        # The status is 200 even while requests are turned away. A restart would not empty a backlog, and a failed probe
        # could take the agent's pod down too.
        unavailable_reason = self._intake.unavailable_reason
        return web.Response(text=f"ok, but {unavailable_reason}\n" if unavailable_reason else "ok\n")

    async def _scrape(self, request: web.Request) -> web.Response:
        page = await asyncio.to_thread(generate_latest, self._metrics)
        return web.Response(body=page, headers={"Content-Type": CONTENT_TYPE_LATEST})


def _reply(
    request: web.Request, message: Message, status: int = 200, headers: dict[str, str] | None = None
) -> web.Response:
    if request.content_type == _JSON:
        body, content_type = MessageToJson(message, indent=None).encode(), _JSON
    else:
        body, content_type = message.SerializeToString(), _PROTOBUF
    return web.Response(body=body, status=status, headers=headers, content_type=content_type)
