"""One exchange in each provider's shape, carried by a convention that says nothing of shapes."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from otel_runtree.dialects.reprs import value_in
from otel_runtree.dialects.values import json_value
from tests.builders import build, span, turns

PNG = "iVBORw0KGgo" + "A" * 3989
OPENAI_CALL = {"id": "c1", "type": "function", "function": {"name": "look", "arguments": '{"city": "Oslo"}'}}
CITY = {"city": "Oslo"}


def constructor(name, **fields):
    return {"lc": 1, "type": "constructor", "id": ["langchain", "schema", "messages", name], "kwargs": fields}


EXCHANGES = {
    "openai chat": (
        {"messages": [{"role": "developer", "content": "Be brief."}, {"role": "user", "content": "Weather?"}]},
        {
            "choices": [{"message": {"role": "assistant", "reasoning_content": "Hmm.", "tool_calls": [OPENAI_CALL]}}],
            "usage": {"prompt_tokens": 100, "completion_tokens": 9, "prompt_tokens_details": {"cached_tokens": 60}},
        },
    ),
    "openai responses": (
        {"instructions": "Be brief.", "input": "Weather?"},
        {
            "output": [
                {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hmm."}]},
                {"type": "function_call", "call_id": "c1", "name": "look", "arguments": json.dumps(CITY)},
            ],
            "usage": {"input_tokens": 100, "output_tokens": 9, "input_tokens_details": {"cached_tokens": 60}},
        },
    ),
    "anthropic": (
        {"system": [{"type": "text", "text": "Be brief."}], "messages": [{"role": "user", "content": "Weather?"}]},
        {
            "role": "assistant",
            "content": [{"type": "thinking", "thinking": "Hmm."}, {"type": "tool_use", "name": "look", "input": CITY}],
            "usage": {"input_tokens": 40, "output_tokens": 9, "cache_read_input_tokens": 60},
        },
    ),
    "gemini": (
        {"systemInstruction": {"parts": [{"text": "Be brief."}]}, "contents": [{"parts": [{"text": "Weather?"}]}]},
        {
            "candidates": [
                {
                    "content": {
                        "role": "model",
                        "parts": [{"text": "Hmm.", "thought": True}, {"functionCall": {"name": "look", "args": CITY}}],
                    }
                }
            ],
            "usageMetadata": {
                "promptTokenCount": 100,
                "candidatesTokenCount": 4,
                "thoughtsTokenCount": 5,
                "cachedContentTokenCount": 60,
            },
        },
    ),
    "bedrock": (
        {"system": [{"text": "Be brief."}], "messages": [{"role": "user", "content": [{"text": "Weather?"}]}]},
        {
            "output": {
                "message": {
                    "role": "assistant",
                    "content": [
                        {"reasoningContent": {"reasoningText": {"text": "Hmm."}}},
                        {"toolUse": {"name": "look", "input": CITY}},
                    ],
                }
            },
            "usage": {"inputTokens": 40, "outputTokens": 9, "cacheReadInputTokens": 60},
        },
    ),
    "langchain": (
        {
            "messages": [
                [constructor("SystemMessage", content="Be brief."), constructor("HumanMessage", content="Weather?")]
            ]
        },
        {
            "generations": [
                [
                    {
                        "message": constructor(
                            "AIMessage",
                            content=[{"type": "reasoning", "reasoning": "Hmm."}],
                            tool_calls=[{"name": "look", "args": CITY}],
                            usage_metadata={
                                "input_tokens": 100,
                                "output_tokens": 9,
                                "input_token_details": {"cache_read": 60},
                            },
                        )
                    }
                ]
            ]
        },
    ),
}


def model_call(request, response="Done", encode=json.dumps):
    stated = {"openinference.span.kind": "LLM", "input.value": encode(request), "output.value": encode(response)}
    return build(span("call", None, 0, 1, stated))


@pytest.mark.parametrize("encode", [json.dumps, repr])
@pytest.mark.parametrize("shape", EXCHANGES)
def test_every_shape_reads_the_same(shape, encode):
    item = model_call(*EXCHANGES[shape], encode)
    assert turns(item) == [
        ("system", "Be brief."),
        ("user", "Weather?"),
        ("thought", "Hmm."),
        ("action", 'look(city="Oslo")'),
    ]
    assert (item.usage.input_tokens, item.usage.cache_read_tokens, item.usage.output_tokens) == (100, 60, 9)


@pytest.mark.parametrize(
    "part",
    [
        {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PNG}"}},
        {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PNG}},
        {"inline_data": {"mime_type": "image/png", "data": PNG}},
        {"type": "blob", "modality": "image", "mime_type": "image/png", "content": PNG},
        {"type": "text", "text": f"data:image/png;base64,{PNG}"},
    ],
)
def test_an_image_becomes_its_type_and_size(part):
    item = model_call([{"role": "user", "content": [{"type": "text", "text": "What is this?"}, part]}])
    assert turns(item)[0] == ("user", "What is this?\n[image/png, 3.0 kB]")


@pytest.mark.parametrize("answer", [{"message": "Hi", "mood": "glad"}, {"score": 3}, ["a", "b"], [{"name": "Ada"}]])
def test_a_models_own_json_is_shown_whole(answer):
    assert turns(model_call("Hello", answer))[-1] == ("answer", json.dumps(answer))


def test_objects_recorded_as_reprs_are_read():
    heard = [
        "HumanMessage(content='Hello', at=datetime.datetime(2026, 1, 2, tzinfo=datetime.UTC), by=<function f at 0x1>)",
        "Note(role=<Role.USER: 'user'>, content='Again')",
    ]
    assert turns(model_call({"messages": heard}))[:2] == [("user", "Hello"), ("user", "Again")]


@pytest.mark.parametrize(
    ("recorded", "expected"),
    [
        ('"24 \\u00b0C"', ("observation", "24 °C")),
        ('{"result": "Rain"}', ("observation", '{"result": "Rain"}')),
        ('{"content": [{"type": "text", "text": "No such file"}], "isError": true}', ("error", "No such file")),
        ('{"type": "error-text", "value": "Down"}', ("error", "Down")),
        ("content='Rain' name='look' tool_call_id='c1'", ("observation", "Rain")),
        ('{"result": "Rain", "wind": 3}', ("observation", '{"result": "Rain", "wind": 3}')),
        ('{"type": "file", "name": "a.txt"}', ("observation", '{"type": "file", "name": "a.txt"}')),
        ("[1, 2]", ("observation", "[1, 2]")),
        (0, ("observation", "0")),
    ],
)
def test_a_result_loses_its_envelope_and_nothing_else(recorded, expected):
    assert turns(build(span("look", None, 0, 1, {"tool.name": "look", "output.value": recorded})))[-1] == expected


LITERALS = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(2**60), 2**60)
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
)


@given(LITERALS)
def test_the_repr_of_any_json_value_reads_back(value):
    assert value_in(repr(value)) == value


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("Call(name='look', args=(1, None))", {"type": "call", "name": "look", "args": [1, None]}),
        (
            "A(x=B(y='1'), z=('2', B(y='3')))",
            {"type": "a", "x": {"type": "b", "y": "1"}, "z": ["2", {"type": "b", "y": "3"}]},
        ),
        ("[A(x='1'), ('2'), ('3')]", [{"type": "a", "x": "1"}, ["2"], ["3"]]),
        ("A(role=<Role.USER: 'user'>, at=<object at 0x1>)", {"type": "a", "role": "user", "at": None}),
        (f"A(x={[0] * 200}, y='x=None)')", {"type": "a", "x": [0] * 200, "y": "x=None)"}),
    ],
    ids=["object", "nested", "one-syntax-two-meanings", "members", "long-syntax"],
)
def test_the_repr_of_an_object_reads_as_its_fields(text, value):
    assert value_in(text) == value


@pytest.mark.parametrize("text", ["A(x='open)", "A(x=<open)", "A(x='1'))", "('a', " * 5000], ids=range(4))
def test_a_text_that_is_no_whole_repr_comes_back_as_it_is(text):
    assert value_in(text) is text


@pytest.mark.parametrize(
    ("value", "stored"),
    [
        ({"stop": ["\n"], "top_p": 0.5}, {"stop": ["\n"], "top_p": 0.5}),
        ({1: (2, 3)}, {"1": [2, 3]}),
        ([float("nan"), "\ud800"], [None, "\ufffd"]),
        ({"image": b"abc"}, {"image": "[file, 3 B]"}),
        (json.loads("[" * 70 + "]" * 70), None),
    ],
    ids=["plain", "python", "not-json", "bytes", "deep"],
)
def test_a_value_is_stored_as_what_json_can_hold(value, stored):
    assert json_value(value) == stored


@pytest.mark.parametrize(
    "answer", ['{"model": "Civic", "year": 2020}', '{"role": "engineer", "name": "Ann"}', "[1, 2]", 4]
)
def test_a_structured_answer_is_not_taken_for_a_response(answer):
    item = build(span("call", None, 0, 1, {"openinference.span.kind": "LLM", "output.value": answer}))
    assert turns(item) == [("answer", str(answer))]


@pytest.mark.parametrize(
    "data",
    [
        {"type": "file", "name": "a.txt", "content": "Hello"},
        [{"type": "document", "content": "Open 9-5"}],
        {"city": "東京"},
    ],
)
def test_a_tools_own_data_is_shown_whole_and_readable(data):
    item = build(span("call", None, 0, 1, {"tool.name": "look", "output.value": json.dumps(data)}))
    assert turns(item)[1] == ("observation", json.dumps(data, ensure_ascii=False))
