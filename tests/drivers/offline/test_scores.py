"""Scores by each of their carriers, with their trace and long after it."""

import json

import pytest
from click.testing import CliRunner
from google.protobuf.json_format import ParseDict
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest

import otel_runtree
from otel_runtree.cli import main
from otel_runtree.model.span import EVALUATION, Event, Link
from otel_runtree.otlp import otlp_json
from tests.builders import EPOCH_NS, span, valid
from tests.drivers.live.agents import eventually
from tests.drivers.offline.files import exchange, trace_id, written
from tests.drivers.sidecar.running import serving

KEY = "sk-q7Zx0Lm3Vb9Tn2Kd5Rw8Hs1Fj4Gp6Yc0"
RATING = {"gen_ai.evaluation.name": "thumbs", "gen_ai.evaluation.score.value": 0, "gen_ai.evaluation.explanation": KEY}
SCORE = otel_runtree.Score(name="thumbs", value=0, comment="[REDACTED:api_key]", run_id="run-llm-1")
DAYS = 3 * 86_400_000


def log_of(judged):
    attributes = [{"key": key, "value": {"stringValue": str(value)}} for key, value in RATING.items()]
    log = {"traceId": judged.trace_id, "spanId": judged.span_id, "eventName": EVALUATION, "attributes": attributes}
    return "logs", json.dumps({"resourceLogs": [{"scopeLogs": [{"logRecords": [log]}]}]}).encode()


def child_of(judged):
    return "traces", otlp_json.encode_traces([span("rate", judged, DAYS, DAYS, RATING, trace_id=judged.trace_id)])


def link_to(judged):
    about = {"links": [Link(judged.trace_id, judged.span_id)], "events": [Event(EVALUATION, EPOCH_NS, RATING)]}
    return "traces", otlp_json.encode_traces([span("POST /rate", None, DAYS, DAYS, trace_id=trace_id(9), **about)])


carriers = pytest.mark.parametrize("carrier", [log_of, child_of, link_to])


def run(*arguments):
    result = CliRunner().invoke(main, [str(argument) for argument in arguments])
    assert result.exit_code == 0, result.output
    return result.output


@pytest.fixture
def spans():
    return exchange(1, "Open today?", "Yes.")


def test_an_event_judges_its_own_span(tmp_path, spans):
    spans[2].events = [Event(EVALUATION, EPOCH_NS, RATING)]
    [item] = otel_runtree.convert(written(tmp_path / "a.pb", spans))
    assert valid(item).scores == [SCORE]


@carriers
def test_a_score_changes_nothing_else_and_counts_once_if_sent_twice(tmp_path, spans, carrier):
    [plain] = otel_runtree.convert(written(tmp_path / "a.pb", spans))
    (tmp_path / "b.jsonl").write_bytes((carrier(spans[2])[1] + b"\n") * 2)
    [item] = otel_runtree.convert(tmp_path)
    assert valid(item).scores == [SCORE]
    assert (item.conversation, item.run_tree, item.warnings) == (plain.conversation, plain.run_tree, [])


@carriers
def test_convert_keeps_a_late_score_and_every_reader_joins_it(tmp_path, spans, carrier):
    runs, late = tmp_path / "runs", tmp_path / "late.json"
    run("convert", written(tmp_path / "a.pb", spans), "--to", runs)
    [file] = runs.glob("*.json")
    before, _ = file.read_bytes(), run("stats", runs)
    late.write_bytes(carrier(spans[2])[1])
    assert [item.scores for item in otel_runtree.convert(runs, late)] == [[SCORE]]
    assert "skipped 1 score" in run("convert", late)
    for _ in range(2):
        assert "kept 1 late score" in run("convert", late, "--to", runs)

    assert file.read_bytes() == before
    assert all(KEY not in path.read_text() for path in runs.glob("late-scores/*/*"))
    assert [item.scores for item in otel_runtree.load(runs)] == [[SCORE]]
    assert "thumbs: 0 (on run-llm-1)" in run("show", file)
    assert "thumbs" in run("stats", runs)
    run("convert", runs, "--to", runs)
    assert [item.scores for item in otel_runtree.load(runs)] == [[SCORE]]


def test_a_late_judges_question_and_answer_make_no_item(tmp_path, spans):
    about = RATING | {"input.value": "Is it right?", "output.value": "No."}
    late = span("judge", spans[2], DAYS, DAYS, about, trace_id=spans[2].trace_id)
    assert "kept 1 late score" in run("convert", written(tmp_path / "a.pb", [late]), "--to", tmp_path / "runs")
    assert list(tmp_path.glob("runs/*.json")) == []


