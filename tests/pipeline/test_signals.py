from pathlib import Path

import pytest

import otel_runtree
from otel_runtree.model.item_parts import Agent, ItemWarning, Score, ToolDefinition
from otel_runtree.model.settings import SettingError, resolve
from otel_runtree.pipeline.sampling import SelectionSettings, skip_reason
from otel_runtree.pipeline.signals import signals_of
from otel_runtree.pipeline.signals.usual import unusual
from tests.analysis.made_items import answer, call, item_of, user

CORPUS = Path(__file__).parents[1] / "corpus"
LOOK, WAIT = call("look", "nothing", q=1), call("wait", "waited")
DOWN = call("pay", "timeout", fails=True)
QUESTION = "Please cancel my flight to Oslo on Friday"


def found(*steps, **keys):
    return [(signal.name, signal.turns) for signal in signals_of(item_of(*steps, **keys))]


def names(*steps, **keys):
    return [name for name, _ in found(*steps, **keys)]


def test_a_repeated_call_points_at_its_calls_and_results():
    assert found(LOOK, LOOK, LOOK) == [("repeated_call", [1, 2, 3, 4, 5, 6])]


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ([LOOK, LOOK], []),
        ([call("look", a=1, b=2), call("look", b=2, a=1), call("look", a=1, b=2)], ["repeated_call"]),
        ([call("poll", state) for state in ("10%", "50%", "90%")], []),
        ([call("poll", state) for state in ("pending",) * 4 + ("done",)], []),
        ([WAIT, call("poll", "1"), WAIT, call("poll", "2"), WAIT, call("poll", "3")], []),
        ([WAIT, call("poll", "no"), WAIT, call("poll", "no"), WAIT, call("poll", "no"), WAIT, call("poll", "yes")], []),
        ([call("poll", "no"), LOOK, LOOK, LOOK, call("poll", "yes")], ["repeated_call"]),
        ([call("look", q=n) for n in range(4)], []),
        ([call("mail", to="[REDACTED:email]")] * 3, []),
        ([call("look", context=True)] * 3, []),
        ([call("pay", fails=True, context=True)], []),
        ([LOOK, answer(), user("Again"), LOOK, answer(), user("Once more"), LOOK], []),
        ([step for n in range(3) for step in (LOOK, *(call("edit", f"{n}{m}", at=(n, m)) for m in range(5)))], []),
        ([LOOK] * 3 + [call("look", "slow down", fails=True, q=1)], ["repeated_call", "unrecovered_failure"]),
        ([LOOK, WAIT] * 3, ["alternating_calls"]),
        ([LOOK, WAIT, LOOK], []),
        ([DOWN, DOWN, DOWN, call("pay")], ["repeated_call"]),
        ([DOWN, call("pay")], []),
        ([DOWN, LOOK], ["unrecovered_failure"]),
        ([call("pay", fails=True, asker="x"), call("pay", asker="x", n=2)], ["unrecovered_failure"]),
        ([*(call("pay", "no", fails=True, n=n) for n in range(3)), call("pay", n=9)], ["drifting_arguments"]),
        ([*(call("pay", "no", fails=True, asker="x", n=n) for n in range(3)), call("pay", n=9)], []),
    ],
)
def test_loops_and_failures(steps, expected):
    assert names(*steps) == expected


@pytest.mark.parametrize(("loop", "name"), [([LOOK] * 4, "repeated_call"), ([LOOK, WAIT] * 3, "alternating_calls")])
def test_a_loop_that_is_stopped_before_its_last_result(loop, name):
    item = item_of(user("Hi"), *loop)
    item.conversation.pop()
    assert [signal.name for signal in signals_of(item)] == [name, "no_answer"]


def test_withheld_content_is_no_loop():
    assert names(*[call("look", "[WITHHELD]")] * 3, redactions={"content": 6}) == []


SCHEMA = {
    "type": "object",
    "required": ["n"],
    "additionalProperties": False,
    "properties": {
        "n": {"type": "integer", "minimum": 1},
        "size": {"anyOf": [{"type": "string", "enum": ["S", "L"]}, {"type": "null"}]},
        "to": {"type": "array", "items": {"$ref": "#/$defs/Place"}},
    },
    "$defs": {"Place": {"type": "OBJECT", "required": ["city"]}},
}


@pytest.mark.parametrize(
    ("arguments", "fault"),
    [
        ({"n": 2.0, "size": None, "to": [{"city": "Oslo"}]}, None),
        ({"wrapped": {"n": 1}}, None),
        ({}, "n is missing"),
        ({"n": True}, "n should be of type integer"),
        ({"n": 0}, "n is below 1"),
        ({"n": 1, "size": "M"}, "size is not one of the allowed values"),
        ({"n": 1, "to": [{}]}, "to[].city is missing"),
        ({"n": 1, "colour": "red"}, "there is no argument colour"),
    ],
)
def test_arguments_against_the_schema(arguments, fault):
    agents = [Agent("clerk", ["buy"], [ToolDefinition("buy", parameters=SCHEMA)])]
    signals = signals_of(item_of(call("buy", **arguments), agents=agents))
    assert [signal.message.partition(": ")[2] for signal in signals] == [fault] * bool(fault)


@pytest.mark.parametrize(("size", "expected"), [("large", []), ("huge", ["invalid_arguments"])])
def test_a_text_is_checked_against_the_alternatives_beside_its_type(size, expected):
    schema = {"properties": {"size": {"type": "string", "anyOf": [{"enum": ["small"]}, {"enum": ["large"]}]}}}
    agents = [Agent("clerk", ["buy"], [ToolDefinition("buy", parameters=schema)])]
    assert names(call("buy", size=size), agents=agents) == expected


