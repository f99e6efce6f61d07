"""What a backend is told, from spans that have been through the real tree steps."""

import json
from collections import Counter
from functools import cache
from pathlib import Path

import pytest
from msgspec.structs import replace

from otel_runtree.model.settings import resolve
from otel_runtree.model.span import LogRecord, Span, Trace
from otel_runtree.otlp import otlp_json
from otel_runtree.pipeline.build import ItemBuilder, ItemSettings
from tests.sinks.otlp.receivers import receiving
from tests.slow import mostly_slow

CAPTURES = sorted(path.parent for path in (Path(__file__).parents[2] / "corpus/captures").glob("*/traces.jsonl"))
KIND = "openinference.span.kind"
MS = 1_000_000


@cache
def read(capture):
    decoders = {"traces.jsonl": otlp_json.decode_traces, "logs.jsonl": otlp_json.decode_logs}
    lines = [(file.name, line) for file in capture.glob("*.jsonl") for line in file.read_bytes().splitlines()]
    return [record for name, line in lines for record in decoders[name](line).records]


def build(records, revision=1, **settings):
    builder = ItemBuilder(resolve(ItemSettings, settings), with_spans=True)
    [(trace_id, _)] = Counter(record.trace_id for record in records).most_common(1)
    return builder.build(Trace(trace_id, [record for record in records if record.trace_id == trace_id], revision))


def export(*revisions, protocol="protobuf", **settings):
    """All that a backend gets, when each argument holds the spans that one revision adds."""
    with receiving(protocol) as receiver:
        sink, records = receiver.sink(), []
        for revision, more in enumerate(revisions, 1):
            records += more
            sink.write(build(records, revision, **settings))
    return receiver.taken


def kinds(spans):
    return {span.name: span.attributes[KIND] for span in spans}


def total(spans, key="llm.token_count.prompt"):
    return sum(span.attributes.get(key, 0) for span in spans)


def span(name, number, parent, start, end, attributes):
    return Span("7" * 32, f"{number:016x}", parent and f"{parent:016x}", name, start * MS, end and end * MS, attributes)


def agent(more=None, end=1000):
    attributes = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "clerk"}
    return span("agent", 1, None, 1, end, attributes | (more or {}))


def tokens(count):
    return {"gen_ai.usage.input_tokens": count, "gen_ai.usage.output_tokens": 2}


def chat(name, number, start, count, *, parent=1, response=None, asked="Is it open?", more=None):
    attributes = {
        "gen_ai.operation.name": "chat",
        "gen_ai.request.model": "gpt-4.1-mini",
        "gen_ai.response.id": response or name,
        "gen_ai.input.messages": json.dumps([{"role": "user", "parts": [{"type": "text", "content": asked}]}]),
        "gen_ai.output.messages": json.dumps([{"role": "assistant", "parts": [{"type": "text", "content": "Yes."}]}]),
    }
    return span(name, number, parent, start, start + 50, attributes | tokens(count) | (more or {}))


@pytest.mark.parametrize("detail", ["calls", "agents"])
@pytest.mark.parametrize("capture", mostly_slow(CAPTURES), ids=lambda capture: capture.name)
def test_each_model_call_and_its_tokens_show_once(capture, detail):
    item = build(read(capture)).item
    spans = export(read(capture), detail=detail)
    calls = [span for span in spans if span.attributes[KIND] == "LLM"]
    assert len(calls) == sum(run.run_type == "llm" for run in item.run_tree)
    assert total(spans) == total(calls) == item.usage.input_tokens
    assert total(spans, "llm.token_count.completion") == item.usage.output_tokens
    assert total(spans, "gen_ai.usage.input_tokens") == total(calls, "gen_ai.usage.input_tokens")
    buckets = [json.loads(call.attributes["langfuse.observation.usage_details"]) for call in calls]
    assert sum(usage.get("total", usage.get("total_tokens")) for usage in buckets) == total(
        spans, "llm.token_count.total"
    )


@pytest.mark.parametrize("capture", mostly_slow(CAPTURES), ids=lambda capture: capture.name)
def test_our_export_gives_the_same_item_again_however_often_it_is_forwarded(capture):
    item, once = build(read(capture)).item, export(read(capture), protocol="json")
    assert build(once).item.to_dict() == item.to_dict()
    twice = export(once)
    assert {span.span_id: span.attributes for span in twice} == {span.span_id: span.attributes for span in once}


