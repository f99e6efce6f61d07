import json
import os
import pickle
import subprocess
import sys
import time
from email.utils import formatdate

import pytest
import trustme
from msgspec.structs import replace

from otel_runtree.model.finished import FinishedTrace, PlacedSpan
from otel_runtree.model.item import Item
from otel_runtree.model.item_parts import RunNode
from otel_runtree.model.settings import SettingError
from otel_runtree.model.span import Event, Link, Origin, Span
from otel_runtree.sinks.base import Refused, Unavailable
from otel_runtree.sinks.otlp.loop import is_own_export
from otel_runtree.sinks.settings import SinkSettings
from otel_runtree.sinks.targets import open_sink
from tests.sinks.otlp.receivers import Answer, receiving

TRACE = "5b8efff798038103d269b633813fc60c"
KEY = "s3cret-of-the-user"
ORIGIN = Origin({"service.name": "shop"}, "agent", "1.0")


def finished(*sizes, revision=1, origin=ORIGIN):
    """A root and its children, each with an attribute of the given size."""
    ids = [f"{0xAB00 + n:016x}" for n in range(len(sizes))]
    spans = [
        Span(TRACE, span_id, ids[0] if n else None, "step", 1, 2, {"blob": "x" * size}, origin=origin)
        for n, (span_id, size) in enumerate(zip(ids, sizes, strict=True))
    ]
    run = RunNode(id="run-a", parent_id=None, name="a", run_type="chain", status="success", turn_range=None)
    parts = {"task_description": "", "metadata_table": [], "conversation": [], "run_tree": [run]}
    item = Item(schema_version=1, id=TRACE, revision=revision, complete=True, **parts)
    return FinishedTrace(item, [PlacedSpan(span, run.id, is_run=span is spans[0]) for span in spans])


def ids(spans):
    return sorted(int(span.span_id, 16) - 0xAB00 for span in spans)


@pytest.fixture(params=["grpc", "protobuf", "json"])
def protocol(request):
    return request.param


@pytest.fixture
def receiver(protocol):
    with receiving(protocol, cap=200_000) as receiver:
        yield receiver


@pytest.fixture
def http():
    with receiving("protobuf") as receiver:
        yield receiver


@pytest.mark.parametrize("compression", ["gzip", "none"])
def test_a_trace_goes_whole_in_one_request_with_its_headers(receiver, compression):
    trace = finished(5, 5)
    extras = {"events": [Event("e", 1, {"a": [1]})], "links": [Link("1" * 32, "2" * 16)], "flags": 0x301, "status": 2}
    span = trace.spans[1].span = replace(trace.spans[1].span, **extras)
    receiver.sink(otlp_headers="Authorization=Bearer%20abc", otlp_compression=compression).write(trace)
    [request] = receiver.requests
    assert request.headers["authorization"] == "Bearer abc"
    got = request.spans[1]
    assert replace(got, attributes=span.attributes, origin=ORIGIN) == span
    assert (got.attributes["blob"], got.origin.resource["service.name"]) == ("xxxxx", "shop")
    if receiver.protocol != "grpc":
        assert (request.path, request.headers.get("content-encoding", "none")) == ("/v1/traces", compression)


def test_json_has_hex_ids_and_numeric_enums():
    with receiving("json") as receiver:
        receiver.sink().write(finished(1, 1))
    child = json.loads(receiver.requests[0].body)["resourceSpans"][0]["scopeSpans"][0]["spans"][1]
    wanted = {"traceId": TRACE, "spanId": "000000000000ab01", "parentSpanId": "000000000000ab00", "kind": 1}
    assert child.items() >= wanted.items()


def test_a_path_is_kept_and_credentials_become_basic_authentication(http):
    sink = http.sink(http.url.replace("//", "//pk:s%40k@") + "/api/public/otel/v1/traces?a=b")
    sink.write(finished(1))
    assert http.requests[0].path == "/api/public/otel/v1/traces?a=b"
    assert http.requests[0].headers["authorization"] == "Basic cGs6c0Br"
    assert sink.name == http.url + "/api/public/otel/v1/traces"


def test_a_revision_sends_only_its_new_spans_also_after_a_restart(receiver):
    memory = {}
    for sizes, revision in [((1, 1), 1), ((1, 1, 1), 2), ((1, 1, 1), 3)]:
        receiver.sink(memory=memory).write(finished(*sizes, revision=revision))
    assert [ids(request.spans) for request in receiver.requests] == [[0, 1], [2]]


def test_a_note_from_a_newer_version_is_refused(http):
    with pytest.raises(Refused, match="newer otel-runtree"):
        http.sink(memory={TRACE: b"\x02"}).write(finished(1))


