import pytest
import yaml

from otel_runtree.labels.potato.config import schemes_yaml
from otel_runtree.model.questions import DEFAULT_QUESTIONS, QuestionsError, load_questions, turn_questions
from otel_runtree.sinks.label_studio.config import labelling_config
from tests.potato_items import ASK, OWN_QUESTIONS, PLAN, REPORT, delegation


def asked(questions, item):
    return {turn_id: [question.name for question in some] for turn_id, some in turn_questions(questions, item).items()}


def test_the_defaults_ask_of_steps_and_of_sub_agents_answers_but_never_of_a_replayed_turn():
    item = delegation()
    item.conversation[2].context = True
    assert asked(DEFAULT_QUESTIONS, item) == {
        f"{PLAN}:call0": ["step_errors"],
        f"{ASK}:call0": ["step_errors"],
        f"{REPORT}:answer": ["delegation"],
    }


def test_a_file_beside_the_items_replaces_the_defaults(tmp_path):
    assert load_questions(tmp_path) == DEFAULT_QUESTIONS
    (tmp_path / "questions.toml").write_text(OWN_QUESTIONS, "utf-8-sig", newline="\r\n")
    assert asked(load_questions(tmp_path), delegation()) == {f"{ASK}:call0": ["faults"], f"{REPORT}:answer": ["note"]}


@pytest.mark.parametrize(
    ("keys", "step_types", "turns"),
    [
        ("", ["action"], ["call0"]),
        (', step_types = ["observation"]', ["observation"], ["result0"]),
        (', step_types = ["action", "observation"]', ["action", "observation"], ["call0", "result0"]),
    ],
)
def test_a_tool_means_its_call_in_every_editor_unless_the_step_types_name_its_result(tmp_path, keys, step_types, turns):
    (tmp_path / "questions.toml").write_text(OWN_QUESTIONS.replace('["forecast"]', f'["forecast"]{keys}'), "utf-8")
    item, on_tool = delegation(), load_questions(tmp_path)[1:2]
    item.conversation[5].tool = "forecast"
    assert list(asked(on_tool, item)) == [f"{ASK}:{turn}" for turn in turns]
    assert yaml.safe_load(schemes_yaml(on_tool))[0]["turn_binding"]["step_types"] == step_types
    assert f"turns: {' or '.join(step_types)}, forecast" in labelling_config(on_tool)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("tools =", "tool =", "unknown field `tool`"),
        ('["answer"]', '["anwser"]', "'anwser' is not a step type"),
        ('"scale"', '"likert"', "likert"),
        ('options = ["yes", "no"]', "", "needs `options`"),
        ('"stars"', '"tone"', "2 questions have the name tone"),
        ('"stars"', '"two words"', "must be a letter"),
        ("size = 3", "size = ", "line 18"),
        ("\n[[", "version = 2\n[[", "upgrade"),
    ],
)
def test_a_fault_in_the_file_is_named(tmp_path, old, new, cause):
    (tmp_path / "questions.toml").write_text(OWN_QUESTIONS.replace(old, new, 1), "utf-8")
    with pytest.raises(QuestionsError, match=r"questions\.toml") as raised:
        load_questions(tmp_path)
    assert cause in str(raised.value)