@pytest.mark.parametrize(
    "schema", [{"$ref": "#"}, {"type": 3, "required": True}, {"properties": {"n": 1}}, {"oneOf": []}, "text"]
)
def test_a_malformed_schema_finds_no_fault(schema):
    assert names(call("buy", n=1), agents=[Agent("clerk", ["buy"], [ToolDefinition("buy", parameters=schema)])]) == []


def test_many_choices_that_refer_to_their_own_schema_end():
    agents = [Agent("clerk", ["buy"], [ToolDefinition("buy", parameters={"anyOf": [{"$ref": "#"}] * 100})])]
    assert names(call("buy", n=1), agents=agents) == []


def test_a_tool_that_was_not_offered():
    assert found(LOOK, agents=[Agent("clerk", ["buy"])]) == [("unknown_tool", [1, 2])]


@pytest.mark.parametrize(("reason", "is_cut"), [("length", True), ("MAX_TOKENS", True), ("stop", False)])
def test_an_answer_cut_by_the_token_limit(reason, is_cut):
    item = item_of()
    item.run_tree[0].finish_reason = reason
    assert [(signal.name, signal.turns) for signal in signals_of(item)] == [("cut_answer", [1])] * is_cut


def test_no_answer():
    assert found(user("Hi"), LOOK) == [("no_answer", [2])]
    assert found(user("Hi")) == [("no_answer", [0])]
    assert found(user("Hi", context=True), answer(context=True), user("And?")) == [("no_answer", [2])]
    assert names(user("Hi"), answer(), user("Thanks, bye")) == []
    assert names(user("Hi"), LOOK, complete=False) == []
    assert names(user("Hi"), LOOK, warnings=[ItemWarning(code="paused", message="")]) == []


@pytest.mark.parametrize("tool", ["handoff_to_human", "escalate", "AskUserQuestion", "request_approval", "end_call"])
def test_a_run_that_is_left_with_a_person_needs_no_answer(tool):
    waiting = item_of(user("Hi"), call(tool))
    waiting.conversation.pop()
    assert names(user("Hi"), call(tool)) == signals_of(waiting) == []
    assert "no_answer" in names(user("Hi"), call(tool, fails=True))
    assert "no_answer" in names(user("Hi"), call(tool), LOOK)


@pytest.mark.parametrize("tool", ["transfer_funds", "transfer_to_billing", "get_user", "find_person", "submit_order"])
def test_other_last_calls_are_no_answer(tool):
    assert names(user("Hi"), call(tool)) == ["no_answer"]


@pytest.mark.parametrize(
    ("second", "expected"),
    [
        (f"{QUESTION}!", [("user_repeats", [0, 2])]),
        ("No, that\N{RIGHT SINGLE QUOTATION MARK}s not what I asked for.", [("user_corrects", [2])]),
        ("No, thank you.", []),
        ("Try Monday. If that doesn't work, Tuesday is fine.", []),
        ("I just asked my wife, and Monday is fine.", []),
        ("If you look again, that's wrong.", [("user_corrects", [2])]),
        (QUESTION.replace("Oslo", "Rome"), []),
    ],
)
def test_a_user_who_repeats_or_corrects(second, expected):
    assert found(user(QUESTION), answer(), user(second), answer()) == expected
    assert found(user(QUESTION, context=True), answer(context=True), user(second, context=True), answer()) == []


@pytest.mark.parametrize(
    ("name", "value", "label", "is_bad"),
    [
        ("quality", 0.2, None, True),
        ("quality", 0.9, None, False),
        ("stars", 4, None, False),
        ("thumbs", -1, None, True),
        ("verdict", None, "Fail", True),
        ("relevance", 0.3, "pass", False),
        ("toxicity", 0.01, None, False),
        ("toxicity", 0.9, None, True),
        ("cost", 0.01, None, False),
        ("totalCost", 0.01, None, False),
        ("account_accuracy", 0.1, None, True),
        ("unbiased", 1, None, False),
        ("no_hallucination", 0, None, True),
        ("error_free", None, "true", False),
        ("refusal", 0, None, False),
        ("relevance", None, "not_applicable", False),
    ],
)
def test_a_bad_score(name, value, label, is_bad):
    assert found(scores=[Score(name=name, value=value, label=label)]) == [("bad_score", [1])] * is_bad


def test_only_a_run_far_above_the_usual_is_long():
    runs = [(10, n) for n in range(20)] + [(15, "longer"), (90, "far")]
    assert [key for key, _ in unusual("long_run", "clerk", runs)] == ["far"]
    assert not list(unusual("long_run", "clerk", runs[-5:]))


def test_the_recorded_runs_that_went_well_have_no_signal():
    folders = [*CORPUS.glob("support-desk/[pgv]*/"), *CORPUS.glob("captures/s*/")]
    assert len(folders) > 5
    assert [signal for folder in folders for item in otel_runtree.convert(folder) for signal in signals_of(item)] == []


def test_sampling_keeps_on_a_signal():
    def reason(item, *kept):
        return skip_reason(item, resolve(SelectionSettings, {"sample_rate": 0, "keep_signals": kept}))

    loop = item_of(LOOK, LOOK, LOOK)
    assert [reason(loop, "repeated_call"), reason(loop, "any")] == [None, None]
    assert {reason(loop, "no_answer"), reason(loop), reason(item_of(), "any")} == {"sampled_out"}
    with pytest.raises(SettingError, match="repeated_call"):
        reason(loop, "long_run")
