"""The routes of the page on which notes are grouped."""

import json

import msgspec
import pytest

from otel_runtree.analysis.index import Index
from otel_runtree.labels import grouping
from otel_runtree.labels.store import Answer, LabelStore
from otel_runtree.model.modes import MODES_FILE
from otel_runtree.model.questions import DEFAULT_QUESTIONS, load_questions
from otel_runtree.viewer.labelling import Labelling
from otel_runtree.viewer.notes import Create
from tests.analysis.display.items import item, save, turn
from tests.labels.chats import judge, message, store, trace_id
from tests.labels.stores import current_labels, save_answers
from tests.viewer.test_routes import Viewer

SAID = turn("It costs 5.", turn_id="said")


@pytest.fixture
def runs(tmp_path):
    (folder := tmp_path / "runs").mkdir()
    save(folder, run := item("a", turns=[SAID]))
    save_answers(folder, "bo", run, [Answer("note", "Not trustworthy."), Answer("note", "From nowhere.", "said")])
    save_answers(folder, "ada", run, [Answer("verdict", "failure")])
    return folder


@pytest.fixture
def viewer(runs):
    viewer = Viewer(runs, "ada")
    edit(viewer, "create", title="Price", definition="No tool gave it.")
    return viewer


def edit(viewer, action, **fields):
    viewer.watcher.refresh()
    return viewer.routes.edit_modes(msgspec.json.encode({"action": action, "annotator": "ada", **fields}))


def move(viewer, action, position):
    return edit(viewer, action, name="price", notes=[viewer.get("notes").notes[position].id])["no_yes"]


def answers(runs):
    return [(label.annotator, label.value) for label in current_labels(runs) if label.scheme == "price"]


def test_a_yes_stays_until_the_last_note_on_its_run_is_taken_out(viewer, runs):
    for action, position, expected in (("group", 0, 1), ("group", 1, 1), ("ungroup", 0, 1), ("ungroup", 1, 0)):
        move(viewer, action, position)
        assert answers(runs) == [("ada", "yes")] * expected
        assert viewer.get("notes").modes[0].runs == expected


def test_a_yes_that_was_given_on_the_run_outlasts_ungrouping(viewer, runs):
    save_answers(runs, "ada", item("a", turns=[SAID]), [Answer("price", "yes")], load_questions(runs))
    move(viewer, "group", 0)
    move(viewer, "ungroup", 0)
    assert answers(runs) == [("ada", "yes")]


@pytest.mark.parametrize(("position", "is_stale"), [(0, True), (1, False)], ids=["on the run", "on a turn"])
def test_a_note_gives_no_yes_on_a_run_that_has_gone_on(viewer, runs, position, is_stale):
    save(runs, item("a", turns=[SAID, turn("Sorry, 6.", turn_id="later")], revision=2))
    assert move(viewer, "group", position) == ["changed" if is_stale else "unread"]
    note = viewer.get("notes").notes[position]
    assert (note.stale, note.modes, answers(runs)) == (is_stale, ["price"], [])


def test_a_note_stays_in_its_mode_when_its_turn_gets_another_id(viewer, runs):
    move(viewer, "group", 1)
    save(runs, item("a", turns=[turn("It costs 5.", turn_id="moved")], revision=2))
    assert [(note.id.turn_id, note.modes) for note in viewer.get("notes").notes] == [(None, []), ("moved", ["price"])]
    move(viewer, "ungroup", 1)
    assert answers(runs) == []


def test_a_judges_notes_are_listed_and_its_answers_are_not_counted(viewer, runs):
    judge(runs, "mini", {"item_id": "a", "scheme": "note", "value": "Odd."}, {"item_id": "a", "price": "yes"})
    page = viewer.get("notes")
    assert [(note.text, note.is_judge) for note in page.notes][-1] == ("Odd.", True)
    assert page.modes[0].runs == 0


def test_the_file_holds_no_text_of_a_run_or_a_note(viewer, runs):
    move(viewer, "group", 1)
    content = (runs / MODES_FILE).read_text()
    assert len(json.loads(content)["modes"][0]["notes"]) == 1
    assert not any(text in content for text in ("It costs", "From nowhere", "Task a"))


