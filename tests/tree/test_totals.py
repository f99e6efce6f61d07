import json

import pytest

from tests.builders import agent, assistant, build, codes, llm, outline, run_of, span, tokens, totals, user

CACHED = "gen_ai.usage.cache_read.input_tokens"


@pytest.mark.parametrize("on_the_agent", [(113, 11), (300_000, 900)], ids=["roll-up", "lifetime total"])
def test_the_model_calls_are_trusted_over_their_agent(on_the_agent):
    top = agent("helper", None, 0, 100, tokens(*on_the_agent))
    assert totals(build(top, llm(top, 1, 2, usage=(56, 5)), llm(top, 3, 4, usage=(57, 6)))) == (113, 11)


def test_a_parents_figure_counts_when_nothing_beneath_has_one():
    top = span("request", None, 0, 100)
    item = build(top, agent("helper", top, 1, 9, tokens(900, 40) | {"gen_ai.usage.cost": 2.42}))
    assert (totals(item), item.usage.cost_usd, codes(item)) == ((900, 40), 2.42, {"usage_from_parent"})


@pytest.mark.parametrize("evidence", [{"gen_ai.response.id": "r1"}, {}], ids=["response id", "time and content"])
def test_two_instrumentations_of_one_call_count_once(evidence):
    top = agent("helper", None, 0, 100)
    outer = llm(top, 1, 9, [user("Hello")], assistant("Hi"), attributes=evidence, scope="framework")
    inner = llm(top, 2, 8, [user("Hello")], assistant("Hi"), attributes=evidence, scope="client")
    item = build(top, outer, inner)
    assert (outline(item), totals(item)) == (["helper", " llm-1"], (10, 2))
    assert item.conversation[-1].turn_id.startswith(inner.span_id)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"scope": "a"}, {"scope": "a"}),
        ({"scope": "a", "said": assistant("Heads")}, {"scope": "b", "said": assistant("Tails")}),
        (
            {"scope": "a", "attributes": {"gen_ai.response.id": "1"}},
            {"scope": "b", "attributes": {"gen_ai.response.id": "2"}},
        ),
    ],
    ids=["one instrumentation", "other outputs", "other ids"],
)
def test_parallel_calls_with_equal_usage_are_not_twins(first, second):
    top = agent("helper", None, 0, 100)
    assert totals(build(top, llm(top, 1, 9, **first), llm(top, 2, 8, **second))) == (20, 4)


def test_a_server_that_gives_every_response_one_id_does_not_merge_them():
    top, same = agent("helper", None, 0, 100), {"gen_ai.response.id": "fixed"}
    assert totals(build(top, llm(top, 1, 2, attributes=same), llm(top, 3, 4, attributes=same))) == (20, 4)


def test_of_nested_twins_the_one_with_cache_reads_decides_the_cost():
    outer = llm(None, 0, 9, usage=(1000, 10), attributes={"gen_ai.usage.cost": 0.5}, scope="framework")
    item = build(outer, llm(outer, 1, 8, usage=(1000, 10), attributes={CACHED: 900}, scope="client"))
    assert (totals(item), item.usage.cache_read_tokens) == ((1000, 10), 900)
    assert item.usage.cost_usd == pytest.approx((100 * 0.4 + 900 * 0.1 + 10 * 1.6) / 1e6)


def test_cache_counts_within_the_input_are_a_subset_of_it():
    stated = {
        "gen_ai.request.model": "claude-sonnet-4-6",
        CACHED: 128_955,
        "gen_ai.usage.cache_write.input_tokens": 1253,
    }
    usage = build(llm(None, 0, 1, usage=(130_213, 0), attributes=stated)).usage
    assert usage.input_tokens == 130_213
    assert usage.cost_usd == pytest.approx((5 * 3 + 128_955 * 0.3 + 1253 * 3.75) / 1e6)


def test_cache_counts_above_the_input_are_added_to_it():
    assert totals(build(llm(None, 0, 1, usage=(7, 3), attributes={CACHED: 10_000}))) == (10_007, 3)


