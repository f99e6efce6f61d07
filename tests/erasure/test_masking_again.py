"""Converting a folder into itself with stricter rules."""

import json

import pytest

import otel_runtree
from otel_runtree.analysis import database
from otel_runtree.labels.grouping import ModeEditor
from otel_runtree.labels.preferences import PreferenceStore
from otel_runtree.labels.store import Answer, LabelStore
from otel_runtree.model.modes import NoteId, read_modes
from otel_runtree.model.questions import DEFAULT_QUESTIONS, with_note
from tests.erasure.customers import customers, deliver, holds, item, label_rows, rating, run
from tests.labels.chats import judge, trace_id
from tests.labels.stores import command, save_answers

MASK = ["--redact-patterns", "anaword"]


def comments(runs):
    return [score.comment for score in item(runs, 1).scores]


def label(runs):
    labelled = item(runs, 1)
    answers = [Answer("verdict", "failure"), Answer("note", "Says anaword.", labelled.conversation[0].turn_id)]
    save_answers(runs, "ann", labelled, answers, with_note(DEFAULT_QUESTIONS))
    judge(runs, "judge", {"item_id": trace_id(1), "scheme": "tone", "value": "rude", "comment": "It says anaword."})


def test_it_reaches_scores_labels_and_indexes_and_doubles_nothing(runs):
    deliver(runs, rating(1, "Close anaword now"), rating(9, "anaword, whose run is not here"))
    label(runs)
    command("stats", runs), command("stats", runs, "--by", "session")
    for _ in range(2):
        command("convert", runs, "--to", runs, *MASK)
        assert comments(runs) == ["Close [REDACTED:pattern] now"]
    assert not holds("anaword", runs)
    assert {(row["value"], row["stale"], row["missing"]) for row in label_rows(runs)} >= {
        ("failure", False, None),
        ("rude", False, None),
        ("Says [REDACTED:pattern].", False, None),
    }


def test_converting_the_traces_again_reaches_them_too(runs):
    deliver(runs, rating(1, "Close anaword now"))
    label(runs)
    deliver(runs, *customers(), rating(1, "Close anaword now"), flags=MASK)
    assert comments(runs) == ["Close [REDACTED:pattern] now"]
    assert not holds("anaword", runs)


def test_a_score_that_is_sent_again_with_other_masks_is_one_score(runs):
    deliver(runs, rating(1, "Close anaword now"))
    deliver(runs, rating(1, "Close anaword now"), flags=MASK)
    assert comments(runs) == ["Close [REDACTED:pattern] now"]


def test_an_item_that_was_masked_without_its_score_shows_it_once_and_a_new_one_too(runs, tmp_path):
    deliver(runs, rating(1, "Close anaword now"))
    command("convert", runs, "--to", tmp_path / "masked", *MASK)
    (runs / "late-scores").rename(tmp_path / "masked/late-scores")
    deliver(tmp_path / "masked", rating(1, "Close the door"))
    assert comments(tmp_path / "masked") == ["Close [REDACTED:pattern] now", "Close the door"]


def test_without_content_the_copies_are_withheld_and_the_answers_stay(runs):
    deliver(runs, rating(1, "Close anaword now"))
    save_answers(runs, "ann", item(runs, 1), [Answer("note", "Too slow here")], with_note(DEFAULT_QUESTIONS))
    command("convert", runs, "--to", runs, "--no-content")
    assert (comments(runs), [row["value"] for row in label_rows(runs)]) == (["[WITHHELD]"], ["Too slow here"])
    assert not holds("anaword", runs)


def test_a_card_in_a_note_is_masked_and_a_user_id_of_that_form_is_not(tmp_path):
    card = "4111111111111111"
    deliver(runs := tmp_path / "runs", run(1, "x", card))
    save_answers(runs, "ann", item(runs, 1), [Answer("note", f"Read out {card}")], with_note(DEFAULT_QUESTIONS))
    command("convert", runs, "--to", runs)
    assert [row["value"] for row in label_rows(runs)] == ["Read out [REDACTED:card]"]
    assert [save.run.user for save in LabelStore(runs).saves()] == [card]


def shout(text):
    return text.upper()


def test_a_rule_changes_no_option_and_a_redactor_no_category(runs):
    label(runs)
    command("convert", runs, "--to", runs, "--redact-patterns", "failure", "--redactor", f"{__name__}:shout")
    saves = map(json.loads, (runs / ".labels/labels.log").read_text().splitlines())
    assert {"failure", "rude"} <= {answer["value"] for save in saves for answer in save["answers"]}


def test_new_runs_with_masks_leave_the_labels_of_the_others_alone(runs):
    label(runs)
    before = (runs / ".labels/labels.log").read_bytes()
    deliver(runs, run(4, "anaword"), flags=MASK)
    assert (runs / ".labels/labels.log").read_bytes() == before


def test_what_it_does_not_reach_is_named(runs, tmp_path):
    deliver(runs / "more.jsonl", run(4, "anaword"))
    command("select", runs, "--to", tmp_path / "picked")
    said = command("convert", runs, "--to", runs, *MASK).stderr
    assert f"1 other file in the folder stayed unmasked, such as {runs / 'more.jsonl'}" in said
    assert f"an earlier copy is masked only as it was then: {tmp_path / 'picked'}" in said
    assert all("anaword" not in found.task_description for found in otel_runtree.load(*runs.glob("*.json")))


@pytest.mark.parametrize("source", ["items", "traces"])
def test_an_item_whose_id_is_masked_leaves_no_old_file_and_keeps_its_labels(tmp_path, source):
    traces = run(1, "anaword", session="anaword@example.com"), run(2, "boword", session="s2")
    deliver(runs := tmp_path / "runs", *traces, flags=["--by", "session", "--keep-spans"])
    old, other = otel_runtree.load(runs)
    turn_id, questions = old.conversation[0].turn_id, with_note(DEFAULT_QUESTIONS)
    save_answers(runs, "ann", old, [Answer("verdict", "failure"), Answer("note", "Rude.", turn_id)], questions)
    modes = ModeEditor(runs, LabelStore(runs), questions)
    modes.group(modes.create("Rude", "It is rude."), "ann", [NoteId("viewer", "ann", old.id, "note", turn_id)], [])
    PreferenceStore([runs], print).choose("ann", [old], [other], "first")
    command("stats", runs)
    if source == "items":
        said = command("convert", runs, "--to", runs, *MASK).stderr
    else:
        said = deliver(runs, *traces, flags=["--by", "session", *MASK]).stderr
    new, _ = otel_runtree.load(runs)
    assert not holds("anaword", runs)
    assert "stayed unmasked" not in said
    assert {(row["item_id"], row["turn_id"], row["stale"], row["missing"]) for row in label_rows(runs)} == {
        (new.id, None, False, None),
        (new.id, turn_id, False, None),
    }
    assert [entry.note.item_id for entry in read_modes(runs).modes[0].notes] == [new.id]
    assert PreferenceStore([runs], print).choices([new], [other]).by_annotator == {"ann": "first"}


def test_an_ordinary_conversion_does_not_wait_for_an_index(runs):
    command("stats", runs)
    [file] = database.cache_folder().glob("*.sqlite")
    with database.lock(file):
        deliver(runs, run(4, "anaword"), flags=MASK)
    assert item(runs, 4).redactions