def test_a_grouping_that_stopped_halfway_can_be_done_again_and_taken_back(viewer, runs, monkeypatch):
    def full_disk(path, **options):
        raise OSError("No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(grouping, "replacing", full_disk)
        with pytest.raises(OSError, match="No space"):
            move(viewer, "group", 0)
    assert viewer.get("notes").notes[0].modes == []
    move(viewer, "group", 0)
    assert answers(runs) == [("ada", "yes")]
    move(viewer, "ungroup", 0)
    assert answers(runs) == []


def test_a_run_is_not_finished_until_every_mode_is_answered(viewer):
    with pytest.raises(ValueError, match="price must be answered first"):
        viewer.label("a")
    move(viewer, "group", 0)
    assert viewer.label("a")["labelled"] == 1
    edit(viewer, "create", title="Date", definition="No tool gave it.")
    assert viewer.get("next") == "a"


def submit(viewer, *given):
    body = {"id": "a", "annotator": "ada", "answers": [{"question": "verdict", "value": "failure"}, *given]}
    return viewer.routes.save_labels(msgspec.json.encode(body))["saved"]


def on_price(viewer, value):
    return {"question": "price", "value": value, "mode_id": viewer.get("run", id="a").labels.mode_ids["price"]}


def test_an_answer_from_before_a_merge_is_refused_though_the_name_is_kept(viewer, runs):
    edit(viewer, "create", title="Date", definition="No tool gave it.")
    before = on_price(viewer, "no")
    edit(viewer, "merge", names=["price", "date"], title="Price", definition="Either.")
    assert submit(viewer, before) is None
    assert submit(viewer, {"question": "price", "value": "no"}) is None
    assert answers(runs) == []
    submit(viewer, on_price(viewer, "yes"))
    assert answers(runs) == [("ada", "yes")]


def test_an_answer_to_a_deleted_mode_is_refused_for_a_new_one_of_its_title(viewer, runs):
    before = on_price(viewer, "yes")
    edit(viewer, "delete", name="price")
    edit(viewer, "create", title="Price", definition="Something else.")
    assert submit(viewer, before) is None
    assert {label.scheme for label in current_labels(runs)} == {"note", "verdict"}


def test_an_answer_from_before_a_rename_is_stored_under_the_new_name(viewer, runs):
    before = on_price(viewer, "yes")
    edit(viewer, "edit", name="price", title="Cost", definition="Wrong.", was=["Price", "No tool gave it."])
    submit(viewer, before)
    assert ("cost", "yes") in [(label.scheme, label.value) for label in current_labels(runs)]


def answer_on_run(runs, **values):
    save_answers(runs, "ada", item("a", turns=[SAID]), [Answer(*pair) for pair in values.items()], load_questions(runs))


@pytest.mark.parametrize("writer", ["person", "judge"])
def test_anothers_note_gives_no_yes_until_the_grouper_has_labelled_the_run(viewer, runs, writer):
    save(runs, unread := item("b", turns=[SAID]))
    if writer == "judge":
        judge(runs, "ada", {"item_id": "b", "scheme": "note", "value": "Odd."})
    else:
        save_answers(runs, "bo", unread, [Answer("note", "Odd.")])
    assert move(viewer, "group", -1) == ["unread"]
    assert (viewer.get("notes").notes[-1].modes, answers(runs)) == (["price"], [])
    save_answers(runs, "ada", unread, [Answer("verdict", "failure")])
    assert move(viewer, "group", -1) == []
    assert answers(runs) == [("ada", "yes")]


def test_a_fresh_note_gives_no_yes_from_someone_who_read_an_earlier_revision(viewer, runs):
    save(runs, longer := item("a", turns=[SAID, turn("Go away.", turn_id="later")], revision=2))
    save_answers(runs, "cy", longer, [Answer("note", "Rude.")])
    assert move(viewer, "group", -1) == ["unread"]
    assert answers(runs) == []


def test_ungrouping_brings_back_the_earlier_answer_with_what_it_saw(viewer, runs):
    answer_on_run(runs, price="no")
    [before] = [label for label in current_labels(runs) if label.scheme == "price"]
    save(runs, longer := item("a", turns=[SAID, turn("Bye.", turn_id="later")], revision=2))
    save_answers(runs, "ada", longer, [Answer("note", "Wrong.")])
    move(viewer, "group", -1)
    assert answers(runs) == [("ada", "yes")]
    move(viewer, "ungroup", -1)
    [after] = [label for label in current_labels(runs) if label.scheme == "price"]
    assert (after.value, after.seen, after.comment) == ("no", before.seen, None)


@pytest.mark.parametrize(("title", "name"), [("Price", "price"), ("Fact", "fact")])
@pytest.mark.parametrize("date", ["yes", "no", None])
def test_ungrouping_after_a_merge_leaves_what_was_answered_on_the_run(viewer, runs, title, name, date):
    edit(viewer, "create", title="Date", definition="No tool gave it.")
    answer_on_run(runs, price="no", date=date)
    move(viewer, "group", 0)
    edit(viewer, "merge", names=["price", "date"], title=title, definition="Either.")
    edit(viewer, "ungroup", name=name, notes=[viewer.get("notes").notes[0].id])
    assert [label.value for label in current_labels(runs) if label.scheme == name] == ([date] if date else [])


@pytest.mark.parametrize("turn_id", [None, "said"])
def test_a_deleted_note_leaves_its_mode_and_takes_its_yes_along(viewer, runs, turn_id):
    def write(text):
        return submit(viewer, {"question": "note", "value": text, "turn_id": turn_id})

    submit(viewer, on_price(viewer, "no"))
    write("Wrong run.")
    move(viewer, "group", -1)
    assert answers(runs) == [("ada", "yes")]
    undoing = {"id": "a", "annotator": "ada", "time": write(None)["time"]}
    assert answers(runs) == [("ada", "no")]
    assert viewer.routes.undo({}, msgspec.json.encode(undoing))["undone"]
    write("Unrelated.")
    note = viewer.get("notes").notes[-1]
    assert (note.text, note.modes, answers(runs)) == ("Unrelated.", [], [("ada", "no")])


def test_an_undone_note_leaves_its_mode(viewer, runs):
    note = {"question": "note", "value": "Wrong run."}
    undoing = {"id": "a", "annotator": "ada", "time": submit(viewer, on_price(viewer, "yes"), note)["time"]}
    move(viewer, "group", -1)
    assert viewer.routes.undo({}, msgspec.json.encode(undoing))["undone"]
    submit(viewer, on_price(viewer, "no"), note | {"value": "Unrelated."})
    assert viewer.get("notes").notes[-1].modes == []


@pytest.mark.parametrize(
    ("noted_on", "read", "listed_by"),
    [(trace_id(2), trace_id(2), "session"), (trace_id(2), "s1", "session"), ("s1", "s1", "trace")],
)
def test_the_yes_goes_on_the_trace_or_session_that_the_note_was_written_on(tmp_path, noted_on, read, listed_by):
    store(runs := tmp_path / "runs", message(1, "Hi", "Hello."), message(2, "Refund?", "No way."))
    indexes = {by: Index([str(runs)], by=by) for by in ("trace", "session")}
    for index in indexes.values():
        index.update()
    items = {found.id: found for index in indexes.values() for found in index.items()}
    save_answers(runs, "bo", items[noted_on], [Answer("note", "Rude.")])
    save_answers(runs, "ada", items[read], [Answer("verdict", "failure")])
    labelling = Labelling(indexes[listed_by], runs, LabelStore(runs), "ada", DEFAULT_QUESTIONS)
    [note] = labelling.notes.page().notes
    assert labelling.edit_modes(Create("ada", "Rude", "It is rude.", [note.id])) == []
    on_mode = [(label.item_id, label.value) for label in current_labels(runs) if label.scheme == "rude"]
    assert on_mode == [(noted_on, "yes")]
