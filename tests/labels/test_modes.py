"""Notes, and failure modes through their renames, merges and deletions."""

import json
import shutil
from itertools import product

import pytest
import yaml

from otel_runtree.labels.annotator import Annotator
from otel_runtree.labels.grouping import ModeEditor, question_name
from otel_runtree.labels.potato.config import schemes_yaml
from otel_runtree.labels.store import Answer, Judged, LabelStore, new_save
from otel_runtree.labels.subjects import Subjects
from otel_runtree.model.modes import MODES_FILE, read_modes
from otel_runtree.model.questions import DEFAULT_QUESTIONS, Binding, Question, QuestionsError, load_questions
from otel_runtree.model.settings import resolve
from otel_runtree.sinks.label_studio.config import labelling_config
from otel_runtree.sinks.label_studio.sink import questions_at
from otel_runtree.sinks.settings import SinkSettings
from tests.analysis.display.items import item, save, turn
from tests.labels.chats import chosen, counted, judge, message, store
from tests.labels.stores import backend, command, current_labels, labels, rows, save_answers


def run(item_id="a", **fields):
    turns = [turn("Earlier", turn_id="old", context=True), turn("It costs 5.", turn_id="said")]
    return item(item_id, **{"turns": turns} | fields)


@pytest.fixture
def runs(tmp_path):
    (tmp_path / "runs").mkdir()
    return save(tmp_path / "runs", run("a"), run("b"))


def editor(folder, *titles):
    modes = ModeEditor(folder, LabelStore(folder), DEFAULT_QUESTIONS)
    for title in titles:
        modes.create(title, f"It is {title}.")
    return modes


def answer(folder, **values):
    save_answers(folder, "ann", run(), [Answer(*pair) for pair in values.items()], load_questions(folder))


def stored(folder):
    return {label.scheme: label.value for label in current_labels(folder)}


def test_a_store_that_stays_open_follows_each_rename(runs):
    modes, open_store = editor(runs, "Name a"), LabelStore(runs)
    answer(runs, name_a="yes")
    for old, new in ("ab", "bc"):
        assert list(open_store.state("viewer", "ann", "a").by_question) == [(f"name_{old}", None)]
        modes.edit(f"name_{old}", f"Name {new}", "It is renamed.")
    assert list(open_store.state("viewer", "ann", "a").by_question) == [("name_c", None)]


def test_a_note_of_one_word_is_no_measure_and_is_sent_as_text(tmp_path):
    [chat] = store(runs := tmp_path / "runs", message(1, "Hi", "Hello.")).values()
    for name in ("ann", "bo"):
        save_answers(runs, name, chat, [Answer("note", "slow"), Answer("note", "curt", chat.conversation[-1].turn_id)])
    assert counted(runs) == {}
    assert labels(runs, "--agreement").stdout == ""
    with backend() as (address, requests):
        labels(runs, "--to", "langfuse+" + address.replace("://", "://pk:sk@"))
    assert {json.loads(request.body)["dataType"] for request in requests if request.body} == {"TEXT"}


def test_no_note_is_taken_on_a_replayed_turn(runs):
    with pytest.raises(ValueError, match="note is not asked on old"):
        save_answers(runs, "ann", run(), [Answer("note", "slow", "old")])


@pytest.mark.parametrize(("own", "name"), [('"text"', "note"), ('"text"\nturns = {}', "note"), ('"scale"', "note_")])
def test_notes_go_beside_a_users_own_question_of_that_name_and_can_be_moved(runs, tmp_path, own, name):
    (other := tmp_path / "other").mkdir()
    for folder in (runs, save(other, run())):
        (folder / "questions.toml").write_text(f'[[question]]\nname = "note"\ntype = {own}\n')
    save_answers(runs, "ann", run(), [Answer(name, "slow"), Answer(name, "wrong", "said")], load_questions(runs))
    command("labels", runs, "--out", tmp_path / "rows.jsonl")
    moved = command("labels", other, "--import", tmp_path / "rows.jsonl")
    assert rows(moved, "scheme", "turn_id", "value") == [(name, None, "slow"), (name, "said", "wrong")]
    assert counted(other) == {}


def test_an_answer_that_no_longer_fits_moves_with_its_turn(runs):
    def asked(*options):
        return [Question(name="tone", type="choice", options=options, turns=Binding())]

    save_answers(runs, "ann", run(), [Answer("tone", "rude", "said")], asked("rude", "kind"))
    moved = run(turns=[turn("It costs 5.", turn_id="later")])
    save_answers(runs, "ann", moved, [Answer("note", "fine")], asked("curt", "kind"))
    standing = Annotator(LabelStore(runs), "ann", asked("curt", "kind")).standing(moved)
    assert standing.outdated == [Answer("tone", "rude", "later")]


