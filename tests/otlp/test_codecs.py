import base64
import json
import math
import re

import pytest
from google.protobuf import json_format
from msgspec.structs import replace
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.logs.v1.logs_pb2 import LogRecord

from otel_runtree.model.span import Link, Origin, Span
from otel_runtree.otlp import otlp_json, otlp_proto, strict_json
from tests.slow import mostly_slow
from tests.sources.examples import CAPTURES, agent_run, request, spans_of

CODECS = pytest.mark.parametrize("codec", [otlp_json, otlp_proto])


def with_base64_ids(line):
    def recode(match):
        return match[1] + base64.b64encode(bytes.fromhex(match[2].decode())) + b'"'

    return re.sub(rb'("(?:traceId|spanId|parentSpanId)": ?")([0-9a-f]+)"', recode, line)


def decoded(otlp_request):
    return otlp_json.decode_traces(json.dumps(otlp_request).encode())


@pytest.mark.parametrize("capture", mostly_slow(CAPTURES), ids=lambda path: path.name)
def test_protobuf_and_both_json_readers_agree_on_recorded_requests(capture):
    for path in capture.glob("*.jsonl"):
        is_logs = path.stem == "logs"
        for line in path.read_bytes().splitlines():
            if "event_name" not in LogRecord.DESCRIPTOR.fields_by_name:  # opentelemetry-proto 1.30
                line = re.sub(rb'"eventName": ?"[^"]*"', b'"eventName":""', line)
            message = ExportLogsServiceRequest() if is_logs else ExportTraceServiceRequest()
            json_format.Parse(with_base64_ids(line), message, ignore_unknown_fields=True)
            from_proto = (otlp_proto.decode_logs if is_logs else otlp_proto.decode_traces)(message.SerializeToString())
            stock_json = json_format.MessageToJson(message, preserving_proto_field_name=True).encode()
            assert strict_json.decode(stock_json) is None
            assert from_proto == otlp_json.decode_traces(line) == otlp_json.decode_traces(stock_json)


@CODECS
def test_every_field_survives_encoding(codec):
    values = {"t": "", "b": False, "i": 0, "n": -(2**63), "f": 0.0, "inf": math.inf, "y": b"\xff\x00", "none": None}
    values |= {"list": [1, "", None, []], "map": {"z": {}, "a": [True]}, "long": "é" * 20_000}
    root, tool, _ = agent_run()
    spans = [
        replace(root, attributes=values, flags=0x301, kind=3, trace_state="a=b", end_ns=None, dropped_attributes=1),
        replace(
            tool,
            links=[Link("1" * 32, "2" * 16, {"why": "retry"}, "c=d", 1)],
            origin=Origin({"a": 1}, "s", "v", {"b": 2}, "https://r", "https://s"),
            dropped_events=2,
            dropped_links=3,
        ),
    ]
    assert codec.decode_traces(codec.encode_traces(spans)).records == spans


def test_equal_origins_are_written_once():
    spans = [replace(span, origin=replace(span.origin)) for span in agent_run()]
    assert len(spans_of(request(spans))) == 3


def test_ids_are_written_in_hex_and_read_in_base64_or_upper_case():
    spans = agent_run()
    written = otlp_json.encode_traces(spans)
    assert spans_of(json.loads(written))[0]["traceId"] == spans[0].trace_id
    upper = re.sub(rb'(?<=Id":")\w+', lambda match: match[0].upper(), written)
    assert otlp_json.decode_traces(with_base64_ids(written)).records == spans
    assert otlp_json.decode_traces(upper).records == spans


def test_half_a_surrogate_pair_is_repaired_and_the_batch_is_kept():
    whole = request(agent_run(note="cut \ud83d here"))
    spans_of(whole)[0]["attributes"][-1]["value"]["stringValue"] = "cut \ud83d here \U0001f600"
    assert [span.attributes.get("note") for span in decoded(whole).records] == [
        "cut \ufffd here \U0001f600",
        None,
        None,
    ]


def test_invalid_utf8_in_protobuf_costs_only_its_characters():
    body = otlp_proto.encode_traces(agent_run(note="cut XXX here")).replace(b"XXX", b"\xed\xa0\xbd")
    records = otlp_proto.decode_traces(body.replace(b"execute_tool lookup", b"execute_tool looku\xff")).records
    assert re.fullmatch("cut \ufffd+ here", records[0].attributes["note"])
    assert [span.name for span in records[1:]] == ["execute_tool looku\ufffd", "chat"]


@CODECS
def test_surrogates_do_not_stop_encoding(codec):
    [span] = codec.decode_traces(codec.encode_traces([replace(agent_run(note="\udc00")[0], name="\ud83d")])).records
    assert (span.name, span.attributes["note"]) == ("\ufffd", "\ufffd")


@CODECS
def test_a_span_without_valid_ids_is_rejected_alone(codec):
    root, tool, call = agent_run()
    spans = [replace(root, trace_id="0" * 32), replace(tool, span_id="abcd"), call]
    found = codec.decode_traces(codec.encode_traces(spans))
    assert found.records == [call]
    assert [(problem.place, problem.trace_id) for problem in found.rejected] == [
        ("span 'invoke_agent librarian'", None),
        ("span 'execute_tool lookup'", call.trace_id),
    ]


@CODECS
@pytest.mark.parametrize(("depth", "is_kept"), [(30, True), (31, False), (60, False)])
def test_a_value_past_the_nesting_limit_costs_only_that_attribute(codec, depth, is_kept):
    value = 1
    for _ in range(depth):
        value = {"in": value}
    span = codec.decode_traces(codec.encode_traces(agent_run(deep=value))).records[0]
    assert ("deep" in span.attributes, not span.problems) == (is_kept, is_kept)
    assert span.attributes["gen_ai.agent.name"] == "librarian"


def test_a_field_of_the_wrong_type_costs_only_that_field():
    whole = request(agent_run())
    call = spans_of(whole)[2]
    call["attributes"][3]["value"] = {"intValue": "many"}
    call["attributes"].append(7)
    call |= {"endTimeUnixNano": "soon", "events": {}, "aFutureField": 1}
    span = decoded(whole).records[2]
    assert span.attributes["gen_ai.usage.output_tokens"] == 3
    assert "gen_ai.usage.input_tokens" not in span.attributes
    assert span.end_ns == span.start_ns
    assert len(span.problems) == 4


def test_a_log_record_with_no_trace_is_counted():
    found = decoded({"resourceLogs": [{"scopeLogs": [{"logRecords": [{"body": {"stringValue": "hello"}}]}]}]})
    assert (found.records, found.untraced) == ([], 1)


@pytest.mark.parametrize("body", [b"", b"{", b"[]", b"42", b'{"resourceSpans": 5}', b"{} {}", b"[" * 100_000])
def test_a_body_that_is_no_json_request_raises(body):
    with pytest.raises(ValueError, match=r"\w"):
        otlp_json.decode_traces(body)


def test_more_distinct_attributes_than_are_cached_all_keep_their_values():
    spans = [Span("a" * 32, "b" * 16, None, "step", 1, 2, {"same": "", "number": number}) for number in range(9000)]
    read = otlp_proto.decode_traces(otlp_proto.encode_traces(spans)).records
    assert [span.attributes for span in read] == [span.attributes for span in spans]


def test_a_cut_protobuf_body_raises():
    with pytest.raises(ValueError, match="not a whole OTLP"):
        otlp_proto.decode_traces(otlp_proto.encode_traces(agent_run())[:-5])
