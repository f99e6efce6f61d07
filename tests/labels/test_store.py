import subprocess
import sys

import pytest

from otel_runtree import convert
from otel_runtree.labels.annotator import Annotator
from otel_runtree.labels.current import labels_version
from otel_runtree.labels.joining import joined
from otel_runtree.labels.rows import Label, LabelSet
from otel_runtree.labels.store import Answer, LabelStore, new_save
from otel_runtree.labels.subjects import Subjects
from otel_runtree.model.questions import DEFAULT_QUESTIONS
from tests.builders import assistant, build, llm, user
from tests.labels.stores import current_labels, save_answers
from tests.potato_items import ASK, CLOSE, REPORT, TOOL, TRACE_ID, delegation

CALL = f"{ASK}:call0"


def save(folder, *answers, annotator="ann", item=None, finish=False):
    save_answers(folder, annotator, item or delegation(), answers, DEFAULT_QUESTIONS, finish)


def values(folder):
    return [(label.scheme, label.value) for label in current_labels(folder, pytest.fail)]


def test_the_last_answer_counts_and_other_answers_stay(tmp_path):
    save(tmp_path, Answer("verdict", "success"), Answer("delegation", 2, f"{REPORT}:answer"))
    save(tmp_path, Answer("step_errors", ["made_up", "unsafe"], CALL))
    save(tmp_path, Answer("verdict", "failure"), Answer("delegation", None, f"{REPORT}:answer"))
    assert values(tmp_path) == [("verdict", "failure"), ("step_errors", "made_up"), ("step_errors", "unsafe")]


def test_a_label_keeps_what_it_is_about_without_its_item(tmp_path):
    save(tmp_path, Answer("step_errors", ["unsafe"], CALL))
    [label] = current_labels(tmp_path)
    assert (label.span_id, label.turn, label.text, label.store) == (TOOL, 4, 'forecast(city="Oslo")', "viewer")


@pytest.mark.parametrize(
    "answer",
    [
        Answer("verdict", "fine"),
        Answer("verdict", "success", CALL),
        Answer("step_errors", "unsafe", CALL),
        Answer("delegation", 6, f"{REPORT}:answer"),
        Answer("delegation", True, f"{REPORT}:answer"),
        Answer("delegation", 3, f"{CLOSE}:answer"),
        Answer("mood", "good"),
    ],
)
def test_an_answer_that_does_not_fit_stores_nothing(tmp_path, answer):
    with pytest.raises(ValueError, match=answer.question):
        save(tmp_path, Answer("verdict", "success"), answer)
    assert values(tmp_path) == []


def test_an_item_is_finished_only_while_it_has_its_verdict(tmp_path):
    def has_finished(name):
        [label_set] = LabelStore(tmp_path).label_sets()
        return Annotator(LabelStore(tmp_path), name, DEFAULT_QUESTIONS).has_finished(label_set)

    with pytest.raises(ValueError, match="verdict must be answered"):
        save(tmp_path, finish=True)
    save(tmp_path, Answer("verdict", "success"))
    assert not has_finished("ann")
    save(tmp_path, finish=True)
    assert (has_finished("ann"), has_finished("bo")) == (True, False)
    save(tmp_path, Answer("verdict", None))
    assert not has_finished("ann")


def test_a_line_undoes_the_last_save_whole_and_no_earlier_one(tmp_path):
    def undo(time):
        line = new_save("viewer", "ann", TRACE_ID, None, [])
        line.undoes = time
        store.append([line])
        return LabelStore(tmp_path).label_sets()

    store = LabelStore(tmp_path)
    save(tmp_path, Answer("verdict", "success"))
    store.path.write_text(store.path.read_text().replace(current_labels(tmp_path)[0].time, "earlier"))
    before = store.label_sets()
    on_revision = [Answer("verdict", "failure"), Answer("step_errors", ["unsafe"], CALL)]
    save(tmp_path, *on_revision, item=delegation("Stay in."), finish=True)
    after = store.label_sets()
    assert undo("earlier") == after
    assert undo(after[0].labels[0].time) == before
    assert undo("earlier") == []


def test_a_line_cut_anywhere_by_a_kill_costs_only_itself(tmp_path):
    save(tmp_path, Answer("verdict", "success"))
    path = LabelStore(tmp_path).path
    line = path.read_bytes()
    for cut in (1, len(line) // 2, len(line) - 1):
        path.write_bytes(line + line.replace(b"success", b"partial")[:cut])
        assert values(tmp_path) == [("verdict", "success")]
        save(tmp_path, Answer("step_errors", ["unsafe"], CALL))
        assert values(tmp_path) == [("verdict", "success"), ("step_errors", "unsafe")]


@pytest.mark.parametrize(("line", "cause"), [(b"{oops\n", "labels.log:1"), (b'{"version":3}\n', "upgrade")])
def test_a_damaged_or_newer_line_is_named_and_the_rest_is_read(tmp_path, line, cause):
    path = LabelStore(tmp_path).path
    path.parent.mkdir()
    path.write_bytes(line)
    save(tmp_path, Answer("verdict", "success"))
    problems = []
    assert len(current_labels(tmp_path, problems.append)) == 1
    assert cause in str(problems[0])


def test_two_processes_lose_nothing(tmp_path):
    program = """
import sys, pathlib
from otel_runtree.labels.store import Answer, LabelStore, new_save
store = LabelStore(pathlib.Path(sys.argv[1]))
for n in range(30):
    store.append([new_save("viewer", sys.argv[2], str(n), None, [Answer("note", "x" * 20000)])])
"""
    writers = [subprocess.Popen([sys.executable, "-c", program, tmp_path, name]) for name in ("ann", "bo")]
    assert [writer.wait() for writer in writers] == [0, 0]
    assert len(values(tmp_path)) == 60


def test_the_version_changes_with_the_labels_and_the_store_is_no_item(tmp_path):
    before = labels_version(tmp_path)
    (tmp_path / "item.json").write_bytes(delegation().to_json())
    assert labels_version(tmp_path) == before
    save(tmp_path, Answer("verdict", "success"))
    assert labels_version(tmp_path) != before
    assert [item.id for item in convert(tmp_path)] == [TRACE_ID]


def test_a_label_follows_its_turns_text_when_a_new_reading_gives_the_turn_another_id():
    item = build(llm(None, 0, 1, [user("Hello")], assistant("Good morning")))
    labels = [
        Label(annotator="a", scheme="tone", level="turn", item_id=item.id, turn_id="gone:text", text=text)
        for text in ("Good morning", "Good night")
    ]
    found, lost = joined(LabelSet("potato", "a", item.id, labels), Subjects(item)).labels
    assert (found.turn_id, found.missing, lost.missing) == (item.conversation[1].turn_id, None, "turn")
