"""What a program or a test does with items: the new keys, calls and messages, `load`, `capture` and `Dialect`."""

import json
import re
from importlib import import_module

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.version import __version__ as sdk_version

import otel_runtree
from otel_runtree import Dialect, Item, ToolCall
from otel_runtree.dialects import custom
from otel_runtree.model.span import EVALUATION, Event, Link
from tests.builders import (
    ROOT,
    agent,
    assistant,
    build,
    call,
    captures,
    codes,
    llm,
    recorded,
    result,
    run_of,
    span,
    turns,
    user,
)
from tests.drivers.live import agents

KEY = "sk-q7Zx0Lm3Vb9Tn2Kd5Rw8Hs1Fj4Gp6Yc0"


@pytest.mark.parametrize("capture", captures(), ids=lambda path: path.name)
def test_every_recording_gives_the_scenarios_calls_as_data(capture):
    item = build(*recorded(capture)[0])
    assert Item.from_json(item.to_json()) == item
    calls = item.tool_calls()
    assert len({made.id for made in calls}) == len(calls) == 6
    assert all(type(made.arguments) is dict and made.result for made in calls)
    assert [made.failed for made in calls if made.name.endswith("book_hotel")] == [True, False]
    [looker] = {made.agent for made in calls if made.name.endswith("get_weather")}
    chat = [message for message in item.messages(agent=looker) if message["role"] != "system"]
    assert [message["role"] for message in chat] == ["user", "assistant", "tool", "tool", "assistant"]
    assert [made["id"] for made in chat[1]["tool_calls"]] == [message["tool_call_id"] for message in chat[2:4]]


def planted(text):
    """A trace with the text in each new key."""
    offer = [{"name": "look", "description": text, "parameters": {"properties": {"q": {"default": text}}}}]
    about = {"gen_ai.tool.definitions": json.dumps(offer), "gen_ai.request.stop_sequences": [text]}
    about |= {"gen_ai.request.temperature": 0.2, "gen_ai.response.finish_reasons": ["length"]}
    about |= {"gen_ai.response.time_to_first_chunk": 0.004}
    rating = {f"gen_ai.evaluation.{key}": text for key in ("name", "score.label", "explanation", "source")}
    lead = agent("lead", None, 0, 99, {"app.note": text}, events=[Event(EVALUATION, 1, rating)])
    lead.links = [Link("cd" * 16, "ef" * 8, {"note": text})]
    asked = assistant(call("look", text, q=text, deep=[{text: text}]))
    return lead, llm(lead, 1, 10, [user("Look")], asked, attributes=about)


def test_a_model_call_has_its_details():
    item = build(*planted("word"), keep_attributes=["app.*"])
    run = run_of(item, "llm-1")
    assert (run.parameters, run.finish_reason, run.first_token_ms) == (
        {"temperature": 0.2, "stop": ["word"]},
        "length",
        4,
    )
    assert (item.run_tree[0].kind, item.conversation[1].requested_by) == ("agent", "run-llm-1")
    assert item.agents[0].tool_definitions[0].parameters == {"properties": {"q": {"default": "word"}}}
    assert {"Property": "app.note", "Value": "word"} in item.to_dict()["metadata_table"]


@pytest.mark.parametrize("is_stored", [False, True], ids=["built", "stored"])
@pytest.mark.parametrize(
    ("text", "settings"),
    [
        (KEY, {}),
        ("ann@example.com", {"redact_emails": True}),
        ("case 4711", {"redact_patterns": [r"case \d+"]}),
        ("Mallory", {"redactor": lambda text: text.replace("Mallory", "M.")}),
        ("what the patient said", {"content": False}),
    ],
)
def test_no_new_key_leaks(tmp_path, text, settings, is_stored):
    open_item = build(*planted(text), keep_attributes=["app.*"], redact_secrets=False)
    assert open_item.to_json().count(text.encode()) > 12
    if is_stored:
        (tmp_path / "item.json").write_bytes(open_item.to_json())
        [item] = otel_runtree.convert(tmp_path, **settings)
    else:
        item = build(*planted(text), keep_attributes=["app.*"], **settings)
    assert text.encode() not in item.to_json()
    assert run_of(item, "llm-1").parameters["temperature"] == 0.2


def test_arguments_hide_what_a_rule_finds_only_in_the_text():
    lead = agent("lead", None, 0, 99)
    asked = assistant(call("unlock", "c1", door="front", pin=1234))
    item = build(lead, llm(lead, 1, 10, [user("Open")], asked), redact_patterns=[r"(?<=pin=)\d+"])
    assert item.conversation[1].arguments == {"door": "front", "pin": "[WITHHELD]"}