def test_a_large_trace_is_split_by_bytes_and_its_root_goes_last(receiver):
    receiver.sink(otlp_batch_bytes=100_000).write(finished(10, 90_000, 80_000, *[3000] * 40))
    assert ids(receiver.taken) == list(range(43))
    assert max(len(request.body) for request in receiver.requests) <= 100_000
    assert 0 in ids(receiver.requests[-1].spans)


def test_the_default_batch_fits_the_default_grpc_cap():
    with receiving("grpc") as receiver:
        receiver.sink().write(finished(*[1_500_000] * 5))
    assert ids(receiver.taken) == list(range(5))


def test_a_request_that_a_receiver_finds_too_large_is_halved(receiver):
    receiver.sink().write(finished(*[60_000] * 9))
    assert ids(receiver.taken) == list(range(9))


def test_one_span_past_the_cap_costs_only_itself(receiver):
    with pytest.raises(Refused, match="span 000000000000ab01 is too large"):
        receiver.sink().write(finished(1, 300_000, 1, 1))
    assert ids(receiver.taken) == [0, 2, 3]


def test_a_span_past_64_mib_is_not_even_offered(http):
    with pytest.raises(Refused, match="at most 64 MiB"):
        http.sink().write(finished(1, 64 << 20))
    assert [ids(request.spans) for request in http.requests] == [[0]]


def test_a_spent_quota_is_not_taken_for_a_size_cap():
    with receiving("grpc") as receiver:
        receiver.answers += [Answer(429, "RESOURCE_EXHAUSTED", "quota")] * 500
        with pytest.raises(Refused, match="quota"):
            receiver.sink().write(finished(*[1000] * 200))
    assert len(receiver.requests) < 10


def test_a_retry_goes_on_where_the_failure_came(receiver):
    receiver.answers += [Answer(), Answer(503, "UNAVAILABLE")]
    sink, trace = receiver.sink(otlp_batch_bytes=1), finished(1, 1, 1)
    with pytest.raises(Unavailable):
        sink.write(trace)
    sink.write(trace)
    assert ids(receiver.taken) == [0, 1, 2]


@pytest.mark.parametrize(
    "answer",
    [
        Answer(429, "RESOURCE_EXHAUSTED", retry_after=7),
        Answer(503, "UNAVAILABLE", retry_after=7),
        Answer(502, "ABORTED"),
        Answer(504, "DEADLINE_EXCEEDED"),
    ],
)
def test_a_retryable_answer_carries_the_receivers_delay(receiver, answer):
    receiver.answers.append(answer)
    with pytest.raises(Unavailable) as failure:
        receiver.sink().write(finished(1))
    assert (failure.value.retry_after, len(receiver.requests)) == (answer.retry_after, 1)


def test_retry_after_may_be_a_date_or_nonsense(http):
    http.answers += [Answer(503, retry_after=formatdate(time.time() + 900, usegmt=True)), Answer(503, retry_after="?")]
    for wanted in (pytest.approx(900, abs=120), None):
        with pytest.raises(Unavailable) as failure:
            http.sink().write(finished(1))
        assert failure.value.retry_after == wanted


@pytest.mark.parametrize(
    ("status", "code"), [(400, "INVALID_ARGUMENT"), (401, "UNAUTHENTICATED"), (500, "INTERNAL"), (308, "UNIMPLEMENTED")]
)
def test_a_final_answer_is_quoted_without_secrets_or_control_characters(receiver, status, code):
    receiver.answers.append(Answer(status, code, f"no such key:\n\x1b[2J{KEY}"))
    with pytest.raises(Refused, match=r"no such key: \[2J\*\*\*$"):
        receiver.sink(otlp_headers={"Authorization": f"Bearer {KEY}"}).write(finished(1))


@pytest.mark.parametrize("form", [f"//me:{KEY}@{{}}", f"//{{}}/?a=b&key={KEY}"])
def test_a_secret_from_the_address_is_masked_in_a_quoted_answer(http, form):
    http.answers.append(Answer(403, message=f"bad {KEY}"))
    with pytest.raises(Refused, match=r"check the key or token\): bad \*\*\*$"):
        http.sink("otlp+http:" + form.format(http.url.partition("//")[2])).write(finished(1))


def test_nobody_listening_is_retryable_and_the_message_has_no_secret(protocol):
    with receiving(protocol) as receiver:
        url = receiver.url if protocol == "grpc" else receiver.url.replace("//", f"//me:{KEY}@") + f"/?key={KEY}"
    with pytest.raises(Unavailable, match=r"127\.0\.0\.1") as failure:
        receiver.sink(url).write(finished(1))
    assert KEY not in str(failure.value)


