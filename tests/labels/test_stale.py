"""A label covers only what its annotator saw."""

import json
import os

import pytest
from msgspec.structs import replace

import otel_runtree
from otel_runtree.labels.annotator import Annotator
from otel_runtree.labels.store import Answer, LabelStore
from otel_runtree.model.questions import DEFAULT_QUESTIONS
from otel_runtree.model.seen import seen_in
from otel_runtree.sinks.label_studio.config import task_data
from tests.labels.chats import chosen, counted, judge, message, store, trace_id, write_spans
from tests.labels.stores import backend, command, labels, rows, save_answers

APPROVED, SUCCESS = "label('verdict') = 'success'", Answer("verdict", "success")
ONE = trace_id(1)


@pytest.fixture
def runs(tmp_path):
    return tmp_path / "runs"


def actions(item):
    return [turn.turn_id for turn in item.conversation if turn.step_type == "action"]


def unsafe(turn_id):
    return Answer("step_errors", ["unsafe"], turn_id)


def ann(folder):
    return Annotator(LabelStore(folder), "ann", DEFAULT_QUESTIONS)


def test_a_session_that_goes_on_loses_its_verdict_everywhere_but_in_the_rows(runs):
    first, second = message(1, "Refund A.", "Done.", orders="A"), message(2, "And B?", "Never read.")
    session = store(runs, first, by="session")["s1"]
    save_answers(runs, "ann", session, [SUCCESS, unsafe(actions(session)[0])], finish=True)
    assert (chosen(runs, APPROVED), command("select", runs).stdout) == (["s1"], "")

    session = store(runs, first, second, by="session")["s1"]
    assert rows(labels(runs), "scheme", "stale") == [("verdict", True), ("step_errors", False)]
    assert (chosen(runs, APPROVED), counted(runs)) == ([], {"step_errors": {"unsafe": 1}})
    assert "stale labels of 1 run" in command("stats", runs).stderr
    assert "verdict" not in labels(runs, "--summary").stdout
    assert json.loads(command("select", runs).stdout)["id"] == "s1"
    standing = ann(runs).standing(session)
    assert (standing.outdated, standing.unread) == ([SUCCESS], [turn.turn_id for turn in session.conversation[-2:]])

    with pytest.raises(ValueError, match="verdict must be answered"):
        ann(runs).save(session, [])
    ann(runs).save(session, [SUCCESS])
    assert (chosen(runs, APPROVED), command("stats", runs).stderr) == (["s1"], "")


def test_a_revision_that_changes_nothing_in_the_conversation_leaves_a_label_fresh(runs):
    root, *children = message(1, "Refund A.", "Done.", orders="A")
    unfinished = store(runs, children)[ONE]
    save_answers(runs, "ann", unfinished, [SUCCESS], finish=True)
    assert (unfinished.complete, store(runs, [root, *children])[ONE].complete) == (False, True)
    assert (rows(labels(runs), "stale"), chosen(runs, APPROVED)) == ([(False,)], [ONE])


@pytest.mark.parametrize(
    ("change", "stale"),
    [
        (lambda turns: turns[:-1], [True, False]),
        (lambda turns: [turns[0], turns[-1], *turns[1:-1]], [True, False]),
        (lambda turns: [*turns, replace(turns[-1], turn_id="again")], [True, False]),
        (lambda turns: [replace(turn, text=turn.text.replace('"A"', '"B"')) for turn in turns], [True, True]),
        (lambda turns: [*turns[:-1], replace(turns[-1], text="Done. Ask [REDACTED:email] now.")], [True, False]),
        (lambda turns: [turn for turn in turns if turn.step_type != "action"], [True, True]),
        (lambda turns: [replace(turn, turn_id=f"new{at}") for at, turn in enumerate(turns)], [False, False]),
    ],
    ids=["removed", "moved", "repeated", "reworded", "reworded with a mask", "its turn removed", "only new ids"],
)
def test_which_changes_overtake_a_verdict_and_a_label_on_a_turn(runs, change, stale):
    item = store(runs, message(1, "Refund it.", "Done.", orders="A"))[ONE]
    save_answers(runs, "ann", item, [SUCCESS, unsafe(actions(item)[0])], finish=True)
    (runs / f"{ONE}.json").write_bytes(replace(item, conversation=change(item.conversation)).to_json())
    assert rows(labels(runs), "stale", "text") == list(zip(stale, [None, 'refund(order="A")'], strict=True))


def test_labels_follow_equal_calls_whose_ids_a_late_span_changes(runs):
    spans = message(1, "Refund it.", "Done.", orders="AAA")
    early = store(runs, spans[:3] + spans[4:])[ONE]
    save_answers(runs, "ann", early, [SUCCESS, unsafe(actions(early)[1])], finish=True)
    late = store(runs, spans)[ONE]
    assert actions(early)[1] != actions(late)[1]
    assert rows(labels(runs), "turn_id", "stale")[1] == (actions(late)[1], False)
    assert unsafe(actions(late)[1]) in ann(runs).standing(late).answers
    ann(runs).save(late, [SUCCESS, Answer("step_errors", ["made_up"], actions(late)[1])])
    assert rows(labels(runs), "value") == [("success",), ("made_up",)]