def test_the_size_limit_covers_every_new_key():
    long = "word " * 100
    lead, model = planted(long)
    model.attributes["gen_ai.output.messages"] = json.dumps([assistant(call("look", "c1", q=long))])
    item = build(lead, model, max_turn_chars=200)
    assert not re.search(rb"(word ){41}", item.to_json())
    assert {"turn_cut", "value_cut"} <= codes(item)


def test_arguments_that_json_cannot_hold_still_give_a_readable_item():
    lead, deep = agent("lead", None, 0, 99), json.loads("[" * 150 + "]" * 150)
    asked = assistant(call("a", "c1", x=float("nan"), y="\ud83d"), call("b", "c1", x=deep))
    item = Item.from_json(build(lead, llm(lead, 1, 10, [user("Go")], asked)).to_json())
    assert [(made.id, made.arguments) for made in item.tool_calls()] == [
        ("c1", {"x": None, "y": "\ufffd"}),
        ("c1_use2", None),
    ]


def test_replayed_history_comes_only_when_asked_for():
    lead = agent("lead", None, 0, 99)
    earlier = [user("Both?"), assistant(call("a", "c1"), call("b", "c2")), result("c2", "2"), result("c1", "1")]
    item = build(lead, llm(lead, 1, 10, [*earlier, assistant("Done"), user("Thanks")], assistant("Welcome")))
    assert (item.tool_calls(), [message["content"] for message in item.messages()]) == ([], ["Thanks", "Welcome"])
    assert item.tool_calls(replayed=True) == [
        ToolCall("c1", "a", {}, "1", agent="lead"),
        ToolCall("c2", "b", {}, "2", agent="lead"),
    ]
    roles = [message["role"] for message in item.messages(replayed=True)]
    assert roles == ["user", "assistant", "tool", "tool", "assistant", "user", "assistant"]
    with pytest.raises(ValueError, match="no agent 'led'"):
        item.messages(agent="led")


def test_an_item_without_the_new_keys_still_has_calls_with_results():
    item = build(*recorded(captures()[0])[0])
    expected = [(made.name, made.result, made.failed) for made in item.tool_calls()]
    for turn in item.conversation:
        turn.call_id = turn.arguments = turn.requested_by = None
    assert [(made.name, made.result, made.failed) for made in item.tool_calls()] == expected


@pytest.mark.parametrize("text", ["[]", "{}", "{", '{"schema_version": 2, "conversation": []}'])
def test_from_json_refuses_what_is_no_item(text):
    with pytest.raises(ValueError, match=r"item|Expecting"):
        Item.from_json(text)


def test_load_neither_samples_nor_redacts(tmp_path, monkeypatch):
    item = build(*planted(KEY), redact_secrets=False)
    (tmp_path / "item.json").write_bytes(item.to_json())
    monkeypatch.setenv("OTEL_RUNTREE_SAMPLE_RATE", "0")
    assert list(otel_runtree.load(tmp_path)) == [item]


@pytest.fixture
def provider(monkeypatch):
    # The global logger provider can be set only once in a process, and other tests need it unset.
    monkeypatch.setattr("otel_runtree.drivers.capturing.join_logger_provider", lambda *_: None)
    return TracerProvider(shutdown_on_exit=False)


def test_each_capture_has_only_its_own_runs_even_if_it_raised(provider):
    tracer, caught = provider.get_tracer("test"), []

    def failing_block():
        with otel_runtree.capture(tracer_provider=provider) as inner:
            caught.append(inner)
            agents.run(tracer, "second")
            raise KeyError

    with otel_runtree.capture(tracer_provider=provider) as outer:
        agents.run(tracer, "first")
        with pytest.raises(KeyError):
            failing_block()
    agents.run(tracer, "third")
    assert [[item.tool_calls()[0].name for item in runs] for runs in (outer, *caught)] == [
        ["first", "second"],
        ["second"],
    ]


def test_the_processor_keeps_a_score_that_a_linked_span_carries(tmp_path):
    processor = otel_runtree.RunTreeSpanProcessor(tmp_path)
    tracer = agents.tracer_with(processor)
    with agents.agent(tracer) as root:
        agents.start_tool(tracer, "search").end()
    rating = {"gen_ai.evaluation.name": "thumbs", "gen_ai.evaluation.score.value": True}
    tracer.start_span("rate", links=[trace.Link(root.get_span_context())], attributes=rating).end()
    processor.shutdown()
    assert [item.scores for item in otel_runtree.load(tmp_path)] == [
        [otel_runtree.Score(name="thumbs", value=1, run_id="run-planner")]
    ]