@pytest.mark.parametrize(
    ("provider", "details", "expected"),
    [
        ("openai.chat", {}, 500),
        ("anthropic.messages", {}, 700),
        ("anthropic.messages", {"ai.usage.inputTokenDetails.noCacheTokens": 300}, 500),
    ],
)
def test_the_ai_sdks_input_includes_the_cache_by_version_and_provider(provider, details, expected):
    stated = {"ai.operationId": "ai.generateText.doGenerate", "ai.model.provider": provider}
    stated |= {"ai.usage.inputTokens": 500, "ai.usage.cachedInputTokens": 200} | details
    assert build(span("call", None, 0, 1, stated)).usage.input_tokens == expected


def test_genkits_count_for_anthropic_leaves_the_cache_out():
    output = '{"usage": {"inputTokens": 700, "outputTokens": 5, "cachedContentTokens": 300}}'
    stated = {"genkit:metadata:subtype": "model", "genkit:name": "anthropic/claude-haiku-4-5", "genkit:output": output}
    assert totals(build(span("call", None, 0, 1, stated))) == (1000, 5)


def test_reasoning_is_part_of_the_output_and_numbers_may_be_text():
    usage = build(llm(None, 0, 1, usage=("12", "1970"), attributes={"gen_ai.usage.reasoning_tokens": "956"})).usage
    assert (usage.output_tokens, usage.reasoning_tokens) == (1970, 956)


def test_langfuses_disjoint_buckets_are_added_up():
    buckets = '{"input": 10, "input_cached_tokens": 90, "output": 5, "output_reasoning_tokens": 20, "total": 125}'
    stated = {"langfuse.observation.type": "generation", "langfuse.observation.usage_details": buckets}
    usage = build(span("call", None, 0, 1, stated)).usage
    assert (usage.input_tokens, usage.cache_read_tokens, usage.output_tokens, usage.reasoning_tokens) == (
        100,
        90,
        25,
        20,
    )


def test_an_unknown_model_has_no_cost_and_a_total_that_lacks_it_says_so():
    top = agent("helper", None, 0, 100)
    item = build(top, llm(top, 1, 2), llm(top, 3, 4, attributes={"gen_ai.request.model": "home-made"}))
    assert (run_of(item, "llm-2").usage.cost_usd, item.usage.unpriced_calls) == (None, 1)
    assert "unpriced_model" in codes(item)
    assert item.usage.cost_usd == run_of(item, "llm-1").usage.cost_usd > 0


def test_unknown_usage_is_absent_and_not_zero():
    assert build(llm(None, 0, 1, [user("Hello")], assistant("Hi"), usage=None)).usage is None


def test_an_embedding_within_a_retriever_folds_and_its_tokens_count():
    search = span("search", None, 0, 9, {"gen_ai.operation.name": "retrieval"})
    embedding = span("embed", search, 1, 2, {"gen_ai.operation.name": "embeddings", "gen_ai.usage.input_tokens": 8})
    item = build(search, embedding)
    assert (outline(item), run_of(item, "search-1").usage.input_tokens) == (["agent", " search-1"], 8)


def test_reasoning_above_the_output_is_added_to_it():
    assert totals(build(llm(None, 0, 1, attributes={"gen_ai.usage.reasoning.output_tokens": 30}))) == (10, 32)


@pytest.mark.parametrize(
    "reported",
    [
        {"gen_ai.usage.input_cost": 1.0, "gen_ai.usage.output_cost": 2.0},
        {"llm.cost.prompt": 1.0, "llm.cost.completion": 2.0},
        {"langfuse.observation.cost_details": '{"input": 1, "output": 2}'},
    ],
)
def test_a_cost_that_is_reported_in_parts_is_their_sum(reported):
    assert build(llm(None, 0, 1, attributes=reported)).usage.cost_usd == 3


def test_us_only_inference_adds_to_the_list_price_and_not_to_the_users_own(tmp_path):
    usage = {"input_tokens": 1000, "output_tokens": 100, "inference_geo": "us"}
    stated = {"gen_ai.request.model": "claude-opus-4-8", "output.value": json.dumps({"content": "Hi", "usage": usage})}
    call = llm(None, 1, 2, usage=(1000, 100), attributes=stated)
    (prices := tmp_path / "prices.json").write_text(json.dumps({"claude-*": {"input": 1, "output": 10}}))
    assert [build(call, prices=file).usage.cost_usd for file in (None, prices)] == [0.00825, 0.002]
