"""Langfuse's downloads, API pages and table exports."""

import json
from pathlib import Path

import pytest

from otel_runtree import ConvertError, convert
from tests.sources.examples import items_of, lines

TRACE, TOP, CALL = "5a" * 16, "a1" * 8, "b2" * 8
ASKED = [{"role": "user", "content": "Is the kettle in stock?"}]
SAID = [("user", "Is the kettle in stock?"), ("answer", "Four are left.")]
TRACE_ROW = {"id": TRACE, "name": "shop", "timestamp": "2026-09-21T10:00:00Z", "projectId": "p", "sessionId": "s1"}


def observation(**fields):
    times = {"startTime": "2026-09-21T10:00:00Z", "endTime": "2026-09-21T10:00:02Z"}
    content = {"input": ASKED, "output": "Four are left.", "usageDetails": {"input": 100, "output": 10}}
    return {"id": CALL, "traceId": TRACE, "type": "GENERATION", "model": "gpt-4.1-mini", **times, **content, **fields}


def score(**fields):
    return {"id": "s", "traceId": TRACE, "name": "helpful", "source": "API", "dataType": "NUMERIC", **fields}


def said(item):
    return [(turn.step_type, turn.text) for turn in item.conversation]


@pytest.mark.parametrize(
    "content",
    [
        {"trace": TRACE_ROW | {"observations": [observation()]}, "observations": [observation()]},
        {"observations": [observation(sessionId="s1", input=json.dumps(json.dumps(ASKED)))], "scores": []},
        TRACE_ROW | {"observations": [observation()]},
        {"data": [observation(sessionId="s1", input=json.dumps(ASKED))], "meta": {"cursor": None}},
        lines(TRACE_ROW, observation(parentObservationId="", startTime="2026-09-21 10:00:00.000000")),
    ],
    ids=["older download", "download", "trace from the API", "page", "rows"],
)
def test_each_shape_gives_the_turns_usage_and_session(tmp_path, content):
    [item] = items_of(tmp_path, content)
    assert (said(item), item.usage.input_tokens, item.session_id) == (SAID, 100, "s1")
    assert (item.id, item.complete, item.warnings) == (TRACE, True, [])


def test_traces_and_scores_join_observations_in_other_files(tmp_path):
    label = score(name="tone", dataType="CATEGORICAL", value=0, stringValue="curt", observationId=CALL)
    files = {"traces": [TRACE_ROW], "observations": [observation()], "scores": [score(value=0, comment="No."), label]}
    for name, rows in files.items():
        (tmp_path / f"{name}.jsonl").write_bytes(lines(*rows))
    [item] = convert(tmp_path)
    assert item.session_id == "s1"
    assert {(score.name, score.value, score.label, score.comment, score.run_id) for score in item.scores} == {
        ("helpful", 0, None, "No.", None),
        ("tone", None, "curt", None, "run-llm-1"),
    }


def test_a_spans_own_attributes_outrank_langfuses_reading_of_them(tmp_path):
    sent = {"attributes": {"ai.operationId": "ai.generateText"}, "scope": {"name": "ai"}}
    outer = observation(id=TOP, name="ai.generateText", metadata=json.dumps(sent), usageDetails={})
    [item] = items_of(tmp_path, {"observations": [outer, observation(parentObservationId=TOP)]})
    assert ([run.run_type for run in item.run_tree], said(item)) == (["chain", "llm"], SAID)


def test_a_table_of_traces_alone_gives_each_question_and_answer(tmp_path):
    [item] = items_of(tmp_path, [TRACE_ROW | {"input": SAID[0][1], "output": SAID[1][1]}])
    assert said(item) == SAID


def test_observations_that_give_no_item_are_an_error(tmp_path):
    with pytest.raises(ConvertError, match="none of Langfuse's observations"):
        items_of(tmp_path, {"data": [{"id": TOP, "traceId": TRACE, "type": "SPAN", "startTime": "2026-09-21"}]})


def test_a_csv_export_has_its_scores_in_columns():
    [item] = convert(Path(__file__).parent / "samples" / "langfuse-observations.csv")
    assert [(score.name, score.value) for score in item.scores] == [("helpful", 0.5)]
    assert (item.usage.input_tokens, item.usage.cost_usd, item.user_id) == (1200, 0.0125, "Zoë")
