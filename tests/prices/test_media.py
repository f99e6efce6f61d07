"""Audio, image and video tokens and hosted searches, from a span to its cost, compared with genai-prices."""

import json
from datetime import UTC, datetime

import genai_prices
import pytest
from genai_prices.data_snapshot import get_snapshot

from otel_runtree.model.item_parts import Usage
from otel_runtree.prices import Prices
from otel_runtree.prices.rates import MEDIA, Extras
from tests.builders import assistant, build, codes, llm, span, user

AT = datetime(2026, 7, 1, 12, tzinfo=UTC)


def test_every_model_with_a_rate_for_media_costs_what_calc_price_says():
    ours, theirs = {}, {"input_tokens": 20_000, "cache_read_tokens": 7000, "output_tokens": 3000}
    for step, medium in enumerate(MEDIA, 1):
        sent, cached, made = 2000 * step, 700 * step, 300 * step
        ours |= {f"input_{medium}": sent, f"cache_read_{medium}": cached, f"output_{medium}": made}
        theirs |= {f"input_{medium}_tokens": sent, f"cache_{medium}_read_tokens": cached}
        theirs |= {f"output_{medium}_tokens": made}
    compared = 0
    for provider in get_snapshot().providers:
        for model in provider.models:
            rates = [name for name, rate in vars(model.get_prices(AT)).items() if rate and name.endswith("_mtok")]
            if any(medium in name for name in rates for medium in MEDIA) and provider.find_model(model.id) is model:
                listed = genai_prices.calc_price(
                    genai_prices.Usage(**theirs), model.id, provider_id=provider.id, genai_request_timestamp=AT
                )
                at_ns, usage = int(AT.timestamp()) * 10**9, Usage(20_000, 3000, 7000)
                cost = Prices().cost(model.id, usage, provider=provider.id, at_ns=at_ns, extras=Extras(ours))
                assert cost == pytest.approx(float(listed.total_price)), model.id
                compared += 1
    assert compared > 25


def called(model, usage, counts=None, asked="Hello?", **settings):
    attributes = {"gen_ai.request.model": model} | {f"gen_ai.usage.{key}": n for key, n in (counts or {}).items()}
    return build(llm(None, 1, 2, [user(asked)], assistant("Yes"), usage, attributes), **settings)


def answered(model, response):
    attributes = {"openinference.span.kind": "LLM", "llm.model_name": model, "input.value": "Hello?"}
    return build(span("call", None, 1, 2, attributes=attributes | {"output.value": json.dumps(response)}))


@pytest.mark.parametrize(
    "counts",
    [
        {"audio.input_tokens": 10_000, "audio.cache_read.input_tokens": 9000},
        {"details.input_audio_tokens": 10_000, "details.cache_audio_read_tokens": 9000},
        {"input_audio_tokens": 10_000},  # All the input is audio, so all the cache is too.
    ],
)
def test_cached_audio_has_the_rate_of_the_cache(counts):
    item = called("gpt-realtime", (10_000, 0), counts | {"cache_read.input_tokens": 9000})
    assert (item.usage.cost_usd, codes(item)) == (pytest.approx(0.0356), set())


@pytest.mark.parametrize("key", ["image.output_tokens", "details.image_candidates_tokens", "image_tokens_out"])
def test_an_image_has_the_rate_of_images(key):
    item = called("gemini-2.5-flash-image", (0, 1290), {key: 1290})
    assert (item.usage.cost_usd, codes(item)) == (pytest.approx(0.0387), set())


def listed(**counts):
    return [{"modality": modality, "tokenCount": tokens} for modality, tokens in counts.items()]


GEMINI = {
    "promptTokenCount": 9000,
    "promptTokensDetails": listed(TEXT=1000, AUDIO=7000, DOCUMENT=1000),
    "cachedContentTokenCount": 5000,
    "cacheTokensDetails": listed(TEXT=500, AUDIO=4500),
    "toolUsePromptTokenCount": 300,
    "toolUsePromptTokensDetails": listed(AUDIO=300),
    "candidatesTokenCount": 1400,
    "candidatesTokensDetails": listed(TEXT=110, IMAGE=1290),
    "thoughtsTokenCount": 60,
}
REALTIME = {
    "total_tokens": 10_500,
    "input_tokens": 10_000,
    "output_tokens": 500,
    "input_token_details": {
        "text_tokens": 2000,
        "audio_tokens": 7000,
        "image_tokens": 1000,
        "cached_tokens": 6000,
        "cached_tokens_details": {"text_tokens": 1900, "audio_tokens": 4000, "image_tokens": 100},
    },
    "output_token_details": {"text_tokens": 100, "audio_tokens": 400},
}
IMAGES = {
    "input_tokens": 400,
    "input_tokens_details": {"text_tokens": 77, "image_tokens": 323},
    "output_tokens": 4400,
    "output_tokens_details": {"text_tokens": 240, "image_tokens": 4160},
}


