"""`integration/test_labels.py` compares the two exports of a real Label Studio."""

import json

import pytest

from otel_runtree.model.questions import load_questions
from otel_runtree.sinks.label_studio.config import task_data
from tests.labels.stores import labels, rows
from tests.potato_items import OWN_QUESTIONS, delegation


@pytest.fixture(autouse=True)
def _own_questions(folder):
    (folder / "questions.toml").write_text(OWN_QUESTIONS, "utf-8")


def row(folder, annotator=1, **answers):
    about = {"annotator": annotator, "annotation_id": annotator and 5, "updated_at": None, "lead_time": None}
    return task_data(delegation(), load_questions(folder)) | {"id": 3} | answers | about


def marked(turn, label):
    return {"start": str(turn), "end": str(turn), "startOffset": 0, "endOffset": 5, "paragraphlabels": [label]}


def imported(folder, *records):
    (path := folder.parent / "export.json").write_text(json.dumps(records))
    return labels(folder, "--import", path)


def test_answers_on_the_run_and_on_turns_are_a_persons(folder):
    notes = {"_note": [marked(6, "note"), marked(2, "note")], "note": ["Curt.", "Fine."]}
    answers = row(folder, tone="yes", stars="2", faults=[marked(4, "slow")], moods={"choices": ["a", "b"]}, **notes)
    result = imported(folder, answers, row(folder, None), row(folder, "bo@example.com", tone="no"))
    assert result.exit_code == 0
    assert rows(result, "store", "annotator", "scheme", "turn", "value") == [
        ("label-studio", "user-1", "tone", None, "yes"),
        ("label-studio", "user-1", "stars", None, 2),
        ("label-studio", "user-1", "faults", 4, "slow"),
        ("label-studio", "user-1", "moods", None, "a"),
        ("label-studio", "user-1", "moods", None, "b"),
        ("label-studio", "user-1", "note", 6, "Curt."),
        ("label-studio", "user-1", "note", 2, "Fine."),
        ("label-studio", "bo@example.com", "tone", None, "no"),
    ]


@pytest.mark.parametrize(
    "answers",
    [{"note": "Curt."}, {"note": "Curt.", "_note": [marked(6, "note"), marked(2, "note")]}, {"why": ["a", "b"]}],
    ids=["no mark", "a mark without a text", "choices on regions"],
)
def test_a_row_that_has_lost_a_turn_is_refused_and_replaces_nothing(folder, answers):
    imported(folder, row(folder, tone="yes"))
    result = imported(folder, row(folder, tone="no", **answers), row(folder, 2, tone="no"))
    assert "record 1: JSON-MIN does not say which turn" in result.stderr
    assert (rows(result, "annotator", "value"), result.exit_code) == ([("user-1", "yes"), ("user-2", "no")], 1)


@pytest.mark.parametrize("name", ["status", "task", "annotator", "questions"])
def test_a_question_named_like_a_field_of_the_export_is_refused(folder, name):
    (folder / "questions.toml").write_text(OWN_QUESTIONS.replace('"tone"', f'"{name}"'), "utf-8")
    result = imported(folder, row(folder) | {name: "yes"})
    assert f"one key for the question `{name}`" in result.stderr
    assert (result.stdout, result.exit_code) == ("", 1)


def test_a_row_of_another_project_is_no_judges_answer(folder):
    foreign = {"item_id": delegation().id, "tone": "yes", "annotator": 1, "annotation_id": 5, "lead_time": 3.5}
    result = imported(folder, foreign)
    assert "not a task that otel-runtree sent" in result.stderr
    assert (result.stdout, result.exit_code) == ("", 1)