def test_a_turn_that_arrives_between_load_and_save_is_unanswered(runs):
    spans = message(1, "Refund both.", "Done.", orders="AB")
    loaded, item = store(runs, spans[:3])[ONE], store(runs, spans)[ONE]
    save_answers(runs, "ann", item, [SUCCESS], finish=True, seen=seen_in(loaded))
    save_answers(runs, "bo", item, [SUCCESS, *map(unsafe, actions(item))], finish=True)
    votes = [row for row in rows(labels(runs, "--agreement"), "text", "votes") if row[1]]
    assert votes == [('refund(order="A")', {"ann": [], "bo": ["unsafe"]})]
    assert chosen(runs, "votes('verdict', 'success') = 1") == [ONE]


@pytest.mark.parametrize(
    "flags", [["--redact-emails"], ["--no-content"], ["--max-turn-chars", 100], ["--redactor", "string:capwords"]]
)
def test_redacting_an_export_does_not_make_labels_stale(runs, flags):
    item = store(runs, message(1, "I am ada@example.com. " * 9, "Hello there."))[ONE]
    save_answers(runs, "ann", item, [SUCCESS], finish=True)
    assert counted(runs, *flags) == {"verdict": {"success": 1}}


@pytest.mark.parametrize(("flag", "stale"), [("--redact-emails", False), ("--no-content", True)])
def test_someone_who_saw_a_masked_turn_has_read_it_but_not_a_withheld_one(runs, tmp_path, flag, stale):
    store(runs, message(1, "I am ada@example.com.", "Hello."))
    command("select", runs, flag, "--to", tmp_path / "review")
    [shown] = store(tmp_path / "review", message(2, "Hi.", "Hi.")).keys() - {trace_id(2)}
    save_answers(runs, "ann", store(tmp_path / "review", message(2, "Hi.", "Hi."))[shown], [SUCCESS], finish=True)
    assert rows(labels(runs), "stale") == [(stale,)]


@pytest.mark.parametrize("card", ["4111111111111111", "4111 1111 1111 1111"])
@pytest.mark.parametrize("text", ["@", "@ is mine", "Mine is @", "Use @ now", '{"a":1,"b":["@",5555555555554444]}'])
def test_labels_that_were_made_before_cards_were_masked_hold(runs, card, text):
    spans = write_spans(runs.parent / "spans.jsonl", message(1, text.replace("@", card), "Done.", orders=[card]))
    command("convert", spans, "--to", runs, "--no-redact-cards")
    [item] = otel_runtree.load(runs)
    answers = [SUCCESS, unsafe(actions(item)[0]), Answer("step_errors", ["made_up"], item.conversation[1].turn_id)]
    save_answers(runs, "ann", item, answers, finish=True)
    assert (rows(labels(runs), "stale"), chosen(runs, APPROVED)) == ([(False,)] * 3, [ONE])

    command("convert", spans, "--to", runs)
    assert "[REDACTED:card]" in next(iter(otel_runtree.load(runs))).conversation[0].text
    assert (rows(labels(runs), "stale"), chosen(runs, APPROVED)) == ([(False,)] * 3, [ONE])


def test_a_stale_label_is_withdrawn_from_a_backend(runs):
    spans = message(1, "Refund A.", "Done.", orders="A")
    save_answers(runs, "ann", store(runs, spans[:-1])[ONE], [SUCCESS], finish=True)
    with backend() as (address, requests):
        target = "langfuse+" + address.replace("://", "://pk:sk@")
        labels(runs, "--to", target)
        store(runs, spans)
        labels(runs, "--to", target)
    assert [request.method for request in requests if request.method != "GET"] == ["POST", "DELETE"]


def test_a_judges_line_is_renewed_only_when_it_is_written_again(runs):
    spans, line = message(1, "Refund A.", "Done.", orders="A"), {"item_id": ONE, "verdict": "success"}
    other, path = message(2, "Hi.", "Hi."), runs.parent / "gpt.jsonl"
    store(runs, spans[:-1], other)
    judge(runs, "gpt", line)
    store(runs, spans)
    assert rows(labels(runs, "--import", path), "stale") == [(True,)]
    assert rows(judge(runs, "gpt", line, line | {"item_id": trace_id(2)}), "stale") == [(True,), (False,)]
    path.write_text(json.dumps(line))
    os.utime(path, (0, path.stat().st_mtime + 1))
    assert rows(labels(runs, "--import", path), "stale")[0] == (False,)