@pytest.mark.slow
def test_the_sidecar_keeps_scores_of_traces_that_it_never_saw(tmp_path):
    judged = [exchange(number, "Open today?", "Yes.") for number in (1, 2, 3)]
    run("convert", written(tmp_path / "a.pb", [span for spans in judged for span in spans]), "--to", tmp_path / "runs")
    with serving(tmp_path, "--gap-wait", "0.1") as sidecar:
        for spans, carrier in zip(judged, (log_of, child_of, link_to), strict=True):
            signal, body = carrier(spans[2])
            assert sidecar.post(body, "application/json", signal).status == 200
        eventually(lambda: len(list(tmp_path.glob("runs/late-scores/*/*.json"))) == 3)
    assert [item.scores for item in otel_runtree.load(tmp_path / "runs")] == [[SCORE]] * 3


@pytest.mark.parametrize("form", ["json", "snake_case", "protobuf"])
def test_a_score_with_only_a_response_id_finds_its_call_unless_several_traces_have_that_id(tmp_path, form):
    spans = [span for number in (1, 2, 3) for span in exchange(number, "Hi", "Hello")]
    for model_call, response_id in zip(spans[2::3], ("own", "shared", "shared"), strict=True):
        model_call.attributes["gen_ai.response.id"] = response_id
    stated = (RATING | {"gen_ai.response.id": response_id} for response_id in ("own", "shared"))
    logs = [
        {"attributes": [{"key": k, "value": {"stringValue": str(v)}} for k, v in score.items()]} for score in stated
    ]
    logs = [log | {"timeUnixNano": str(EPOCH_NS)} for log in logs]
    request = {"resource_logs" if form == "snake_case" else "resourceLogs": [{"scopeLogs": [{"logRecords": logs}]}]}
    binary = ParseDict(request, ExportLogsServiceRequest()).SerializeToString()
    (tmp_path / "logs.otlp").write_bytes(binary if form == "protobuf" else json.dumps(request).encode())
    written(tmp_path / "spans.pb", spans)
    done = CliRunner().invoke(main, ["convert", str(tmp_path)])
    assert [otel_runtree.Item.from_json(line).scores for line in done.stdout.splitlines()] == [[SCORE], [], []]
    assert "skipped 1 score with no trace id" in done.stderr


def test_an_export_says_when_a_file_of_scores_must_first_be_converted(tmp_path):
    spans, runs, feedback = exchange(1, "Hi", "Hello"), tmp_path / "runs", tmp_path / "feedback.json"
    feedback.write_bytes(log_of(spans[2])[1])
    CliRunner().invoke(main, ["convert", str(written(tmp_path / "a.pb", spans)), "--to", str(runs)])
    export = ["export", str(runs), str(feedback), "--format", "atif"]
    done = CliRunner().invoke(main, export)
    assert (done.exit_code, "scores of stored items were left out: 1" in done.stderr) == (1, True)
    CliRunner().invoke(main, ["convert", str(feedback), "--to", str(runs)])
    done = CliRunner().invoke(main, [*export[:2], *export[3:]])
    assert (done.exit_code, "thumbs" in done.stdout) == (0, True)


def test_a_longer_list_of_files_says_so_too_when_it_gains_the_item_of_a_score(tmp_path):
    spans, feedback = exchange(1, "Hi", "Hello"), tmp_path / "feedback.json"
    feedback.write_bytes(log_of(spans[2])[1])
    scored, other = tmp_path / "scored.jsonl", tmp_path / "other.jsonl"
    for file, its_spans in (scored, spans), (other, exchange(2, "Bye", "Goodbye")):
        CliRunner().invoke(main, ["convert", str(written(tmp_path / "a.pb", its_spans)), "--to", str(file)])
    for files, is_left_out in ([other], False), ([other, scored], True), ([other], False):
        done = CliRunner().invoke(main, ["export", *map(str, files), str(feedback), "--format", "atif"])
        assert ("scores of stored items were left out: 1" in done.stderr) == is_left_out


def test_a_folder_says_so_for_as_long_as_it_has_the_item_of_a_score_that_came_first(tmp_path):
    spans, runs = exchange(1, "Hi", "Hello"), tmp_path / "runs"
    runs.mkdir()
    (runs / "feedback.json").write_bytes(log_of(spans[2])[1])

    def is_said():
        return "scores of stored items were left out: 1" in CliRunner().invoke(main, ["stats", str(runs)]).stderr

    assert not is_said()
    CliRunner().invoke(main, ["convert", str(written(tmp_path / "a.pb", spans)), "--to", str(runs)])
    assert is_said()
    (runs / f"{spans[0].trace_id}.json").unlink()
    assert not is_said()
