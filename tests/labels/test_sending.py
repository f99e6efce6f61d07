"""`integration/test_labels.py` sends to a real Phoenix, and checks Langfuse's requests against its SDK."""

import gzip
import json
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from opentelemetry.proto.collector.logs.v1 import logs_service_pb2, logs_service_pb2_grpc

from otel_runtree.labels.store import Answer
from otel_runtree.otlp.otlp_proto import decode_logs
from tests.labels.stores import backend, labels, potato_state, save_answers
from tests.potato_items import ASK, REPORT, ROOT, TOOL, TRACE_ID, delegation

CALL = f"{ASK}:call0"


def save(folder, *answers):
    save_answers(folder, "ann", delegation(), answers)


@pytest.fixture(autouse=True)
def _labelled(folder):
    ticks = Answer("step_errors", ["unsafe", "made_up"], CALL)
    save(folder, Answer("verdict", "success"), ticks, Answer("delegation", 4, f"{REPORT}:answer"))


def results(request):
    logs = decode_logs(request.SerializeToString()).records
    for record, log in zip(request.resource_logs[0].scope_logs[0].log_records, logs, strict=True):
        values = {
            attribute.key: getattr(attribute.value, attribute.value.WhichOneof("value"))
            for attribute in record.attributes
        }
        assert (log.event_name, record.trace_id.hex()) == ("gen_ai.evaluation.result", TRACE_ID)
        keys = ("name", "score.label", "score.value")
        yield record.span_id.hex(), *(values.get(f"gen_ai.evaluation.{key}") for key in keys)


RESULTS = [
    (ROOT, "verdict", "success", None),
    (TOOL, "step_errors", "made_up, unsafe", None),
    (REPORT, "delegation", None, 4),
]


def test_otlp_over_http_gets_one_record_for_each_answer(folder):
    with backend() as (address, requests):
        assert labels(folder, "--to", f"otlp+{address}/base/v1/traces").stdout == ""
    [request] = requests
    assert request.path == "/base/v1/logs"
    assert list(results(logs_service_pb2.ExportLogsServiceRequest.FromString(gzip.decompress(request.body)))) == RESULTS


def test_otlp_over_grpc_reports_records_that_were_rejected(folder):
    received = []

    class Receiver(logs_service_pb2_grpc.LogsServiceServicer):
        def Export(self, request, context):
            received.extend(results(request))
            return logs_service_pb2.ExportLogsServiceResponse(partial_success={"rejected_log_records": 1})

    server = grpc.server(ThreadPoolExecutor(1))
    logs_service_pb2_grpc.add_LogsServiceServicer_to_server(Receiver(), server)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    result = labels(folder, "--to", f"otlp+grpc://127.0.0.1:{port}")
    server.stop(None).wait()
    assert received == RESULTS
    assert "rejected 1 record(s)" in result.stderr


def test_langfuse_gets_the_same_ids_and_times_again_and_loses_what_was_taken_back(folder):
    with backend(lambda request: 400 if b"delegation" in request.body else 200) as (address, requests):
        target = "langfuse+" + address.replace("://", "://pk-test:sk-secret@")
        assert "1 answer(s) did not go" in labels(folder, "--to", target).stderr
        save(folder, Answer("verdict", "failure"), Answer("step_errors", None, CALL))
        result = labels(folder, "--to", target)
    verdict, ticks, _, changed, _ = (json.loads(request.body) for request in requests[:5])
    assert changed == verdict | {"value": "failure"}
    assert requests[5][:2] == ("DELETE", f"/api/public/scores/{ticks['id']}")
    assert "sk-secret" not in result.output + "".join(path.read_text() for path in folder.glob(".labels/*"))


def test_nothing_is_deleted_while_a_store_cannot_be_read(folder):
    potato_state(folder, "bo", TRACE_ID, "failure")
    with backend() as (address, requests):
        target = "langfuse+" + address.replace("://", "://pk:sk@")
        labels(folder, "--to", target)
        (folder / ".potato/labels/bo/user_state.json").write_text("{")
        labels(folder, "--to", target)
    assert [request.method for request in requests] == ["POST"] * 7


def test_a_label_on_a_replayed_turn_is_not_put_on_this_trace(folder):
    item = delegation()
    item.conversation[4].context = True
    (folder / "item.json").write_bytes(item.to_json())
    with backend() as (address, _):
        result = labels(folder, "--to", f"otlp+{address}")
    assert "Sent 2 answer(s)" in result.stderr
    assert "replayed" in result.stderr


def test_a_target_of_another_kind_is_refused_without_its_password(folder):
    result = labels(folder, "--to", "http://me:secret@127.0.0.1:6006")
    assert "phoenix+http://" in result.stderr
    assert "secret" not in result.stderr
