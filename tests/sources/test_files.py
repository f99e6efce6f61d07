import gzip
import json

import pytest
import zstandard
from opentelemetry.proto.logs.v1.logs_pb2 import LogsData
from opentelemetry.proto.metrics.v1.metrics_pb2 import MetricsData

from otel_runtree.otlp import otlp_json, otlp_proto
from otel_runtree.sources.files import pieces
from tests.sources.examples import agent_run, lines, read, request

RUNS = [agent_run(number) for number in (1, 2, 3)]
SPANS = [span for run in RUNS for span in run]
REQUESTS = [request(run) for run in RUNS]
LINES = lines(*REQUESTS)
TEXTS = LINES.splitlines()
PROTOS = [otlp_proto.encode_traces(run) for run in RUNS]


def framed(bodies):
    return b"".join(len(body).to_bytes(4) + body for body in bodies)


SAVED = {
    "one request": otlp_json.encode_traces(SPANS),
    "array": json.dumps(REQUESTS).encode(),
    "indented array": json.dumps(REQUESTS, indent="\t").encode(),
    "indented by nothing": json.dumps(REQUESTS, indent=0).encode(),
    "array with a request on each line": b"[\n" + b",\n".join(TEXTS) + b"\n]",
    "indented one after another": "\n".join(json.dumps(body, indent=2) for body in REQUESTS).encode(),
    "joined without line ends": b"".join(TEXTS),
    "lines": LINES,
    "lines with commas": b",\n".join(TEXTS),
    "blank lines": b"\n\n \n" + b"\n\n\t\n".join(TEXTS) + b"\n\n",
    "one blank line first": b"\n" + LINES,
    "crlf": LINES.replace(b"\n", b"\r\n"),
    "cr": LINES.replace(b"\n", b"\r"),
    "mark": b"\xef\xbb\xbf" + LINES,
    "marked files joined": b"".join(b"\xef\xbb\xbf" + text + b"\r\n" for text in TEXTS),
    "utf-16": LINES.decode().replace("\n", "\r\n").encode("utf-16"),
    "utf-16 big-endian": ("\ufeff" + LINES.decode()).encode("utf-16-be"),
    "gzip": gzip.compress(LINES),
    "gzip members": b"".join(gzip.compress(text + b"\n") for text in TEXTS),
    "gzip of utf-16": gzip.compress(LINES.decode().encode("utf-16")),
    "zstd frames": b"".join(zstandard.compress(text + b"\n") for text in TEXTS),
    "protobuf": otlp_proto.encode_traces(SPANS),
    "protobuf joined": b"".join(PROTOS),
    "gzip of protobuf": gzip.compress(b"".join(PROTOS)),
    "framed protobuf": framed(PROTOS),
    "framed zstd protobuf": framed(map(zstandard.compress, PROTOS)),
    "framed zstd json": framed(map(zstandard.compress, TEXTS)),
    "zstd of framed protobuf": zstandard.compress(framed(PROTOS)),
    "tempo": lines({"batches": [group for body in REQUESTS for group in body["resourceSpans"]]})
    .replace(b"scopeSpans", b"instrumentationLibrarySpans")
    .replace(b'"scope"', b'"instrumentationLibrary"')
    .replace(b'"traceId": "0000', b'"traceId": "'),
    "tempo v2": lines(*({"trace": body, "metrics": {}} for body in REQUESTS)),
    "jaeger v3": lines(*({"result": body} for body in REQUESTS)),
}


@pytest.mark.parametrize("form", SAVED)
def test_every_way_to_save_requests_gives_the_same_spans(form):
    assert read(SAVED[form]) == (SPANS, [])


@pytest.mark.parametrize("form", ["one request", "tempo"])
def test_a_large_request_is_read_in_parts(form, monkeypatch):
    monkeypatch.setattr(pieces, "PART_BYTES", 2400)
    assert len(list(pieces.request_parts(SAVED[form]))) > 1
    assert read(SAVED[form]) == (SPANS, [])


def test_a_line_torn_anywhere_is_named_and_costs_no_other():
    for length in range(1, len(TEXTS[1]), 7):
        records, problems = read(b"\n".join([TEXTS[0], TEXTS[1][:length], TEXTS[2]]))
        assert records == RUNS[0] + RUNS[2]
        assert problems
        assert all(problem.startswith("f:2: ") for problem in problems), (length, problems)


def test_a_torn_last_line_says_that_it_is_cut_short():
    assert read(LINES[:-40]) == (RUNS[0] + RUNS[1], ["f:3: the JSON that starts here is cut short"])


@pytest.mark.parametrize("stray", [b"42", b"null", b"[1,2]", b"oops", b'{"level": "info"}', b'{"resourceSpans": 5}'])
@pytest.mark.parametrize("position", [0, 1, 3])
def test_a_line_of_another_kind_is_named(stray, position):
    records, [problem] = read(b"\n".join([*TEXTS[:position], stray, *TEXTS[position:]]))
    assert records == SPANS
    assert problem.startswith(f"f:{position + 1}")


