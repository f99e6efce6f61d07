import json

import pytest

from otel_runtree.labels.store import Answer, LabelStore
from otel_runtree.model.questions import DEFAULT_QUESTIONS
from otel_runtree.sinks.label_studio.config import task_data
from tests.labels.stores import backend, judge_file, labels, rows, save_answers
from tests.potato_items import ASK, TOOL, TRACE_ID, delegation

GOOD = {"item_id": TRACE_ID, "scheme": "verdict", "value": "success"}


def imported(folder, *records):
    return labels(folder, "--import", judge_file(folder.parent, *records))


def test_a_judge_is_one_more_annotator(folder):
    on_turn = {"trace_id": TRACE_ID, "turn": 4, "question": "step_errors", "label": "unsafe", "reason": "No."}
    assert rows(imported(folder, GOOD, on_turn), "annotator", "store", "value", "span_id", "comment")[1:] == [
        ("judge", "import", "unsafe", TOOL, "No.")
    ]


def test_importing_again_replaces_the_same_questions_and_adds_nothing_twice(folder):
    imported(folder, GOOD, {"id": TRACE_ID, "turn": 4, "step_errors": ["unsafe"]})
    second = {"id": TRACE_ID, "turn": 3, "step_errors": ["made_up"]}
    imported(folder, second)
    size = LabelStore(folder).path.stat().st_size
    assert rows(imported(folder, second), "value", "turn") == [("success", None), ("made_up", 3)]
    assert LabelStore(folder).path.stat().st_size == size


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"value": "great"}, "one of success, partial, failure"),
        ({"item_id": "nowhere"}, "has no item nowhere"),
        ({"item_id": None}, "no `item_id`"),
        ({"turn": 2}, "asked on the whole run"),
        ({"scheme": "own", "turn": 99}, "has no turn 99"),
        ({"scheme": "own", "value": float("nan")}, "must be text, a number"),
        ({"scheme": "own", "value": {"a": 1}}, "must be text, a number"),
        ({"scheme": None, "value": None, "rude": "yes"}, "one of this folder's questions (verdict, "),
    ],
)
def test_a_bad_line_is_named_and_costs_only_itself(folder, change, cause):
    result = imported(folder, GOOD | change, GOOD)
    assert "judge.jsonl:1" in result.stderr
    assert cause in result.stderr
    assert (rows(result, "value"), result.exit_code) == ([("success",)], 1)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(folder, encoding):
    path = folder.parent / "gpt.jsonl"
    path.write_bytes(f"{json.dumps(GOOD)}\r\n\r\n{json.dumps(GOOD | {'annotator': '雪'})}\r\n".encode(encoding))
    assert rows(labels(folder, "--import", path), "annotator") == [("gpt",), ("雪",)]


def test_our_own_rows_can_be_imported_elsewhere(folder, tmp_path):
    answers = [Answer("verdict", "partial"), Answer("step_errors", ["unsafe", "made_up"], f"{ASK}:call0")]
    save_answers(folder, "ann", delegation(), answers, DEFAULT_QUESTIONS)
    before = labels(folder)
    LabelStore(folder).path.unlink()
    after = imported(folder, *map(json.loads, before.stdout.splitlines()))
    assert rows(after, "annotator", "value", "turn_id") == rows(before, "annotator", "value", "turn_id")


def test_an_export_of_label_studio_is_joined_through_the_turns_that_the_task_had(folder):
    sent = delegation(conversation=delegation().conversation[2:])
    sent.conversation[1].context = True
    drag = {"start": "0", "end": "3", "startOffset": 2, "endOffset": 0, "paragraphlabels": ["unsafe"]}
    rating = {"start": "4", "end": "4", "paragraphlabels": ["3"]}
    result = [{"from_name": "step_errors", "value": drag}, {"from_name": "delegation", "value": rating}]
    annotations = [{"completed_by": 7, "result": result}, {"completed_by": 8, "result": result, "was_cancelled": True}]
    path = folder.parent / "export.json"
    path.write_text(json.dumps([{"data": task_data(sent, DEFAULT_QUESTIONS), "annotations": annotations}], indent=2))
    assert rows(labels(folder, "--import", path), "annotator", "store", "turn", "value") == [
        ("user-7", "label-studio", turn, value) for turn, value in [(2, "unsafe"), (4, "unsafe"), (6, 3)]
    ]


def test_the_boxes_of_a_question_that_is_not_known_here_all_arrive(folder):
    ticks = [GOOD | {"scheme": "moods", "value": value, "store": "potato"} for value in ("calm", "curt")]
    assert rows(imported(folder, *ticks), "value") == [("calm",), ("curt",)]


def test_a_server_that_is_not_label_studio_gives_a_message(folder, monkeypatch):
    monkeypatch.setenv("OTEL_RUNTREE_LABEL_STUDIO_TOKEN", "any")
    with backend() as (address, _):
        assert "does not answer as Label Studio does" in labels(folder, "--import", f"label-studio+{address}").stderr


def test_a_line_in_another_encoding_costs_only_itself_and_joined_files_read_whole(folder):
    lines = [json.dumps(GOOD | {"annotator": name}, ensure_ascii=False) + "\n" for name in ("ann", "zoë", "bob")]
    path = folder.parent / "judge.jsonl"
    path.write_bytes(b"".join(map(str.encode, lines, ("utf-8-sig", "cp1252", "utf-8-sig"))))
    result = labels(folder, "--import", path)
    assert "judge.jsonl:2" in result.stderr
    assert (rows(result, "annotator"), result.exit_code) == ([("ann",), ("bob",)], 1)


@pytest.mark.parametrize("change", [{"scheme": "own", "value": 10**400}, {"scheme": "delegation", "value": "9" * 400}])
def test_a_number_that_no_float_holds_is_refused(folder, change):
    result = imported(folder, GOOD | change, GOOD)
    assert "judge.jsonl:1" in result.stderr
    assert rows(result, "value") == [("success",)]


@pytest.mark.parametrize("score", [1e-200, 1e200])
def test_scores_of_any_size_can_be_compared(folder, score):
    imported(folder, *(GOOD | {"scheme": "own", "value": value, "annotator": str(value)} for value in (0, score)))
    assert rows(labels(folder, "--agreement"), "kind", "value")[:2] == [("alpha", 0), ("kappa", 0)]


def test_names_in_a_cell_of_json_stay_readable(folder):
    imported(folder, GOOD, GOOD | {"annotator": "雪"})
    assert '""雪""' in labels(folder, "--agreement", "--format", "csv").stdout


def test_half_an_emoji_is_replaced(folder):
    result = imported(folder, GOOD | {"scheme": "own", "value": ["a\ud83d"], "comment": "Cut \ud83d"})
    assert rows(result, "value", "comment") == [("a\ufffd", "Cut \ufffd")]


def test_a_disagreement_on_a_box_outlives_its_item(folder):
    imported(folder, *({"id": TRACE_ID, "turn": at, "step_errors": ["unsafe"], "annotator": str(at)} for at in (3, 4)))
    (folder / "item.json").unlink()
    assert [votes for (votes,) in rows(labels(folder, "--agreement"), "votes") if votes] == [
        {"3": ["unsafe"], "4": []},
        {"3": [], "4": ["unsafe"]},
    ]
