"""Questions and labels on asides, and how the labelling tools are told of them."""

import json

import pytest

from otel_runtree.labels.joining import joined
from otel_runtree.labels.store import Answer, LabelStore
from otel_runtree.labels.subjects import Subjects
from otel_runtree.model.questions import DEFAULT_QUESTIONS, Binding, Question, turn_questions
from otel_runtree.sinks.label_studio.config import task_data
from otel_runtree.sinks.potato.safe_copy import original_item, potato_json
from tests.aside_items import TITLE, turn_of, with_asides
from tests.labels.stores import save_answers


def question(**binding):
    return Question(name="good", type="scale", turns=Binding(**binding))


def test_an_aside_is_bound_by_its_own_step_type_only():
    item = with_asides()
    assert list(turn_questions(DEFAULT_QUESTIONS, item)) == ["look", "notify"]
    assert list(turn_questions([question(step_types=("answer",))], item)) == ["answer"]
    on_guard = question(step_types=("aside",), runs=("run-check",))
    assert list(turn_questions([on_guard], item)) == ["verdict"]


def test_a_label_from_before_the_turn_was_an_aside_is_found_and_can_be_changed(tmp_path):
    questions, earlier, item = [question(step_types=("answer",))], with_asides(), with_asides()
    turn_of(earlier, "title").aside = False
    save_answers(tmp_path, "ada", earlier, [Answer("good", 1, "title")], questions)
    save_answers(tmp_path, "ada", item, [Answer("good", 2, "title")], questions)
    [label] = joined(LabelStore(tmp_path).label_sets()[0], Subjects(item)).labels
    assert (label.text, label.value, label.missing) == (TITLE, 2, None)
    with pytest.raises(ValueError, match="not asked"):
        save_answers(tmp_path, "bo", item, [Answer("good", 2, "title")], questions)


def test_potatos_copy_names_asides_and_summaries_and_gives_the_original_back():
    item = with_asides()
    turn_of(item, "guard-prompt").context = True
    copy = json.loads(potato_json(item))
    shown = {turn["turn_id"]: (turn["speaker"], turn["step_type"]) for turn in copy["conversation"]}
    assert (shown["title"], shown["summary"]) == (("Aside: Agent", "aside"), ("Summary", "system"))
    assert original_item(copy) == item.to_dict()


def test_label_studio_names_asides_and_summaries():
    shown = {turn["turn_id"]: turn["speaker"] for turn in task_data(with_asides(), [])["turns"]}
    assert [shown[name] for name in ("title", "summary", "answer")] == [
        "desk: Aside: Agent",
        "desk: Summary",
        "desk: Agent",
    ]
