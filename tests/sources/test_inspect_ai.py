"""Inspect AI's logs. `integration/test_inspect_ai.py` reads those that the real library writes."""

import io
import json
import struct
import zipfile
import zlib

import pytest
import zstandard

from otel_runtree import ConvertError, convert
from otel_runtree.sources import inspect_messages
from otel_runtree.sources.files import archives
from tests.builders import turns
from tests.sources.examples import items_of, read

HEADER = {"version": 2, "eval": {"task": "weather", "model": "openai/gpt-4.1-mini"}}
USER = {"id": "m1", "role": "user", "content": "attachment://question"}
CALL = {"id": "c", "function": "look", "arguments": {"city": "attachment://city"}}
ASKING = {"id": "m2", "role": "assistant", "content": "", "tool_calls": [CALL]}
RESULT = {"id": "m3", "role": "tool", "content": "wet", "tool_call_id": "c", "function": "look"}
ANSWER = {"id": "m4", "role": "assistant", "content": "Rain."}
TOOL = {"event": "tool", **CALL, "result": "wet"}
TURNS = [("user", "Weather?"), ("action", 'look(city="Oslo")'), ("observation", "wet"), ("answer", "Rain.")]


def model(inputs, reply, **more):
    usage = {"input_tokens": 100, "input_tokens_cache_read": 20, "output_tokens": 10, "total_tokens": 130}
    output = {"choices": [{"message": reply}], "usage": usage}
    return {"event": "model", "model": "openai/gpt-4.1-mini", "input": inputs, "output": output, **more}


def inside(kind, name, *events):
    begin = {"event": "span_begin", "id": name, "type": kind, "name": name}
    own = [{"parent_id": name, "span_id": name} | event for event in events]
    return [begin, *own, {"event": "span_end", "id": name}]


LOOP = [model([USER], ASKING), TOOL, model([USER, ASKING, RESULT], ANSWER)]


def sample(events=LOOP, **more):
    timed = [event | {"timestamp": f"2026-03-14T09:00:{second:02}Z"} for second, event in enumerate(events)]
    fixed = {"id": "oslo", "epoch": 1, "input": "Weather?", "target": "rain", "messages": []}
    return fixed | {"events": timed, "attachments": {"question": "Weather?", "city": "Oslo"}} | more


def item_of(folder, *events, **more):
    [item] = items_of(folder, HEADER | {"samples": [sample(*events, **more)]})
    return item


