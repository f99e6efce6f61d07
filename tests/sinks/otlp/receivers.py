"""OTLP receivers on loopback that record requests and answer as a test tells them to."""

import gzip
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import grpc
from google.protobuf import json_format
from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from otel_runtree.model.settings import resolve
from otel_runtree.otlp import otlp_json, otlp_proto
from otel_runtree.sinks.otlp.sink import OtlpSink
from otel_runtree.sinks.settings import SinkSettings


@dataclass
class Answer:
    status: int = 200
    code: str = "OK"
    """The gRPC counterpart of `status`."""
    message: str = ""
    rejected: int = 0
    retry_after: object = None
    raw: tuple[str, bytes] | None = None

    def response(self):
        partial = {"rejected_spans": self.rejected, "error_message": self.message}
        return ExportTraceServiceResponse(partial_success=partial if self.message else None)


@dataclass
class Request:
    body: bytes
    headers: dict
    peer: object
    path: str = ""

    @property
    def spans(self):
        codec = otlp_json if "json" in self.headers.get("content-type", "") else otlp_proto
        return codec.decode_traces(self.body).records


@dataclass
class Receiver:
    protocol: str
    cap: int
    url: str = ""
    answers: list[Answer] = field(default_factory=list)
    requests: list[Request] = field(default_factory=list)
    taken: list = field(default_factory=list)

    def answer(self, request):
        self.requests.append(request)
        if len(request.body) > self.cap:
            return Answer(413)
        answer = self.answers.pop(0) if self.answers else Answer()
        if answer.status == 200:
            self.taken += request.spans
        return answer

    def sink(self, url=None, memory=None, **settings):
        given = {"otlp_protocol": "json" if self.protocol == "json" else None, **settings}
        return OtlpSink(url or self.url, resolve(SinkSettings, given), {} if memory is None else memory)


@contextmanager
def receiving(protocol, authority=None, cap=4 << 20):
    """`protocol` is grpc, protobuf or json. With a trustme `authority` it speaks TLS and wants a client certificate."""
    receiver = Receiver(protocol, cap)
    with (_grpc if protocol == "grpc" else _http)(receiver, authority) as port:
        receiver.url = f"otlp+{'grpc' if protocol == 'grpc' else 'http'}{'s' if authority else ''}://127.0.0.1:{port}"
        yield receiver


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        headers = {name.lower(): value for name, value in self.headers.items()}
        body = self.rfile.read(int(headers["content-length"]))
        body = gzip.decompress(body) if headers.get("content-encoding") == "gzip" else body
        answer = self.server.receiver.answer(Request(body, headers, self.client_address, self.path))
        message = answer.response() if answer.status == 200 else Status(message=answer.message)
        is_json = "json" in headers["content-type"]
        encoded = json_format.MessageToJson(message).encode() if is_json else message.SerializeToString()
        content_type, encoded = answer.raw or (headers["content-type"], encoded)
        self.send_response(answer.status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(encoded)))
        if answer.retry_after is not None:
            self.send_header("Retry-After", str(answer.retry_after))
        self.end_headers()
        self.wfile.write(encoded)

    def log_message(self, *arguments):
        pass


@contextmanager
def _http(receiver, authority):
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.receiver = receiver
        if authority:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.verify_mode = ssl.CERT_REQUIRED
            authority.configure_trust(context)
            authority.issue_cert("127.0.0.1").configure_cert(context)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


@contextmanager
def _grpc(receiver, authority):
    def export(body, context):
        answer = receiver.answer(Request(body, dict(context.invocation_metadata()), context.peer()))
        if answer.retry_after is not None:
            status = Status()
            status.details.add().Pack(RetryInfo(retry_delay={"seconds": answer.retry_after}))
            context.set_trailing_metadata([("grpc-status-details-bin", status.SerializeToString())])
        if answer.code != "OK":
            context.abort(grpc.StatusCode[answer.code], answer.message)
        return answer.response().SerializeToString()

    methods = {"Export": grpc.unary_unary_rpc_method_handler(export)}
    service = grpc.method_handlers_generic_handler("opentelemetry.proto.collector.trace.v1.TraceService", methods)
    server = grpc.server(ThreadPoolExecutor(1), [service], options=[("grpc.max_receive_message_length", receiver.cap)])
    if authority:
        own = authority.issue_cert("127.0.0.1")
        pair = (own.private_key_pem.bytes(), own.cert_chain_pems[0].bytes())
        port = server.add_secure_port(
            "127.0.0.1:0", grpc.ssl_server_credentials([pair], authority.cert_pem.bytes(), True)
        )
    else:
        port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    try:
        yield port
    finally:
        server.stop(0).wait()