def test_a_judge_can_name_the_revision_that_it_read(runs):
    item = store(runs, message(1, "Hi.", "Hello."))[ONE]
    (runs / f"{ONE}.json").write_bytes(replace(item, revision=2).to_json())
    line = {"item_id": ONE, "verdict": "success"}
    assert rows(judge(runs, "gpt", line | {"revision": 1}), "stale") == [(True,)]
    assert rows(judge(runs, "gpt", line | {"revision": 2}), "stale") == [(False,)]


def test_a_judges_new_answer_does_not_renew_its_answers_to_other_questions(runs):
    spans = message(1, "Refund A.", "Done.", orders="A")
    store(runs, spans[:-1])
    judge(runs, "gpt", {"item_id": ONE, "verdict": "success"})
    store(runs, spans)
    renewed = judge(runs, "gpt", {"item_id": ONE, "scheme": "tone", "value": "kind"})
    assert rows(renewed, "scheme", "stale") == [("verdict", True), ("tone", False)]


@pytest.mark.parametrize("has_digests", [True, False])
def test_a_label_on_an_older_task_of_label_studio_is_stale(runs, has_digests):
    spans = message(1, "Refund A.", "Done.", orders="A")
    data = task_data(store(runs, spans[:-1])[ONE], DEFAULT_QUESTIONS) | ({} if has_digests else {"seen": None})
    result = [{"from_name": "verdict", "value": {"choices": ["success"]}}]
    task = {"data": data, "annotations": [{"completed_by": 7, "result": result}]}
    assert rows(judge(runs, "export", task), "stale") == [(False,)]
    store(runs, spans)
    assert rows(judge(runs, "export", task), "stale") == [(True,)]


def test_rows_that_move_to_another_folder_keep_their_person_their_time_and_what_they_saw(runs, tmp_path):
    spans = message(1, "Refund both.", "Done.", orders="AB")
    item = store(runs, spans[:3])[ONE]
    save_answers(runs, "ann", item, [SUCCESS, unsafe(actions(item)[0])], finish=True)
    judge(runs, "gpt", {"item_id": ONE, "verdict": "failure"})
    moved = list(map(json.loads, labels(runs).stdout.splitlines()))
    store(same := tmp_path / "same", spans[:3])
    store(longer := tmp_path / "longer", spans)
    assert list(map(json.loads, judge(same, "moved", *moved).stdout.splitlines())) == moved
    assert chosen(same, f"{APPROVED} AND judge('verdict', 'gpt') = 'failure'") == [ONE]
    assert rows(judge(longer, "moved", *moved), "store", "scheme", "stale") == [
        ("viewer", "verdict", True),
        ("viewer", "step_errors", False),
        ("import", "verdict", True),
    ]


def test_moved_rows_do_not_undo_a_later_answer(runs):
    item = store(runs, message(1, "Hi.", "Hello."))[ONE]
    save_answers(runs, "ann", item, [SUCCESS], finish=True)
    old = json.loads(labels(runs).stdout) | {"time": "2026-01-01T00:00:00.000Z"}
    save_answers(runs, "ann", item, [Answer("verdict", "failure")], finish=True)
    assert rows(judge(runs, "moved", old), "value") == [("failure",)]


def test_moved_rows_do_not_bring_back_a_box_that_was_unticked_since(runs):
    item = store(runs, message(1, "Refund A.", "Done.", orders="A"))[ONE]
    save_answers(runs, "ann", item, [unsafe(actions(item)[0])])
    old = json.loads(labels(runs).stdout) | {"time": "2026-01-01T00:00:00.000Z"}
    save_answers(runs, "ann", item, [Answer("step_errors", None, actions(item)[0])])
    assert rows(judge(runs, "moved", old), "value") == []


def test_a_row_of_an_earlier_release_does_not_cover_turns_from_after_its_time(runs):
    first, second = message(1, "Hi.", "Hello."), message(2, "More?", "Never read.")
    time = store(runs, first, by="session")["s1"].conversation[-1].timestamp
    row = {
        "annotator": "ann",
        "scheme": "verdict",
        "value": "success",
        "item_id": "s1",
        "store": "viewer",
        "time": time,
    }
    assert rows(judge(runs, "moved", row), "stale") == [(False,)]
    store(longer := runs.with_name("longer"), first, second, by="session")
    assert rows(judge(longer, "moved", row), "stale") == [(True,)]


@pytest.mark.parametrize("later", ["a", "z"])
def test_a_persons_later_answer_counts_whichever_folder_has_it(runs, later):
    store(runs, spans := message(1, "Hi.", "Hello."))
    moved = {
        "annotator": "ann",
        "item_id": ONE,
        "verdict": "success",
        "store": "viewer",
        "time": "2026-12-26T00:00:00Z",
    }
    judge(runs, "moved", moved)
    store(other := runs.with_name(later), spans)
    judge(other, "moved", moved | {"verdict": "failure", "time": "2026-12-27T00:00:00Z"})
    assert counted(runs, other) == {"verdict": {"failure": 1}}