@pytest.mark.parametrize(
    ("title", "name"),
    [
        ("Made-up price", "made_up_price"),
        ("Café's 2nd try", "cafe_s_2nd_try"),
        ("404!", "mode_404"),
        ("价格", "mode"),
        ("Verdict", "verdict_2"),
        ("x" * 60, "x" * 56),
    ],
)
def test_a_title_gives_a_valid_name(title, name):
    assert question_name(title, {"verdict"}) == name


def test_a_mode_is_a_question_like_any_other(tmp_path):
    first, second = store(runs := tmp_path / "runs", message(1, "Hi", "Hello."), message(2, "Hi", "Yes?")).values()
    editor(runs, "Made-up price")
    *defaults, mode = load_questions(runs)
    assert tuple(defaults) == DEFAULT_QUESTIONS
    assert (mode.name, mode.type, mode.options) == ("made_up_price", "choice", ("yes", "no"))
    assert "It is Made-up price." in mode.prompt
    save_answers(runs, "ann", first, [Answer("made_up_price", "yes")], [mode])
    save_answers(runs, "ann", second, [Answer("made_up_price", "no")], [mode])
    assert chosen(runs, "label('made_up_price') = 'yes'") == [first.id]
    (runs / "questions.toml").write_text('[[question]]\nname = "made_up_price"\ntype = "text"\n')
    with pytest.raises(QuestionsError, match="is a failure mode"):
        load_questions(runs)


def test_a_rename_keeps_every_label_as_it_was(runs):
    modes, log = editor(runs, "Price"), LabelStore(runs)
    answer(runs, price="no")
    judged = Answer("price", "yes", comment="Why", judged=Judged("digest", "small", "prompt", ["b"], 7))
    log.append([new_save("import", "mini", "a", Subjects(run()), [judged])])
    columns = "annotator", "value", "time", "seen", "stale", "comment", "cut"
    before = rows(labels(runs), *columns)
    modes.edit("price", "Wrong price", "It is wrong.")
    assert rows(labels(runs), "scheme", *columns) == [("wrong_price", *row) for row in before]
    assert log.state("import", "mini", "a").by_question["wrong_price", None].answer.judged == judged.judged


def test_a_renamed_answer_can_be_taken_back_and_its_name_is_not_given_to_another_mode(runs):
    modes = editor(runs, "Price")
    answer(runs, price="yes")
    modes.edit("price", "Cost", "It is wrong.")
    assert modes.create("Price", "Another.") == "price_2"
    answer(runs, cost=None)
    assert stored(runs) == {}


def test_a_mode_can_get_its_former_name_back(runs):
    modes = editor(runs, "Price")
    answer(runs, price="yes")
    modes.edit("price", "Cost", "It is wrong.")
    answer(runs, cost="no")
    assert modes.edit("cost", "Price", "It is wrong.") == "price"
    assert stored(runs) == {"price": "no"}


@pytest.mark.parametrize("title", ["Price", "Fact"])
@pytest.mark.parametrize(("price", "date"), list(product(["yes", "no", None], repeat=2)))
def test_a_merge_is_yes_if_any_part_is_and_no_only_if_all_are(runs, title, price, date):
    modes = editor(runs, "Price", "Date")
    answer(runs, price=price, date=date)
    name = modes.merge(["price", "date"], title, "Either.")
    expected = "yes" if "yes" in (price, date) else "no" if price == date == "no" else None
    assert stored(runs) == ({name: expected} if expected else {})
    answer(runs, **{name: "no"})
    assert stored(runs) == {name: "no"}


def test_a_deleted_modes_answers_do_not_count_for_a_new_one_of_its_name(runs):
    modes = editor(runs, "Price")
    answer(runs, price="yes")
    modes.delete("price")
    assert (load_questions(runs), stored(runs)) == (DEFAULT_QUESTIONS, {})
    assert modes.create("Price", "Something else.") == "price_2"
    assert stored(runs) == {}


def test_a_mode_does_not_take_the_name_of_stored_labels(runs, tmp_path):
    earlier = Question(name="rude", type="choice", options=("yes", "no"))
    save_answers(runs, "ann", run(), [Answer("rude", "yes")], [earlier])
    (judged := tmp_path / "judged").mkdir()
    judge(save(judged, run()), "mini", {"item_id": "a", "scheme": "toxic", "value": 0.4})
    modes = ModeEditor(runs, LabelStore(runs), DEFAULT_QUESTIONS, read_with=[judged])
    assert modes.create("Rude", "The agent is rude.") == "rude_2"
    assert modes.edit("rude_2", "Toxic", "The agent is toxic.") == "toxic_2"
    assert stored(runs) == {"rude": "yes"}


