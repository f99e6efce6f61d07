import csv
import json

import pytest

from otel_runtree import convert
from tests.builders import turns
from tests.sources.examples import items_of, lines

USER = {"role": "user", "content": "Weather?"}
CALL = {"id": "c", "type": "function", "function": {"name": "look", "arguments": '{"city": "Oslo"}'}}
ASKING, RESULT = {"role": "assistant", "tool_calls": [CALL]}, {"role": "tool", "tool_call_id": "c", "content": "wet"}
TOKENS = {"prompt_tokens": 100, "prompt_cached_tokens": 40, "completion_tokens": 10, "estimated_cost": 0.25}


def row(name, kind, parent, start, end, metrics=None, **more):
    ids = {"id": f"row-{name}", "span_id": name, "root_span_id": "trace", "span_parents": parent and [parent]}
    times = {"start": 1790000000 + start, "end": 1790000000 + end}
    return ids | {"span_attributes": {"name": name, "type": kind}, "metrics": times | (metrics or {}), **more}


def call(name, parent, start, messages, reply):
    output = [{"index": 0, "message": reply}]
    return row(name, "llm", parent, start, start + 1, TOKENS, input=messages, output=output, metadata={"model": "m"})


ORIGIN = {"object_type": "dataset", "id": "case-1"}
ROWS = [
    row("eval", "eval", None, 0, 9, input="Weather?", output="Rain.", expected="rain", origin=ORIGIN),
    row("task", "task", "eval", 0, 6, input="Weather?", output="Rain."),
    call("first", "task", 1, [USER], ASKING),
    row("look", "tool", "task", 2.5, 3, input={"city": "Oslo"}, output="wet"),
    call("second", "task", 4, [USER, ASKING, RESULT], {"role": "assistant", "content": "Rain."}),
    row("judge", "score", "eval", 6, 9, input={"output": "Rain."}, output={"score": 0.5}, scores={"judge": 0.5}),
    call("third", "judge", 7, [{"role": "user", "content": "Is it right?"}], {"role": "assistant", "content": "B"}),
]


@pytest.mark.parametrize("content", [ROWS, {"events": ROWS, "cursor": "a"}, {"data": ROWS}, lines(*ROWS[::-1])])
def test_an_experiments_rows_are_one_item_with_its_score(tmp_path, content):
    [item] = items_of(tmp_path, content)
    said = [(turn.step_type, turn.text) for turn in item.conversation if not turn.aside]
    assert said == [("user", "Weather?"), ("action", 'look(city="Oslo")'), ("observation", "wet"), ("answer", "Rain.")]
    assert (item.usage.input_tokens, item.usage.cache_read_tokens, item.usage.cost_usd) == (300, 120, 0.75)
    assert [(score.name, score.value) for score in item.scores] == [("judge", 0.5)]
    assert (item.duration_ms, item.attributes, item.warnings) == (9000, {"expected": "rain"}, [])


def test_a_table_gives_the_same_turns(tmp_path):
    with (tmp_path / "rows.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, sorted({key for one in ROWS for key in one}))
        writer.writeheader()
        writer.writerows(
            {k: json.dumps(v) if isinstance(v, dict | list) else v for k, v in one.items()} for one in ROWS
        )
    assert list(map(turns, convert(tmp_path / "rows.csv"))) == list(map(turns, items_of(tmp_path, ROWS)))


def test_the_datasets_row_is_the_case(tmp_path):
    assert [item.case_id for item in items_of(tmp_path, ROWS)] == ["case-1"]


def test_an_error_fails_its_run(tmp_path):
    failed = row("ask", "llm", None, 0, 1, input=[USER], error="No quota.\n\nTraceback (most recent call last):\n  ...")
    [item] = items_of(tmp_path, failed)
    assert (item.status, turns(item)[-1]) == ("error", ("error", "No quota."))


@pytest.mark.parametrize(
    ("name", "metadata"),
    [
        ("tool: look", {}),
        ("kit.tool:look", {}),
        ("A search", {"kit.tool_name": "look"}),
        ("tool: sky/see", {"gen_ai.tool.name": "see", "kit.raw_tool_name": "look"}),
    ],
)
def test_a_tool_has_the_name_that_the_model_asked_for(tmp_path, name, metadata):
    tool = row(name, "tool", "task", 2.5, 3, input={"city": "Oslo"}, output="wet", metadata=metadata)
    assert list(map(turns, items_of(tmp_path, [*ROWS[:3], tool, *ROWS[4:]]))) == [turns(*items_of(tmp_path, ROWS))]


def test_a_list_of_thoughts_is_shown_as_text(tmp_path):
    reply = {"role": "assistant", "content": "Rain.", "reasoning": [{"id": "r", "content": "It is wet."}]}
    [item] = items_of(tmp_path, call("ask", None, 0, [USER], reply))
    assert turns(item)[1:] == [("thought", "It is wet."), ("answer", "Rain.")]


RANKING = {"query": "rain", "documents": ["dry", "wet"]}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("Embedding", {"input": "rain", "output": {"embedding_length": 8}}),
        ("look up", {"input": ["rain", "snow"], "output": {"embeddings_count": 2, "embedding_length": 8}}),
        ("vendor.embeddings.create", {"input": "rain", "output": {"count": 1}}),
        ("vendor.invoke_model", {"input": {"inputText": "rain"}, "output": {"count": 1}}),
        ("Rerank", {"input": RANKING, "output": [{"index": 1, "score": 0.9}]}),
        ("sort", {"input": RANKING, "output": [{"index": 1, "relevance_score": 0.9}]}),
    ],
)
def test_an_embedding_or_a_rerank_is_counted_and_is_no_turn(tmp_path, name, content):
    rows = [
        row("task", "task", None, 0, 6),
        row(name, "llm", "task", 1, 2, {"prompt_tokens": 4, "estimated_cost": 0.5}, metadata={"model": "e"}, **content),
        call("chat", "task", 3, [USER], {"role": "assistant", "content": "Rain."}),
    ]
    [item] = items_of(tmp_path, rows)
    assert turns(item) == [("user", "Weather?"), ("answer", "Rain.")]
    assert (item.usage.input_tokens, item.warnings) == (104, [])


@pytest.mark.parametrize(
    ("asked", "output"), [([USER], {"count": 2}), ({"messages": [USER]}, {"count": 2}), ("Weather?", "2, then 1")]
)
def test_a_chat_model_that_is_asked_to_rerank_still_answers(tmp_path, asked, output):
    [item] = items_of(tmp_path, [row("rerank", "llm", None, 0, 1, TOKENS, input=asked, output=output)])
    assert [kind for kind, _ in turns(item)] == ["user", "answer"]


def test_a_null_does_not_hide_the_value_under_another_name(tmp_path):
    metadata, metrics = {"session_id": None, "thread_id": "chat-1"}, {"completion_reasoning_tokens": None}
    reply = row("only", "llm", None, 0, 1, TOKENS | metrics | {"reasoning_tokens": 4}, metadata=metadata)
    [item] = items_of(tmp_path, [reply | {"input": [USER], "output": "Rain."}])
    assert (item.session_id, item.usage.reasoning_tokens) == ("chat-1", 4)