def test_a_partial_success_is_refused_and_sent_again_only_on_request(receiver):
    receiver.answers += [Answer(rejected=1, message="too old")] * 2
    sink = receiver.sink()
    for _ in range(2):
        with pytest.raises(Refused, match="rejected 1 of the spans: too old"):
            sink.write(finished(1, 1))
    sink.write(finished(1, 1, 1, revision=2))
    assert [ids(request.spans) for request in receiver.requests] == [[0, 1], [0, 1], [2]]


def test_a_receivers_warning_is_logged_once(receiver, caplog):
    receiver.answers += [Answer(message="this route is deprecated")] * 2
    receiver.sink(otlp_batch_bytes=1).write(finished(1, 1))
    assert caplog.text.count("this route is deprecated") == 1


def test_a_reply_in_a_backends_own_words_is_a_success_but_a_web_page_is_not(http):
    http.answers += [Answer(raw=("application/json", b'["queued"]')), Answer(raw=("text/html", b"<p>Sign in"))]
    http.sink().write(finished(1))
    with pytest.raises(Refused, match="web page"):
        http.sink().write(finished(1))


def test_tls_checks_both_sides(protocol, tmp_path):
    authority = trustme.CA()
    client = authority.issue_cert("client.test")
    files = {"sink_ca": authority.cert_pem, "sink_client_cert": client.cert_chain_pems[0]}
    files["sink_client_key"] = client.private_key_pem
    for name, pem in files.items():
        pem.write_to_path(tmp_path / name)
    settings = {name: tmp_path / name for name in files}
    with receiving(protocol, authority) as receiver:
        for missing in ("sink_ca", "sink_client_cert"):
            with pytest.raises(Unavailable):
                receiver.sink(**settings | {missing: None}).write(finished(1))
        receiver.sink(**settings).write(finished(1))
        (tmp_path / "sink_ca").write_text("not PEM")
        with pytest.raises(SettingError, match="sink_ca"):
            receiver.sink(**settings)
    assert ids(receiver.taken) == [0]


FORKING = """
import os, pickle, sys
from otel_runtree.sinks.otlp.sink import OtlpSink
from otel_runtree.sinks.settings import SinkSettings

before, in_child, after = pickle.load(sys.stdin.buffer)
arguments = sys.argv[1], SinkSettings(otlp_protocol=sys.argv[2]), {}
sink = OtlpSink(*arguments)
sink.write(before)
if os.fork() == 0:
    sink = OtlpSink(*arguments)
    sink.write(in_child)
    sink.close()
    os._exit(0)
assert os.wait()[1] == 0
sink.write(after)
"""


def run_forking_process(receiver):
    traces = pickle.dumps([finished(*[1] * count) for count in (1, 2, 3)])
    command = [sys.executable, "-c", FORKING, receiver.url, receiver.protocol]
    subprocess.run(command, input=traces, check=True, timeout=90)


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_sink_in_a_forked_child_leaves_its_parents_connection_alone(receiver):
    run_forking_process(receiver)
    before, in_child, after = (request.peer for request in receiver.requests)
    assert before == after != in_child


def test_only_the_process_that_exported_spans_sees_them_as_a_loop_however_many_others_they_pass(http):
    run_forking_process(http)
    from_elsewhere = http.taken[0].origin
    assert not is_own_export(ORIGIN)
    assert not is_own_export(from_elsewhere)
    http.sink().write(finished(1, origin=from_elsewhere))
    assert is_own_export(http.taken[-1].origin)
    assert len(http.taken[-1].origin.resource["runtree.exported_by"]) == 2


def test_an_item_without_spans_is_refused_with_the_reason(http):
    with pytest.raises(Refused, match="not made from spans"):
        http.sink().write(FinishedTrace(finished(1).item))


def test_an_item_whose_spans_are_all_open_does_not_pass_for_delivered(http):
    trace = finished(1)
    trace.spans[0].span.end_ns = None
    with pytest.raises(Refused, match="no ended span"):
        http.sink().write(trace)


def test_a_time_that_otlp_cannot_hold_is_refused_rather_than_retried(http):
    trace = finished(1)
    trace.spans[0].span.start_ns = -5
    with pytest.raises(Refused, match="OTLP's types"):
        http.sink().write(trace)


@pytest.mark.parametrize("url", ["otlp+ftp://h", "otlp+http://", f"otlp+http://me:{KEY}@h:x", f"otlp+grpc://{KEY}@h"])
def test_an_address_that_cannot_work_is_refused_at_once(url):
    with pytest.raises(SettingError) as failure:
        open_sink(url, SinkSettings(), {})
    assert KEY not in str(failure.value)