def test_spans_say_their_kind_their_text_and_their_place_in_the_item():
    tool = span("look", 3, 1, 200, 300, {"gen_ai.tool.name": "hours", "gen_ai.tool.call.result": "9 to 5"})
    records = [agent({"gen_ai.conversation.id": "s-1"}), chat("chat", 2, 10, 40), tool, span("GET", 4, 3, 210, 290, {})]
    spans = export(records)
    assert kinds(spans) == {"agent": "AGENT", "chat": "LLM", "look": "TOOL", "GET": "CHAIN"}
    assert [span.attributes["mlflow.spanType"] for span in spans] == list(kinds(spans).values())
    root, call, tool, transport = (span.attributes for span in spans)
    assert (root["input.value"], call["output.value"], tool["output.value"]) == ("Is it open?", "Yes.", "9 to 5")
    assert (call["llm.model_name"], call["session.id"], tool["tool.name"]) == ("gpt-4.1-mini", "s-1", "hours")
    place = {"runtree.run_id": "run-llm-1", "runtree.run_type": "llm", "runtree.agent_id": "clerk"}
    assert call.items() >= (place | {"runtree.turn_range": [1, 1]}).items()
    assert transport["runtree.run_id"] == tool["runtree.run_id"] == "run-hours-1"
    assert "runtree.run_type" not in transport


def test_the_emitters_own_text_and_finer_kinds_are_kept():
    guard = span("guard", 2, 1, 2, 5, {KIND: "GUARDRAIL", "input.value": '{"text":  "hi"}', "output.value": "pass"})
    spans = export([agent(), guard, chat("chat", 3, 10, 40)])
    assert spans[1].attributes.items() >= guard.attributes.items()


def test_an_embedding_keeps_its_kind_and_its_tokens():
    embed = {"gen_ai.operation.name": "embeddings", "gen_ai.request.model": "embedder", "gen_ai.usage.input_tokens": 7}
    spans = export([agent(), span("embed", 2, 1, 2, 5, embed), chat("chat", 3, 10, 40)])
    assert kinds(spans) == {"agent": "AGENT", "embed": "EMBEDDING", "chat": "LLM"}
    assert total(spans) == 47


def test_a_wrapper_that_names_a_model_is_no_model_call():
    wrapper = span("step", 2, 1, 5, 90, {"gen_ai.operation.name": "agent_step", "gen_ai.request.model": "gpt-4.1-mini"})
    for detail in ("calls", "agents", "spans"):
        spans = export([agent(), wrapper, chat("chat", 3, 10, 40, parent=2)], detail=detail)
        assert kinds(spans) == {"agent": "AGENT", "step": "CHAIN", "chat": "LLM"}


def test_langfuse_gets_buckets_that_do_not_overlap():
    parts = {"gen_ai.usage.cache_read.input_tokens": 30, "gen_ai.usage.reasoning.output_tokens": 1}
    [call] = export([chat("chat", 2, 10, 40, parent=None, more=parts)])
    wanted = {"input": 10, "input_cached_tokens": 30, "output": 1, "output_reasoning_tokens": 1, "total": 42}
    assert json.loads(call.attributes["langfuse.observation.usage_details"]) == wanted


@pytest.mark.parametrize("own", [{"langfuse.observation.type": "generation"}, {"mlflow.spanType": '"CHAT_MODEL"'}])
def test_a_twin_is_no_model_call_by_a_backends_own_key_either(own):
    twins = [
        chat("outer", 2, 10, 40, response="r", more=own),
        chat("inner", 3, 10, 40, parent=2, response="r", more=own),
    ]
    spans = export([agent(), *twins])
    assert [span.attributes[KIND] for span in spans if span.attributes.items() >= own.items()] == ["LLM"]


def test_usage_that_only_an_agent_recorded_counts_through_a_stand_in():
    records = [agent(tokens(500) | {"input.value": "Is it open?"})]
    spans = export(records)
    assert kinds(spans) == {"agent": "AGENT", "usage of agent": "LLM"}
    assert (total(spans[1:]), total(spans), total(spans, "gen_ai.usage.input_tokens")) == (500, 500, 0)
    assert build(spans, detail="spans").item == build(records, detail="spans").item