@pytest.mark.parametrize(
    ("provider", "flavor", "model", "body"),
    [
        ("google", "default", "gemini-2.5-flash-lite", {"usageMetadata": GEMINI}),
        ("google", "default", "gemini-2.5-flash-image", {"usageMetadata": GEMINI}),
        ("openai", "realtime", "gpt-realtime", {"usage": REALTIME}),
        ("openai", "images", "gpt-image-1.5", {"usage": IMAGES}),
    ],
)
def test_a_providers_response_costs_what_genai_prices_makes_of_it(provider, flavor, model, body):
    body = body | {"model": model, "modelVersion": model}
    theirs = genai_prices.extract_usage(body | {"response": body}, provider_id=provider, api_flavor=flavor).usage
    price = genai_prices.calc_price(theirs, model, provider_id=provider).total_price
    assert answered(model, body).usage.cost_usd == pytest.approx(float(price))


@pytest.mark.parametrize(
    ("model", "counts", "asked", "words"),
    [
        ("gemini-2.5-flash-image", {}, "Draw a kettle.", "image output"),
        ("gpt-4o-transcribe", {}, "", "audio input"),
        ("gemini-2.5-flash-lite", {}, "Who speaks?\n[audio/wav, 12 kB]", "audio input"),
        ("gemini-2.5-flash-lite", {"audio.input_tokens": 500, "cache_read.input_tokens": 400}, "Who?", "same share"),
        ("perplexity/sonar-deep-research", {}, "Why?", "charges besides"),
        ("gemini-2.5-flash-lite", {}, "Who speaks?", None),
        ("gemini-2.5-flash-lite", {}, "Who is this?\n[image/png, 12 kB]", None),
        ("gemini-2.5-flash-image", {"text.output_tokens": 100}, "Say yes.", None),
    ],
)
def test_a_cost_that_lacks_a_count_says_so(model, counts, asked, words):
    warnings = [one.message for one in called(model, (1000, 100), counts, asked).warnings if "cost" in one.code]
    assert [words in message for message in warnings] == ([True] if words else [])


def test_a_price_file_has_the_same_rates(tmp_path):
    rates = {"input": 1, "output": 2, "cache_read": 0.1, "input_audio": 10, "cache_read_audio": 3, "output_image": 0}
    (file := tmp_path / "prices.json").write_text(json.dumps({"own": rates}))
    counts = {"audio.input_tokens": 600, "cache_read.input_tokens": 500, "audio.cache_read.input_tokens": 400}
    item = called("own", (1000, 100), counts | {"image.output_tokens": 90}, prices=file)
    assert item.usage.cost_usd == pytest.approx((300 + 100 * 0.1 + 200 * 10 + 400 * 3 + 10 * 2) / 1e6)


def test_the_searches_that_the_provider_ran_are_charged():
    output = [
        {"type": "web_search_call", "id": "a", "status": "completed", "action": {"type": "search", "query": "tides"}},
        {"type": "web_search_call", "id": "b", "status": "completed", "action": {"type": "open_page", "url": "x"}},
        {"type": "file_search_call", "id": "c", "status": "completed", "queries": ["tides"]},
        {"type": "function_call", "call_id": "d", "name": "web_search", "arguments": "{}"},
    ]
    item = answered("gpt-4.1", {"output": output, "usage": {"input_tokens": 1000, "output_tokens": 10}})
    theirs = genai_prices.Usage(input_tokens=1000, output_tokens=10, web_searches=1, storage_searches=1)
    assert item.usage.cost_usd == pytest.approx(float(genai_prices.calc_price(theirs, "gpt-4.1").total_price))