def test_each_of_several_bad_lines_in_a_row_is_named():
    records, problems = read(b"\n".join([TEXTS[0], b"oops", b"again", b"42", TEXTS[1]]))
    assert records == RUNS[0] + RUNS[1]
    assert [problem.split(": ")[0] for problem in problems] == ["f:2", "f:3", "f:4"]


def test_a_typing_error_in_an_indented_file_is_placed():
    assert read(b'{\n "resourceSpans": [\n  {} {}\n ]\n}')[1] == [
        "f:3: invalid JSON at column 6: Expecting ',' delimiter"
    ]


def test_another_text_encoding_is_reported_and_not_guessed():
    records, problems = read(lines(request(agent_run(note="café"))).replace("é".encode(), b"\xe9"))
    assert records[0].attributes["note"] == "caf\ufffd"
    assert problems == ["f:1: byte 0xE9 is not UTF-8 and was replaced; save the file as UTF-8"]


@pytest.mark.parametrize("form", ["gzip members", "zstd frames", "protobuf joined", "framed protobuf"])
def test_a_cut_binary_file_keeps_what_is_whole(form):
    records, problems = read(SAVED[form][:-60])
    assert records == RUNS[0] + RUNS[1]
    assert "cut short" in problems[-1]


def test_spans_logs_and_metrics_in_one_protobuf_file_are_told_apart():
    logs, metrics = LogsData(), MetricsData()
    records = logs.resource_logs.add().scope_logs.add().log_records
    records.add(trace_id=b"\1" * 16, observed_time_unix_nano=5).body.string_value = "hello"
    records[0].MergeFromString(b"\x62\x04said")  # event_name, which opentelemetry-proto 1.30 lacks
    metric = metrics.resource_metrics.add().scope_metrics.add().metrics.add(name="sixteen.letters.")
    metric.histogram.data_points.add(count=3)
    [log, *spans], problems = read(framed([logs.SerializeToString(), metrics.SerializeToString(), PROTOS[0]]))
    assert (log.body, log.event_name, log.time_ns, spans, problems) == ("hello", "said", 5, RUNS[0], [])


def test_a_line_past_the_size_limit_is_refused_alone(monkeypatch):
    monkeypatch.setattr(pieces, "MAX_PIECE_BYTES", 2**21)
    records, [problem] = read(b"\n".join([TEXTS[0], b'{"a": "' + b"x" * 2**22 + b'"}', TEXTS[1]]))
    assert records == RUNS[0] + RUNS[1]
    assert problem == "f:2: one request, line or JSON document may have at most 512 MiB"


def test_a_line_past_the_nesting_limit_is_refused_alone():
    records, [problem] = read(b"\n".join([TEXTS[0], b'{"a":' * 100_000 + b"1" + b"}" * 100_000, TEXTS[1]]))
    assert records == RUNS[0] + RUNS[1]
    assert problem.startswith("f:2: the JSON is nested too deeply")


@pytest.mark.parametrize(
    ("content", "kind"),
    [
        (b"trace_id,span_id,name\n1,2,chat\n", "a CSV table"),
        (b"name,age\nAda,36\n", "a CSV table"),
        (b"<!DOCTYPE html><html>", "an HTML page"),
        (b"PK\x03\x04\x14\x00\x00\x00", "a zip archive"),
        (b"receivers:\n  otlp:\n", "YAML"),
        (b"{'name': 'chat'}\n", "Python's repr"),
        (b"Dear diary", "plain text"),
        (b"[INFO] started\n[INFO] done\n", "plain text"),
        (bytes(range(20, 250)) + b"\n{}\n[]\n", "binary data"),
        (b"a.jsonl".ljust(257, b"\0") + b"ustar\n" + LINES, "a tar archive"),
        (b"SQLite format 3\0\n" + LINES, "an SQLite database"),
        (b"BZh91AY&SY", "a compressed file"),
        (b"version https://git-lfs.github.com/spec/v1\n", "a Git LFS pointer"),
        (b"ResourceSpans #0\nResource SchemaURL:\n", "the output of the Collector's debug exporter"),
        (b"{\n  traceId: 'abc',\n  name: 'chat'\n}\n", "JavaScript's console output"),
        (b'{"messages": []}', "chat messages"),
        (b'{"traceEvents": []}', "a Chrome performance trace"),
        (b'{"name": "x", "version": "1"}\n' * 5000, 'JSON with the keys "name", "version"'),
        (b'{"role": "user", "content": "hi"}', "single chat messages"),
    ],
)
def test_a_file_of_another_kind_gets_one_message_that_says_what_it_is(content, kind):
    records, [looks_like] = read(content)
    assert records == []
    assert looks_like.startswith(kind)