def archive(*samples, header="header.json", method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(file := io.BytesIO(), "w", method) as writer:
        writer.writestr(header, json.dumps(HEADER))
        for one in samples:
            writer.writestr(f"samples/{one['id']}_epoch_{one['epoch']}.json", json.dumps(one))
    return file.getvalue()


def zstd_archive(body, size=None, checksum=None):
    """`zipfile` cannot write Zstandard, so two frames are stored and the last entry of the directory is rewritten."""
    with zipfile.ZipFile(file := io.BytesIO(), "w") as writer:
        writer.writestr("header.json", json.dumps(HEADER))
        writer.writestr("samples/oslo_epoch_1.json", zstandard.compress(body[:50]) + zstandard.compress(body[50:]))
    content = bytearray(file.getvalue())
    entry = content.rindex(b"PK\x01\x02")
    struct.pack_into("<H", content, entry + 10, 93)
    struct.pack_into("<I", content, entry + 16, checksum or zlib.crc32(body))
    struct.pack_into("<I", content, entry + 24, size or len(body))
    return bytes(content)


@pytest.mark.parametrize(
    "content",
    [
        archive(sample()),
        archive(sample(), header="_journal/start.json"),
        zstd_archive(json.dumps(sample()).encode()),
    ],
    ids=["deflate", "unfinished", "zstd"],
)
def test_an_archive_gives_the_same_item_as_json(tmp_path, content):
    expected = item_of(tmp_path)
    assert turns(expected) == TURNS
    assert (expected.usage.input_tokens, expected.usage.output_tokens, expected.warnings) == (240, 20, [])
    assert items_of(tmp_path, content) == [expected]


def test_a_folder_gives_an_item_for_each_sample_and_epoch(tmp_path):
    (tmp_path / "run.eval").write_bytes(archive(sample(), sample(epoch=2), sample(id=7)))
    (tmp_path / "no-samples.eval").write_bytes(archive())
    (tmp_path / "weather.eval.ts").write_text("Eval()")
    found = {(item.attributes["sample_id"], item.attributes["epoch"]) for item in convert(tmp_path)}
    assert found == {("oslo", 1), ("oslo", 2), (7, 1)}
    assert {item.case_id for item in convert(tmp_path)} == {"oslo", "7"}


def test_an_unpacked_sample_is_not_read_as_a_chat(tmp_path):
    [item] = items_of(tmp_path, sample(messages=[USER, ASKING, RESULT, ANSWER]))
    assert (turns(item), item.usage.input_tokens) == (TURNS, 240)


@pytest.mark.parametrize(
    "pool", [lambda messages: {"events_data": {"messages": messages}}, lambda messages: {"message_pool": messages}]
)
def test_pooled_messages_are_put_back(tmp_path, pool):
    events = [model([], ASKING, input_refs=[[0, 1]]), TOOL, model([], ANSWER, input_refs=[[0, 1], [1, 3]])]
    assert turns(item_of(tmp_path, events, **pool([USER, ASKING, RESULT]))) == TURNS


def test_a_scorers_call_is_counted_but_is_not_the_answer(tmp_path):
    judge = model([{"role": "user", "content": "Is it right?"}], {"role": "assistant", "content": "GRADE: P"})
    scores = {"judge": {"value": "P", "explanation": "Close."}, "style": {"value": {"short": True, "tone": "dry"}}}
    item = item_of(tmp_path, [*LOOP, *inside("scorer", "judge", judge)], scores=scores)
    assert [(turn.step_type, turn.text) for turn in item.conversation if not turn.aside] == TURNS
    assert item.usage.input_tokens == 360
    assert {(score.name, score.value, score.label, score.comment) for score in item.scores} == {
        ("judge", 0.5, "P", "Close."),
        ("style.short", 1, "True", None),
        ("style.tone", None, "dry", None),
    }


def test_a_reply_from_the_cache_costs_nothing(tmp_path):
    item = item_of(tmp_path, [LOOP[0] | {"cache": "read"}, *LOOP[1:]])
    assert (item.usage.input_tokens, item.warnings) == (120, [])


def test_an_early_log_has_steps_and_keeps_a_tools_events_inside_it(tmp_path):
    inner = model([{"role": "user", "content": "Read the gauge."}], {"role": "assistant", "content": "It is wet."})
    step = {"event": "step", "type": "solver", "name": "plan"}
    events = [step | {"action": "begin"}, LOOP[0], TOOL | {"events": [inner]}, LOOP[2], step | {"action": "end"}]
    item = item_of(tmp_path, events)
    assert (item.usage.input_tokens, [run.usage.input_tokens for run in item.run_tree if run.name == "look"]) == (
        360,
        [120],
    )


def test_an_agents_nudge_is_not_the_users_but_a_solvers_next_question_is(tmp_path):
    nudge, again = {"role": "user", "content": "Go on, please."}, ANSWER | {"content": "Sun later."}
    calls = model([USER], ANSWER), model([USER, ANSWER, nudge], again)
    for kind, step_type in (("agent", "system"), ("solver", "user")):
        assert (step_type, "Go on, please.") in turns(item_of(tmp_path, inside(kind, "forecaster", *calls)))


@pytest.mark.parametrize(
    "reply", [ANSWER, ASKING | {"tool_calls": [{"id": "s", "function": "submit", "arguments": {"answer": "Rain."}}]}]
)
def test_a_reply_that_is_replayed_under_its_agents_name_is_shown_once(tmp_path, reply):
    labelled, closing = (
        ANSWER | {"content": [{"type": "text", "text": "[scout] Rain."}]},
        ANSWER | {"content": "Take a coat."},
    )
    events = [*inside("agent", "scout", model([USER], reply)), model([USER, labelled], closing)]
    assert [text for _, text in turns(item_of(tmp_path, events))] == ["Weather?", "Rain.", "Take a coat."]


def test_a_sample_that_crashed_in_an_agent_has_failed(tmp_path):
    events = inside("agent", "forecaster", model([USER], {"content": ""}, error="No quota."))
    assert item_of(tmp_path, events, error={"message": "No quota."}).status == "error"


def test_encrypted_reasoning_is_not_shown_and_a_last_prompt_is(tmp_path):
    thought = {"type": "reasoning", "reasoning": "gAAAA", "redacted": True, "summary": "Clouds."}
    reply = ANSWER | {"content": [thought, {"type": "text", "text": "Rain."}]}
    unsent = {"id": "m5", "role": "user", "content": "Wrong. Try again."}
    item = item_of(tmp_path, [model([USER], reply)], messages=[USER, reply, unsent])
    assert [text for _, text in turns(item)] == ["Weather?", "Clouds.", "Rain.", "Wrong. Try again."]


@pytest.mark.parametrize(
    ("stated", "cause"),
    [({"size": 2**30}, "at most 512 MiB"), ({"size": 9}, "larger than"), ({"checksum": 1}, "checksum is wrong")],
)
def test_a_sample_that_is_too_large_or_damaged_is_refused(stated, cause):
    records, [problem] = read(zstd_archive(json.dumps(sample()).encode(), **stated))
    assert (records, cause in problem) == ([], True)


def test_an_archive_past_the_limit_is_refused_and_a_bad_sample_costs_no_other(tmp_path, monkeypatch):
    replaying = sample([model([], ANSWER, input_refs=[[0, 1]] * 3)], id="long", message_pool=[USER])
    content = archive(sample([model([], ANSWER, input_refs=[[0, 9]])], id="bad"), replaying, sample())
    monkeypatch.setattr(inspect_messages, "MAX_REPLAYED", 2)
    problems = []
    assert [turns(item) for item in items_of(tmp_path, content, on_error=problems.append)] == [TURNS]
    assert ["does not hold" in problems[0].cause, "at most 2 messages" in problems[1].cause] == [True, True]
    monkeypatch.setattr(archives, "MAX_UNPACKED_BYTES", 1000)
    with pytest.raises(ConvertError, match="one archive may have at most"):
        items_of(tmp_path, content)
    with pytest.raises(ConvertError, match="cut short"):
        items_of(tmp_path, content[:-30])