def test_a_judges_answers_in_another_folder_follow_a_rename(runs, tmp_path):
    (review := tmp_path / "review").mkdir()
    modes = editor(save(review, run()), "Price")
    judge(runs, "mini", {"item_id": "b", "scheme": "price", "value": "yes"})
    modes.edit("price", "Cost", "It is wrong.")
    assert list(counted(runs, review)) == ["cost (judge)"]


def test_an_edit_from_a_tab_that_is_out_of_date_changes_nothing(runs):
    modes = editor(runs, "Price", "Date")
    modes.edit("price", "Price", "Newer.")
    modes.delete("date")
    before = read_modes(runs)
    with pytest.raises(ValueError, match="edited in another tab"):
        modes.edit("price", "Cost", "It is Price.", was=("Price", "It is Price."))
    with pytest.raises(ValueError, match="renamed, merged or deleted"):
        modes.merge(["price", "date"], "Fact", "Either.")
    with pytest.raises(ValueError, match="already a mode"):
        modes.create("PRICE", "Again.")
    with pytest.raises(ValueError, match="needs a definition"):
        modes.create("Tone", " ")
    assert read_modes(runs) == before


def test_a_damaged_file_is_named_and_not_overwritten(runs):
    modes = editor(runs, "Price")
    (runs / MODES_FILE).write_text("{")
    for attempt in (lambda: load_questions(runs), lambda: modes.create("Date", "Wrong.")):
        with pytest.raises(ValueError, match=r"cannot use .*modes\.json"):
            attempt()
    assert (runs / MODES_FILE).read_text() == "{"


def test_more_of_a_mode_is_worse(tmp_path):
    (runs := tmp_path / "runs").mkdir()
    editor(save(runs, *(run(f"r{n}", version="AB"[n % 2]) for n in range(24))), "Price")
    judge(runs, "mini", *({"item_id": f"r{n}", "price": ("no", "yes")[n % 2]} for n in range(24)))
    changes = json.loads(command("stats", runs, "--json", "--compare", "A", "B").stdout)["changes"]
    assert {change["verdict"] for change in changes if change["measure"] == "label"} == {"worse"}


def test_a_session_has_a_mode_if_one_of_its_traces_has(tmp_path):
    items = store(runs := tmp_path / "runs", message(1, "Hi", "Hello."), message(2, "How much?", "It costs 5."))
    editor(runs, "Price")
    for chat, value in zip(items.values(), ("no", "yes"), strict=True):
        save_answers(runs, "ann", chat, [Answer("price", value)], load_questions(runs))
    assert chosen(runs, "label('price') = 'yes'", "--by", "session") == ["s1"]
    assert chosen(runs, "label('price') = 'no'", "--by", "session") == []


def test_answers_to_a_renamed_mode_can_be_moved_to_another_folder(runs, tmp_path):
    modes = editor(runs, "Price")
    answer(runs, price="yes")
    modes.edit("price", "Cost", "It is wrong.")
    command("labels", runs, "--out", tmp_path / "rows.jsonl")
    (other := tmp_path / "other").mkdir()
    for folder in (runs, save(other, run())):
        moved = command("labels", folder, "--import", tmp_path / "rows.jsonl")
        assert rows(moved, "store", "scheme", "value", "stale") == [("viewer", "cost", "yes", False)]


def test_a_merged_no_can_be_moved_with_a_copy_of_the_modes(runs, tmp_path):
    modes = editor(runs, "Price", "Date")
    answer(runs, price="no", date="no")
    modes.merge(["price", "date"], "Price", "Either.")
    command("labels", runs, "--out", tmp_path / "rows.jsonl")
    (other := tmp_path / "other").joinpath(MODES_FILE).parent.mkdir(parents=True)
    shutil.copy(runs / MODES_FILE, save(other, run()) / MODES_FILE)
    command("labels", other, "--import", tmp_path / "rows.jsonl")
    assert stored(other) == {"price": "no"}


def test_potato_asks_a_mode_and_its_answers_follow_a_rename(runs):
    modes = editor(runs, "Price")
    assert yaml.safe_load(schemes_yaml(load_questions(runs)))[-1]["labels"] == ["yes", "no"]
    (state := runs / ".potato/labels/cy/user_state.json").parent.mkdir(parents=True)
    answers = {"a": [[{"schema": "price", "name": "yes"}, "yes"]]}
    state.write_text(json.dumps({"user_id": "cy", "instance_id_to_label_to_value": answers}))
    modes.edit("price", "Cost", "It is wrong.")
    assert stored(runs) == {"cost": "yes"}
    assert rows(labels(runs), "store", "scheme", "value") == [("potato", "cost", "yes")]


def test_label_studio_asks_the_modes_of_a_folder(runs):
    editor(runs, "Price")
    settings = resolve(SinkSettings, {"label_studio_questions": runs})
    assert "It is Price." in labelling_config(questions_at(settings.label_studio_questions))
