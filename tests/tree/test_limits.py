"""A chat whose spans the SDK's limits cut, at every place where they can fall."""

import json

import pytest
from msgspec.structs import replace

from tests.builders import agent, assistant, build, call, llm, result, span, tool, turns, user

CUT = "… [cut]"
CHAT = [
    {"role": "user", "content": "Will it rain in Oslo?"},
    {"role": "assistant", "content": "Looking.", "tool_calls.0.id": "c1", "tool_calls.0.name": "forecast"},
    {"role": "tool", "content": "Showers", "tool_call_id": "c1"},
    {"role": "assistant", "content": "It will."},
    {"role": "user", "content": "Thanks"},
    {"role": "assistant", "content": "Welcome"},
]
TOLD = ["Will it rain in Oslo?", "Looking.", "forecast()", "Showers", "It will.", "Thanks", "Welcome"]


def capped(keep):
    top, calls = agent("helper", None, 0, 100), []
    for at in (1, 3, 5):
        whole = {f"gen_ai.prompt.{n}.{key}": value for n in range(at) for key, value in CHAT[n].items()}
        whole |= {f"gen_ai.completion.0.{key}": value for key, value in CHAT[at].items()}
        kept = list(whole.items())[keep]
        calls.append(span("chat", top, at, at + 1, kept, dropped_attributes=len(whole) - len(kept)))
    return [text for _, text in turns(build(top, *calls))]


@pytest.mark.parametrize("cap", range(6, 16))
def test_a_cap_that_evicts_the_oldest_attributes_loses_only_replays(cap):
    assert capped(slice(-cap, None)) == TOLD


@pytest.mark.parametrize("cap", range(2, 16))
def test_a_cap_that_refuses_the_newest_attributes_invents_nothing(cap):
    told = capped(slice(cap))
    assert told == [text for text in TOLD if text in told]


def test_a_length_limit_invents_nothing_wherever_it_falls():
    top, said = agent("helper", None, 0, 100), assistant("Looking.", call("forecast", "c1"))
    history = [
        user(TOLD[0]),
        said,
        result("c1", "Showers"),
        assistant("It will."),
        user("Thanks"),
        assistant("Welcome"),
    ]
    calls = [llm(top, at, at + 1, history[:at], history[at]) for at in (1, 3, 5)]
    for limit in range(90, len(json.dumps(history)), 3):
        cut = [
            replace(
                model_span,
                attributes={
                    key: value[:limit] if "messages" in key else value for key, value in model_span.attributes.items()
                },
            )
            for model_span in calls
        ]
        untold = iter(TOLD)
        for _, text in turns(build(top, *cut)):
            assert any(whole.startswith(text.removesuffix(CUT)) for whole in untold), (limit, text)


def test_arguments_that_the_models_span_lost_come_from_the_tools():
    top, said = agent("helper", None, 0, 100), json.dumps([assistant(call("forecast", "c1", city="Oslo, Norway"))])
    asking = llm(top, 1, 2, attributes={"gen_ai.output.messages": said[: said.index("Norway")]})
    item = build(top, asking, tool("forecast", top, 3, 4, "c1", arguments='{"city": "Oslo, Norway"}'))
    assert turns(item) == [("action", 'forecast(city="Oslo, Norway")')]


def test_an_answer_stays_one_when_the_next_question_was_cut_off():
    top, history = agent("helper", None, 0, 100), json.dumps([user("Hello"), assistant("Hi"), user("Bye")])
    second = llm(
        top, 3, 4, said=assistant("Bye"), attributes={"gen_ai.input.messages": history[: history.rindex("role")]}
    )
    item = build(top, llm(top, 1, 2, [user("Hello")], assistant("Hi")), second)
    assert turns(item) == [("user", "Hello"), ("answer", "Hi"), ("answer", "Bye")]