ACME = Dialect(
    "acme",
    fields={"kind": "acme.step", "messages": "acme.asked", "reply": ["acme.said"], "input_tokens": "acme.tokens"},
    parse={"acme.step": {"think": "llm"}.get, "acme.tokens": lambda text: 100 // int(text)},
)


def acme_span(tokens="1"):
    return span(
        "x", None, 0, 9, {"acme.step": "think", "acme.asked": "Hi", "acme.said": "Hello", "acme.tokens": tokens}
    )


def test_a_dialect_holds_only_where_it_is_given():
    item = build(acme_span(), dialects=[ACME])
    assert (turns(item), item.usage.input_tokens) == ([("user", "Hi"), ("answer", "Hello")], 100)
    assert build(acme_span()) == "no_agent_work"


def test_a_dialects_failing_function_costs_only_its_field():
    item = build(acme_span("0"), dialects=[ACME])
    assert (len(item.conversation), codes(item)) == (2, {"unreadable_attribute"})


def test_an_installed_package_adds_a_dialect_and_a_broken_one_is_named(tmp_path, monkeypatch, caplog):
    (tmp_path / "acme-1.dist-info").mkdir()
    (tmp_path / "acme-1.dist-info/METADATA").write_text("Name: acme\nVersion: 1\n")
    points = "[otel_runtree.dialects]\nacme = tests.test_python_api:ACME\nbroken = acme_gone:X\n"
    (tmp_path / "acme-1.dist-info/entry_points.txt").write_text(points)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(custom, "_installed", custom._installed.__wrapped__)
    assert len(build(acme_span()).conversation) == 2
    assert "dialect broken" in caplog.text


@pytest.mark.parametrize(
    "wrong", [{"fields": {"inptu": "a"}}, {"fields": {"input": [1]}}, {"fields": {}, "parse": {"a": str}}]
)
def test_a_mistaken_dialect_is_refused_at_once(wrong):
    with pytest.raises(ValueError, match="dialect acme"):
        Dialect("acme", **wrong)


def test_an_item_of_the_last_release_has_its_arguments_and_parallel_calls_and_is_not_changed():
    [item] = otel_runtree.load(ROOT / "tests/formats/item-1.json")
    before = item.to_json()
    assert [made.arguments for made in item.tool_calls()] == [{"task": "Find one."}, {"seats": 2}]
    assert [len(message["tool_calls"]) for message in item.messages() if "tool_calls" in message] == [2]
    assert item.to_json() == before


def test_the_chats_are_the_same_where_the_tree_shows_only_agents():
    records = recorded(captures()[0])[0]
    whole, folded = build(*records), build(*records, detail="agents")
    for name in (None, *(known.id for known in whole.agents)):
        assert folded.messages(agent=name) == whole.messages(agent=name)


def test_a_score_with_only_a_response_id_is_placed_by_capture_and_named_by_the_processor(tmp_path, monkeypatch, caplog):
    minor = int(sdk_version.split(".")[1])
    sdk_logs = import_module("opentelemetry.sdk.logs" if minor >= 46 else "opentelemetry.sdk._logs")
    logs, spans = sdk_logs.LoggerProvider(shutdown_on_exit=False), TracerProvider(shutdown_on_exit=False)
    monkeypatch.setattr(
        "otel_runtree.drivers.capturing.join_logger_provider",
        lambda processor, _: logs.add_log_record_processor(processor),
    )
    processor = otel_runtree.RunTreeSpanProcessor(tmp_path)
    logs.add_log_record_processor(processor.log_processor)
    response = {"gen_ai.response.id": "r1"}
    with otel_runtree.capture(tracer_provider=spans) as runs:
        spans.get_tracer("app").start_span("chat", attributes=response | {"gen_ai.operation.name": "chat"}).end()
        score = {"attributes": response | {"gen_ai.evaluation.name": "thumbs"}}
        logger = logs.get_logger("app")
        logger.emit(**score) if minor >= 39 else logger.emit(sdk_logs.LogRecord(**score))
    processor.shutdown()
    assert [item.scores for item in runs] == [[otel_runtree.Score(name="thumbs", run_id="run-llm-1")]]
    assert "a score was dropped" in caplog.text
