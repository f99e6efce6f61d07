"""What holds for every trace. `HYPOTHESIS_PROFILE=fuzz` runs the same tests far longer."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from otel_runtree.dialects.conventions import DIALECTS
from otel_runtree.dialects.formats import KEYED_PARTS, ROLES, TYPED_PARTS
from otel_runtree.model.settings import resolve
from otel_runtree.model.span import Event, LogRecord, Origin, Span, Trace
from otel_runtree.pipeline.build import ItemBuilder, ItemSettings, Skipped
from otel_runtree.pipeline.explain import Explainer
from tests.builders import EPOCH_NS, TRACE_ID, builder, captures, recorded, valid
from tests.slow import mostly_slow

CAPTURES = st.sampled_from(captures())
DETAILS = st.sampled_from(["calls", "agents", "spans"])
KEYS = sorted({getattr(key, "name", key) for dialect in DIALECTS for keys in dialect.fields.values() for key in keys})
WORDS = st.sampled_from(
    [
        *(*ROLES, *TYPED_PARTS, *KEYED_PARTS, "role", "type", "content", "parts", "text", "messages", "message", "id"),
        *(
            "name",
            "tool_calls",
            "arguments",
            "args",
            "kwargs",
            "lc",
            "data",
            "choices",
            "usage",
            "input_tokens",
            "value",
        ),
        *(
            "chat",
            "execute_tool",
            "invoke_agent",
            "retrieval",
            "LLM",
            "TOOL",
            "final_answer",
            "transfer_to_a",
            "a",
            "\ud83d",
        ),
    ]
)
STRUCTURES = st.recursive(
    st.one_of(WORDS, st.none(), st.booleans(), st.integers(-2, 2**70), st.floats(), st.text(max_size=5)),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=4),
    max_leaves=12,
)
VALUES = st.one_of(WORDS, STRUCTURES, STRUCTURES.map(json.dumps), STRUCTURES.map(repr), st.binary(max_size=3))


def bytes_of(records):
    return builder().build(Trace(records[0].trace_id, records)).item.to_json()


def survives(records, detail):
    outcome = ItemBuilder(resolve(ItemSettings, {"detail": detail}), with_spans=True).build(Trace(TRACE_ID, records))
    explainer = Explainer(resolve(ItemSettings, {"detail": detail}))
    explained = explainer.build(Trace(TRACE_ID, records))
    assert explained == outcome if isinstance(outcome, Skipped) else explained.item == outcome.item
    assert all(message.turn or message.rule for span in explainer.explanations[0].spans for message in span.messages)
    return isinstance(outcome, Skipped) or valid(outcome.item)


@given(CAPTURES, st.randoms(use_true_random=True))
def test_order_and_repeats_do_not_change_the_bytes(capture, random):
    records = recorded(capture)[0]
    jumbled = [*records, *random.choices(records, k=10)]
    random.shuffle(jumbled)
    assert bytes_of(jumbled) == bytes_of(records)


@pytest.mark.parametrize("capture", mostly_slow(captures()), ids=lambda path: path.name)
def test_turn_ids_survive_every_revision_by_spans_that_end_later(capture):
    records = recorded(capture)[0]
    final = builder().build(Trace(TRACE_ID, records)).item.conversation
    ids = {(turn.step_type == "system", turn.text): turn.turn_id for turn in final}
    texts = {turn.turn_id: turn.text for turn in final}
    spans = sorted((record for record in records if isinstance(record, Span)), key=lambda record: record.end_ns)
    for last in spans:
        ended = {record.span_id for record in spans if record.end_ns <= last.end_ns}
        early = builder().build(Trace(TRACE_ID, [record for record in records if record.span_id in ended]))
        for turn in () if isinstance(early, Skipped) else early.item.conversation:
            assert ids.get((turn.step_type == "system", turn.text), turn.turn_id) == turn.turn_id, turn.text
            if turn.turn_id in texts and turn.step_type in ("thought", "answer"):
                assert texts[turn.turn_id] == turn.text


@given(CAPTURES, DETAILS, st.data())
def test_a_real_trace_with_wrong_types_cut_text_and_wrong_parents_gives_a_valid_item(capture, detail, data):
    records = list(recorded(capture)[0])
    for _ in range(data.draw(st.integers(1, 12))):
        at = data.draw(st.integers(0, len(records) - 1))
        record, harm = records[at], data.draw(st.sampled_from(["type", "cut", "parent", "time", "loss"]))
        if harm in ("type", "cut") and record.attributes:
            key = data.draw(st.sampled_from(sorted(record.attributes)))
            text = str(record.attributes[key])
            value = data.draw(VALUES) if harm == "type" else text[: data.draw(st.integers(0, len(text)))]
            records[at] = replace(record, attributes=record.attributes | {key: value})
        elif harm == "parent" and isinstance(record, Span):
            records[at] = replace(record, parent_id=data.draw(st.sampled_from(records)).span_id)
        elif harm == "time" and isinstance(record, Span):
            records[at] = replace(
                record, start_ns=data.draw(st.sampled_from([0, record.end_ns or 0, 2**64 - 1])), end_ns=None
            )
        elif len(records) > 1:
            del records[at]
    assert survives(records, detail)


IDS = st.integers(1, 9).map("{:016x}".format)
TIMES = st.integers(0, 6).map(lambda step: EPOCH_NS + step * 10**7)
NAMES = st.sampled_from(["a", "b", "llm", "transfer_to_a", "final_answer", ""])
SCOPES = st.sampled_from(["", *(scope for dialect in DIALECTS for scope in dialect.scopes)]).map(
    lambda name: Origin(scope_name=name)
)
ATTRIBUTES = st.dictionaries(
    st.sampled_from(KEYS).flatmap(lambda key: WORDS.map(f"{key}0.{{}}".format) if key.endswith(".") else st.just(key)),
    VALUES,
    max_size=6,
)
EVENT_NAMES = st.sampled_from(
    ["exception", "gen_ai.choice", "gen_ai.user.message", "gen_ai.client.inference.operation.details"]
)
EVENTS = st.lists(st.builds(Event, EVENT_NAMES, TIMES, ATTRIBUTES), max_size=2)
SPANS = st.builds(
    Span, st.just(TRACE_ID), IDS, st.none() | IDS, NAMES, TIMES, st.none() | TIMES, ATTRIBUTES, EVENTS, origin=SCOPES
)
LOGS = st.builds(LogRecord, st.just(TRACE_ID), st.none() | IDS, TIMES, EVENT_NAMES, VALUES, ATTRIBUTES)


@given(st.lists(SPANS | LOGS, min_size=1, max_size=4), DETAILS)
def test_any_value_under_any_dialects_key_gives_a_valid_item(records, detail):
    assert survives(records, detail)


def tangle(random):
    """Well-formed spans that agree on nothing: shared ids and times, cycles, self-parents, repeats."""
    pick, count = random.choice, random.randint(2, 12)
    names = ["a", "b", "llm", "transfer_to_a", "final_answer", ""]
    texts, call_ids = ["yes", "a task of some length", "Error: no"], [None, "c1", "c2"]

    def message(*roles):
        calls = [
            {"id": pick(call_ids), "name": pick(names), "args": {"x": pick(texts)}} for _ in range(pick([0, 1, 2]))
        ]
        return {"role": pick(roles), "content": pick(texts), "id": pick(call_ids), "tool_calls": calls}

    for _ in range(count):
        optional = {
            "gen_ai.operation.name": pick(["chat", "execute_tool", "invoke_agent", "retrieval", "embeddings"]),
            "gen_ai.input.messages": [message("system", "user", "assistant", "tool") for _ in range(pick(range(5)))],
            "gen_ai.output.messages": [message("assistant")],
            "gen_ai.usage.output_tokens": pick([1, 2]),
            "gen_ai.response.id": pick(call_ids),
            "gen_ai.tool.call.id": pick(call_ids),
            "input.value": pick(texts),
            "output.value": pick(texts),
        }
        share = pick([0, 0.4, 0.8])
        attributes = {key: value for key, value in optional.items() if random.random() < share}
        span_id, parent_id = (f"{random.randint(1, count + 1):016x}" for _ in range(2))
        start, end = (EPOCH_NS + pick(range(5)) * 10**7 for _ in range(2))
        more = {"status": pick([0, 0, 2]), "origin": Origin(scope_name=pick(["", "other", "strands.tracer"]))}
        yield Span(
            TRACE_ID,
            span_id,
            pick([None, *[parent_id] * 6]),
            pick(names),
            start,
            pick([None, end, end]),
            attributes,
            **more,
        )


@pytest.mark.slow
@given(st.randoms(use_true_random=True), DETAILS)
def test_any_graph_gives_one_valid_item_in_any_order(random, detail):
    for _ in range(5):
        spans = list(tangle(random))
        assert survives(spans, detail) == survives(random.sample(spans, len(spans)), detail)
