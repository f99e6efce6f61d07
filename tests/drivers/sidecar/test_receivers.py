import gzip
import json
import zlib

import grpc
import pytest
import trustme
import urllib3
import zstandard
from google.rpc.status_pb2 import Status
from grpc_health.v1 import health_pb2, health_pb2_grpc
from msgspec.structs import replace
from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter as GrpcExporter
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter as HttpExporter
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

from otel_runtree.otlp import otlp_json
from otel_runtree.otlp.otlp_proto import encode_traces
from tests.drivers.live.agents import eventually, record, run, tools_of, tracer_with
from tests.drivers.sidecar.running import JSON, METHODS, PROTOBUF, serving

PACKERS = {"gzip": gzip.compress, "deflate": zlib.compress, "zstd": zstandard.compress}
LIMIT = 64 << 20


@pytest.fixture(scope="module")
def sidecar(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("sidecar"), "--gap-wait", "0.3") as served:
        yield served


def grpc_error(send):
    with pytest.raises(grpc.RpcError) as caught:
        send()
    return caught.value


def test_the_stock_exporters_work(sidecar):
    for exporter in GrpcExporter(sidecar.grpc_address, insecure=True), HttpExporter(f"{sidecar.url}/v1/traces"):
        name = run(tracer_with(SimpleSpanProcessor(exporter)), "search", "book")
        assert tools_of(sidecar.item(int(name, 16))) == ["search", "book"]
        exporter.shutdown()


def test_the_reply_is_in_the_encoding_of_the_request(sidecar):
    as_json, as_protobuf = sidecar.post(b"{}", f"{JSON}; charset=utf-8"), sidecar.post(b"")
    assert (as_json.status, as_json.headers["Content-Type"], as_json.data) == (200, JSON, b"{}")
    assert (as_protobuf.status, as_protobuf.headers["Content-Type"], as_protobuf.data) == (200, PROTOBUF, b"")


@pytest.mark.parametrize(("number", "encoding"), [(10, "gzip"), (11, "deflate"), (12, "zstd")])
def test_compressed_and_chunked_bodies_are_read(sidecar, number, encoding):
    body = PACKERS[encoding](encode_traces([record(number, 1), record(number, 2)]))
    assert sidecar.post(iter([body[:9], body[9:]]), Content_Encoding=encoding).status == 200
    assert tools_of(sidecar.item(number)) == ["tool2"]


def test_an_undecodable_body_is_refused_with_a_status(sidecar):
    as_protobuf, as_json = sidecar.post(b"\xff\xff\xff"), sidecar.post(b'{"resourceSpans": [', JSON)
    assert (as_protobuf.status, Status.FromString(as_protobuf.data).code) == (400, 3)
    assert (as_json.status, as_json.json()["code"]) == (400, 3)
    assert sidecar.post(b"[" * 100_000, JSON).status == 400
    assert grpc_error(lambda: sidecar.call(b"\xff\xff\xff")).code() == grpc.StatusCode.INVALID_ARGUMENT


@pytest.mark.parametrize("encoding", PACKERS)
def test_a_damaged_or_cut_compressed_body_is_refused(sidecar, encoding):
    cut = PACKERS[encoding](encode_traces([record(20, 1)]))[:5]
    assert [sidecar.post(body, Content_Encoding=encoding).status for body in (b"plain text", cut)] == [400, 400]


def test_other_types_and_encodings_are_named_as_unsupported(sidecar):
    assert sidecar.post(b"{}", "text/plain").status == 415
    assert sidecar.post(b"", Content_Encoding="snappy").status == 415


def test_grpc_on_the_http_port_gets_a_hint_in_the_log(sidecar):
    with grpc.insecure_channel(sidecar.url.removeprefix("http://")) as channel:
        grpc_error(lambda: channel.unary_unary(METHODS["traces"])(b"", timeout=30))
    eventually(lambda: "Is a sender using gRPC" in sidecar.log())
    assert "Traceback" not in sidecar.log()


