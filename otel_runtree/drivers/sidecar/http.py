"""OTLP over HTTP, with `/healthz` and `/metrics`."""

from __future__ import annotations

import asyncio
import logging
from contextlib import ExitStack, closing
from functools import partial

from aiohttp import web
from aiohttp.http import HttpProcessingError
from google.protobuf.json_format import MessageToJson
from google.protobuf.message import Message
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest

from otel_runtree.drivers.sidecar import responses
from otel_runtree.drivers.sidecar.bodies import Body
from otel_runtree.drivers.sidecar.connections import Connections
from otel_runtree.drivers.sidecar.intake import Intake
from otel_runtree.drivers.sidecar.requests import JSON, PROTOBUF, Request
from otel_runtree.drivers.sidecar.responses import LOGS, TRACES, ErrorStatus, Rejection, Signal, check_token
from otel_runtree.drivers.sidecar.settings import SidecarSettings
from otel_runtree.otlp.compression import ENCODINGS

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


class HttpReceiver:
    def __init__(self, settings: SidecarSettings, intake: Intake, metrics: CollectorRegistry) -> None:
        self._token = settings.token
        self._read_timeout = settings.read_timeout
        self.connections = Connections(settings, intake.counts)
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
            if request.content_type not in (PROTOBUF, JSON):
                raise Rejection(ErrorStatus.UNSUPPORTED, f"the Content-Type must be {PROTOBUF} or {JSON}")
            encoding = _encoding(request)
            self._intake.check_capacity()
            stored = self._intake.submit(Request(signal, request.content_type, encoding, await self._body(request)))
            self.connections.note_activity(request.transport, is_waiting=True)
            export_response = await asyncio.wrap_future(stored)
        except Rejection as rejection:
            status = rejection.error_status
            self._intake.counts.add("rejected_requests", status.name.lower())
            reply = _reply(request, rejection.status(), status.http_status, _ERROR_HEADERS.get(status))
            if status is ErrorStatus.TIMED_OUT:
                reply.force_close()
            return reply
        finally:
            self.connections.note_activity(request.transport)
        return _reply(request, export_response)

    async def _body(self, request: web.Request) -> Body:
        self._intake.bodies.check_size(request.content_length or 0)
        with ExitStack() as on_failure:
            body = on_failure.enter_context(closing(Body(self._intake.bodies)))
            try:
                async with asyncio.timeout(self._read_timeout):
                    self.connections.note_activity(request.transport)
                    async for piece in request.content.iter_any():
                        body.write(piece)
                        self.connections.note_activity(request.transport)
            except TimeoutError:
                raise Rejection(ErrorStatus.TIMED_OUT, responses.TOO_SLOW) from None
            except (OSError, web.RequestPayloadError) as error:
                raise Rejection(ErrorStatus.UNDECODABLE, f"cannot read the request body: {error}") from None
            on_failure.pop_all()
        return body

    async def _health(self, request: web.Request) -> web.Response:
        # The status is 200 even while requests are turned away. A restart would not empty a backlog, and a failed probe
        # could take the agent's pod down too.
        self.connections.note_activity(request.transport)
        problem = self._intake.problem()
        return web.Response(text=f"ok, but {problem}\n" if problem else "ok\n")

    async def _scrape(self, request: web.Request) -> web.Response:
        self.connections.note_activity(request.transport)
        page = await asyncio.to_thread(generate_latest, self._metrics)
        return web.Response(body=page, headers={"Content-Type": CONTENT_TYPE_LATEST})


def _encoding(request: web.Request) -> str | None:
    encoding = request.headers.get("Content-Encoding", "").strip().lower()
    if encoding not in ("", "identity", *ENCODINGS):
        raise Rejection(ErrorStatus.UNSUPPORTED, f"the Content-Encoding must be one of {', '.join(ENCODINGS)}")
    return encoding if encoding in ENCODINGS else None


def _reply(
    request: web.Request, message: Message, status: int = 200, headers: dict[str, str] | None = None
) -> web.Response:
    if request.content_type == JSON:
        body, content_type = MessageToJson(message, indent=None).encode(), JSON
    else:
        body, content_type = message.SerializeToString(), PROTOBUF
    return web.Response(body=body, status=status, headers=headers, content_type=content_type)