@pytest.mark.parametrize("late_is_richer", [False, True])
def test_a_twin_that_comes_late_is_neither_shown_nor_counted_again(late_is_richer):
    richer = {"gen_ai.usage.cache_read.input_tokens": 30} if late_is_richer else None
    late = [chat("twin", 4, 110, 40, parent=2, response="first", more=richer), chat("earlier", 3, 10, 25)]
    spans = export([agent(), chat("first", 2, 110, 40)], late)
    assert kinds(spans) == {"agent": "AGENT", "first": "LLM", "twin": "CHAIN", "earlier": "LLM"}
    assert total(spans) == total(spans, "gen_ai.usage.input_tokens") == 65


def test_calls_that_come_after_their_agents_total_are_not_counted_again():
    spans = export(
        [agent(tokens(65) | {"gen_ai.usage.output_tokens": 4})], [chat("a", 2, 10, 40)], [chat("b", 3, 99, 25)]
    )
    assert total(spans) == 65


def test_usage_that_is_logged_after_its_span_went_out_still_counts_once():
    call = span("chat", 2, 1, 10, 60, {"gen_ai.operation.name": "chat", "gen_ai.completion": "Yes."})
    log = LogRecord(call.trace_id, call.span_id, 59 * MS, "gen_ai.client.inference.operation.details", None, tokens(40))
    spans = export([agent(), call], [log], [chat("next", 3, 100, 25)])
    assert ([span.name for span in spans], total(spans)) == (["agent", "chat", "usage of chat", "next"], 65)


@pytest.mark.parametrize("capture", mostly_slow(CAPTURES), ids=lambda capture: capture.name)
def test_revisions_add_up_to_the_whole_when_logs_come_first_and_spans_as_they_end(capture):
    item = build(read(capture)).item
    records = [record for record in read(capture) if record.trace_id == item.id]
    records.sort(key=lambda record: getattr(record, "end_ns", 0))
    late = sum(isinstance(record, Span) for record in records) // 3
    spans = export(records[: -2 * late], records[-2 * late : -late], records[-late:])
    assert len({span.span_id for span in spans}) == len(spans)
    assert total(spans) == item.usage.input_tokens
    calls = sum(run.run_type == "llm" for run in item.run_tree)
    assert sum(span.attributes[KIND] == "LLM" for span in spans) == calls


def test_an_open_span_waits_for_its_end_unless_ended_spans_hang_from_it():
    running = replace(chat("running", 3, 100, 25), end_ns=None)
    first = [agent(end=None), chat("done", 2, 10, 40)]
    spans = export([*first, running])
    assert [(span.name, span.end_ns) for span in spans] == [("agent", 100 * MS), ("done", 60 * MS)]
    assert build(spans).item.run_tree == build(first).item.run_tree

    spans = export([*first, running], [agent(), chat("running", 3, 100, 25)])
    assert [span.name for span in spans] == ["agent", "done", "agent", "running"]
    assert (spans[2].attributes[KIND], spans[2].end_ns, total(spans)) == ("AGENT", 1000 * MS, 65)


def test_secrets_and_inline_files_are_gone_from_every_attribute():
    key, page = "sk-ant-api03-" + "aB3" * 30, "data:image/png;base64," + "QUJD" * 500_000
    spans = export([agent(), chat("chat", 2, 10, 40, asked=f"Use {key} on {page}")])
    assert key not in repr(spans)
    assert len(repr(spans)) < 20_000


def test_genkits_usage_inside_its_output_goes_out_once_and_can_be_read_back():
    records = read(CAPTURES[0].parents[1] / "support-desk/genkit-js")
    item, spans = build(records).item, export(records)
    outputs = [json.loads(span.attributes.get("genkit:output", "{}")) for span in spans]
    counts = [output["usage"].get("inputTokens", 0) for output in outputs if type(output) is dict and "usage" in output]
    assert sum(counts) == item.usage.input_tokens
    assert build(spans).item.to_dict() == item.to_dict()
