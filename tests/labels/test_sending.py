"""`integration/test_labels.py` sends to a real Phoenix, and checks Langfuse's requests against its SDK."""

import gzip
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from filelock import FileLock
from opentelemetry.proto.collector.logs.v1 import logs_service_pb2, logs_service_pb2_grpc

from otel_runtree.labels.store import Answer
from otel_runtree.model.item_parts import SourceIds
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


def verdicts_without_repeats(requests):
    """What a backend that drops a repeated `log.record.uid` has kept, in order."""
    kept = {}
    for request in requests:
        for log in decode_logs(gzip.decompress(request.body)).records:
            if log.attributes["gen_ai.evaluation.name"] == "verdict":
                kept.setdefault(log.attributes["log.record.uid"], log.attributes["gen_ai.evaluation.score.label"])
    return list(kept.values())


@pytest.mark.parametrize("between", [["failure"], ["failure", None]])
def test_an_answer_that_comes_back_is_no_repeat_in_otlp_but_a_resent_one_is(folder, between):
    with backend() as (address, requests):
        for verdict in ["success", *between, "success"]:
            save(folder, Answer("verdict", verdict))
            result = labels(folder, "--to", f"otlp+{address}")
            assert (result.exit_code, "cannot delete" in result.stderr) == (0, verdict is None)
        assert "Sent 0 answers" in labels(folder, "--to", f"otlp+{address}").stderr
        assert "Sent 3 answers" in labels(folder, "--to", f"otlp+{address}", "--resend").stderr
    assert len(requests) == 4
    assert verdicts_without_repeats(requests) == ["success", "failure", "success"]


def test_otlp_records_name_the_ids_that_reading_replaced(folder):
    item = delegation(source_ids={TRACE_ID: SourceIds(trace_id="order-17", span_ids={TOOL: "step-2"})})
    (folder / "item.json").write_bytes(item.to_json())
    with backend() as (address, requests):
        labels(folder, "--to", f"otlp+{address}")
    ticks = decode_logs(gzip.decompress(requests[0].body)).records[1]
    assert (ticks.trace_id, ticks.span_id) == (TRACE_ID, TOOL)
    assert [ticks.attributes[f"runtree.label.source_{kind}_id"] for kind in ("trace", "span")] == ["order-17", "step-2"]


@pytest.mark.parametrize("status", [404, 405])
def test_a_deletion_that_an_old_phoenix_lacks_is_reported_until_it_is_done(folder, status):
    replies = {"POST": (200, {}, b"{}"), "GET": (200, {}, b'{"data": [{"id": "UA=="}]}'), "DELETE": status}
    with backend(lambda request: replies[request.method]) as (address, _):
        labels(folder, "--to", f"phoenix+{address}")
        save(folder, Answer("verdict", None))
        for _ in range(2):
            result = labels(folder, "--to", f"phoenix+{address}")
            assert "still has 1 answer that had been taken back" in result.stderr
            assert ("15.4" in result.stderr, result.exit_code) == (True, 1)
        replies["DELETE"] = 204
        assert "deleted 1" in labels(folder, "--to", f"phoenix+{address}").stderr
        assert "deleted" not in labels(folder, "--to", f"phoenix+{address}").stderr


def test_two_commands_do_not_send_to_one_target_at_once(folder):
    with backend() as (address, requests):
        labels(folder, "--to", f"otlp+{address}")
        with FileLock(next(folder.glob(".labels/sent-*.json")).with_suffix(".lock")):
            assert "another command is sending" in labels(folder, "--to", f"otlp+{address}", "--resend").stderr
    assert len(requests) == 1


def test_nothing_is_deleted_while_a_store_cannot_be_read(folder):
    potato_state(folder, "bo", TRACE_ID, "failure")
    with backend() as (address, requests):
        target = "langfuse+" + address.replace("://", "://pk:sk@")
        labels(folder, "--to", target)
        (folder / ".potato/labels/bo/user_state.json").write_text("{")
        labels(folder, "--to", target)
    assert [request.method for request in requests if request.method != "GET"] == ["POST"] * 4


def test_a_label_on_a_replayed_turn_is_not_put_on_this_trace(folder):
    item = delegation()
    item.conversation[4].context = True
    (folder / "item.json").write_bytes(item.to_json())
    with backend() as (address, _):
        result = labels(folder, "--to", f"otlp+{address}")
    assert "Sent 2 answers" in result.stderr
    assert "replayed" in result.stderr


def test_a_target_of_another_kind_is_refused_without_its_password(folder):
    result = labels(folder, "--to", "http://me:secret@127.0.0.1:6006")
    assert "phoenix+http://" in result.stderr
    assert "secret" not in result.stderr
