"""`split_by_trace`, and `convert` on the parts that it gives."""

import gzip
import pickle
from collections import defaultdict

import pytest

from otel_runtree import ConvertError, convert, split_by_trace
from otel_runtree.model.span import EVALUATION, EVALUATION_NAME, Link, Span
from otel_runtree.otlp import otlp_proto
from tests.sources.examples import CORPUS, agent_run, lines, request, spans_of


def converted_apart(contents, **settings):
    """The items, with each file split by itself and each trace converted by itself, as on a cluster."""
    traces = defaultdict(list)
    for part in (part for content in contents for part in split_by_trace(content)):
        traces[part.trace_id].append(pickle.loads(pickle.dumps(part)))
    return [item for _, parts in sorted(traces.items()) for item in convert(*parts, **settings)]


def converted_together(folder, contents):
    for number, content in enumerate(contents):
        (folder / f"{number}.otlp").write_bytes(content)
    return sorted(convert(folder), key=lambda item: item.id)


def test_traces_in_several_files_and_formats_give_the_same_items(tmp_path):
    spans = [*agent_run(1), *agent_run(2)]
    contents = [lines(request(spans[::3])), gzip.compress(lines(request(spans[1::3])))]
    contents.append(otlp_proto.encode_traces(spans[2::3]))

    items = converted_apart(contents)

    assert len(items) == 2
    assert items == converted_together(tmp_path, contents)


def test_log_records_go_to_their_trace():
    capture = CORPUS / "captures/google-adk"
    logs, traces = ((capture / name).read_bytes() for name in ("logs.jsonl", "traces.jsonl"))

    assert converted_apart([logs, traces]) == list(convert(capture / "traces.jsonl", capture / "logs.jsonl"))
    assert converted_apart([logs, traces]) != converted_apart([traces])


def test_a_score_in_another_trace_goes_to_the_trace_that_it_links_to(tmp_path):
    spans = agent_run()
    score = {EVALUATION_NAME: "helpful", "gen_ai.evaluation.score.value": 1.0}
    link = Link(spans[0].trace_id, spans[0].span_id)
    judge = Span("f" * 32, "f" * 16, None, EVALUATION, spans[0].end_ns, spans[0].end_ns, score, links=[link])
    contents = [lines(request(spans)), lines(request([judge]))]

    [item] = converted_apart(contents)

    assert [score.name for score in item.scores] == ["helpful"]
    assert [item] == converted_together(tmp_path, contents)


def test_an_item_keeps_its_warning_about_a_span_that_could_not_be_read(tmp_path):
    damaged = request(agent_run())
    spans_of(damaged)[-1]["spanId"] = "?"

    [item] = converted_apart([lines(damaged)])

    assert "unreadable_span" in [warning.code for warning in item.warnings]
    assert [item] == converted_together(tmp_path, [lines(damaged)])


def test_parts_are_redacted_by_the_settings_of_convert():
    content = lines(request(agent_run(question="Write to ada@example.com")))

    [item] = converted_apart([content], redact_emails=True)

    assert "Write to" in item.task_description
    assert b"ada@example.com" not in item.to_json()


def test_parts_and_paths_can_be_mixed(tmp_path):
    first, *others = agent_run()
    (file := tmp_path / "others.jsonl").write_bytes(lines(request(others)))

    mixed = list(convert(*split_by_trace(lines(request([first]))), file))

    assert mixed == converted_apart([lines(request(agent_run()))])


def test_damage_is_raised_after_the_parts_or_handed_over():
    content = lines(request(agent_run())) + b'{"resourceSpans": ['
    parts, problems = split_by_trace(content), []

    assert next(parts).trace_id == agent_run()[0].trace_id
    with pytest.raises(ConvertError, match="<content>:2: "):
        next(parts)
    assert len(list(split_by_trace(content, on_error=problems.append))) == len(problems) == 1


def test_a_file_of_metrics_or_an_empty_one_has_no_parts_and_any_other_is_an_error():
    assert list(split_by_trace(lines({"resourceMetrics": [{"scopeMetrics": []}]}))) == []
    assert list(split_by_trace(b"")) == []
    with pytest.raises(ConvertError, match="it looks like"):
        list(split_by_trace(b'{"name": "shop"}'))
