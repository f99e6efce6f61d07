"""OTLP/HTTP, as protobuf or JSON."""

from __future__ import annotations

import gzip
from typing import TypeVar

from google.protobuf import json_format
from google.protobuf.message import DecodeError, Message
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2

from otel_runtree.otlp import otlp_json, otlp_proto
from otel_runtree.sinks.base import Refused
from otel_runtree.sinks.http import HttpEndpoint, HttpReply, parse_address
from otel_runtree.sinks.settings import SinkSettings

M = TypeVar("M", bound=Message)

# This is the quickest level, since the sink may run in an agent's process.
_GZIP_LEVEL = 1
_ENCODINGS = {
    "protobuf": ("application/x-protobuf", otlp_proto.encode_traces),
    "json": ("application/json", otlp_json.encode_traces),
}


class HttpTransport:
    def __init__(self, url: str, settings: SinkSettings) -> None:
        address = parse_address(url)
        if address.path in (None, "/"):
            address = address._replace(path="/v1/traces")
        self._endpoint = HttpEndpoint(address.url, settings, dict(settings.otlp_headers))
        self.name, self.close = self._endpoint.name, self._endpoint.close
        content_type, self.encode = _ENCODINGS[settings.otlp_protocol]
        self._gzip = settings.otlp_compression == "gzip"
        self._headers = {"Content-Type": content_type} | ({"Content-Encoding": "gzip"} if self._gzip else {})

    def send(self, request: bytes) -> trace_service_pb2.ExportTracePartialSuccess:
        """Make one attempt, and raise Unavailable or Refused if it fails. Retrying is the driver's job."""
        reply = self._endpoint.post(gzip.compress(request, _GZIP_LEVEL) if self._gzip else request, self._headers)
        self._endpoint.check(reply, _parsed(reply, Status()).message or None)
        if reply.content_type.startswith("text/html") and reply.body.lstrip().startswith(b"<"):
            raise Refused(f"{self.name} answered with a web page, not as an OTLP receiver (check the address)")
        partial = _parsed(reply, trace_service_pb2.ExportTraceServiceResponse()).partial_success
        partial.error_message = self._endpoint.safe_for_log(partial.error_message)
        return partial


def _parsed(reply: HttpReply, message: M) -> M:
    """The body as `message`, or an empty one: proxies and some backends answer in formats of their own."""
    try:
        if "json" in reply.content_type:
            json_format.Parse(reply.body, message, ignore_unknown_fields=True)
        else:
            message.ParseFromString(reply.body)
    except (DecodeError, json_format.ParseError, ValueError):
        message.Clear()
    return message