def test_a_bad_span_is_a_partial_success_and_a_warning_on_its_item(sidecar):
    request = json.loads(otlp_json.encode_traces([record(30, 1), record(30, 2), record(30, 3)]))
    request["resourceSpans"][0]["scopeSpans"][0]["spans"][2]["spanId"] = "not an id"
    reply = sidecar.post(json.dumps(request), JSON)
    assert (reply.status, reply.json()["partialSuccess"]["rejectedSpans"]) == (200, "1")
    item = sidecar.item(30)
    assert (tools_of(item), item["complete"]) == (["tool2"], False)
    assert "unreadable_span" in [warning["code"] for warning in item["warnings"]]
    reply = sidecar.call(encode_traces([replace(record(31, 1), trace_id="ab")]))
    assert ExportTraceServiceResponse.FromString(reply).partial_success.rejected_spans == 1


def test_a_request_past_the_limit_is_refused_also_after_decompression(sidecar):
    huge = bytes(LIMIT + 1)
    assert sidecar.post(huge).status == 413
    assert sidecar.post(iter([huge])).status == 413
    assert sidecar.post(gzip.compress(huge, 1), Content_Encoding="gzip").status == 413
    for compression in grpc.Compression.NoCompression, grpc.Compression.Gzip:
        error = grpc_error(lambda: sidecar.call(huge, compression=compression))  # noqa: B023
        assert error.code() == grpc.StatusCode.RESOURCE_EXHAUSTED


def test_a_request_past_the_default_limit_of_grpc_is_taken(sidecar):
    sidecar.call(encode_traces([record(40, 1), record(40, 2, result="word " * 1_000_000)]))
    assert tools_of(sidecar.item(40)) == ["tool2"]


def test_a_top_span_under_a_remote_parent_is_the_root_of_a_whole_item(sidecar):
    sidecar.send(record(50, 2), record(50, 1, remote=True))
    assert sidecar.item(50)["complete"]
    assert sidecar.metric("traces_released_total", reason="remote_parent") == 1


def test_a_root_with_a_parent_missing_goes_out_after_the_longer_wait(sidecar):
    sidecar.send(record(60, 3, parent=2), record(60, 1))
    assert (sidecar.item(60)["complete"], tools_of(sidecar.item(60))) == (False, ["tool3"])
    assert sidecar.metric("traces_released_total", reason="missing_parent") == 1


def test_health_is_reported_on_both_ports(sidecar):
    assert sidecar.http.request("GET", f"{sidecar.url}/healthz").status == 200
    answer = health_pb2_grpc.HealthStub(sidecar.channel).Check(health_pb2.HealthCheckRequest())
    assert answer.status == health_pb2.HealthCheckResponse.SERVING


@pytest.mark.slow
def test_tls_and_a_token_guard_both_protocols(tmp_path):
    authority = trustme.CA()
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "server.pem")
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    body = encode_traces([record(1, 1), record(1, 2)])
    with serving(tmp_path, "--token", "open-sesame", "--tls-cert", "server.pem") as served:
        served.http = urllib3.PoolManager(ca_certs=tmp_path / "ca.pem")
        channel = grpc.secure_channel(served.grpc_address, grpc.ssl_channel_credentials(authority.cert_pem.bytes()))
        export = channel.unary_unary(METHODS["traces"])
        for wrong in "Bearer guess", "open-sesame", "Basic open-sesame", "":
            assert served.post(body, Authorization=wrong).status == 401
            error = grpc_error(lambda: export(body, metadata=[("authorization", wrong)]))  # noqa: B023
            assert error.code() == grpc.StatusCode.UNAUTHENTICATED
        assert served.post(body, Authorization="Bearer caf\xe9").status == 401
        assert served.metric("received_total") == 0
        assert served.post(body, Authorization="bearer open-sesame").status == 200
        export(body, metadata=[("authorization", "Bearer open-sesame")])
        channel.close()
        assert served.metric("received_total", signal="spans") == 4
        assert "open-sesame" not in served.log()
