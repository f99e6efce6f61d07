import ast
import json
import subprocess
import sys
from datetime import UTC, datetime
from importlib import import_module
from pathlib import Path

import genai_prices
import pytest
from genai_prices.data_snapshot import get_snapshot

import otel_runtree
from otel_runtree.model.item_parts import Usage
from otel_runtree.model.settings import SettingError
from otel_runtree.prices import Prices, table
from tests.drivers.live.agents import script

SUMMER = datetime(2026, 7, 1, 12, tzinfo=UTC)
CALL = Usage(input_tokens=10_000, output_tokens=1_000)


def cost(model, usage=CALL, at=SUMMER, file=None, **more):
    return Prices(file).cost(model, usage, at_ns=int(at.timestamp()) * 10**9, **more)


def listed(model, provider, usage=CALL, at=SUMMER, **more):
    counts = {
        "input_tokens": usage.input_tokens,
        "output_tokens": usage.output_tokens,
        "cache_read_tokens": usage.cache_read_tokens,
        "cache_write_tokens": usage.cache_write_tokens,
        "cache_write_1h_tokens": usage.cache_write_1h_tokens,
        "output_reasoning_tokens": usage.reasoning_tokens,
    }
    theirs = genai_prices.Usage(**{key: count for key, count in counts.items() if count}, **more)
    price = genai_prices.calc_price(theirs, model, provider_id=provider, genai_request_timestamp=at)
    return pytest.approx(float(price.total_price))


@pytest.mark.parametrize(
    ("model", "rate_in", "rate_out"),
    [
        ("claude-opus-4-8", 5, 25),
        ("claude-opus-4-7", 5, 25),
        ("claude-opus-4-6", 5, 25),
        ("claude-sonnet-4-6", 3, 15),
        ("claude-haiku-4-5", 1, 5),
        ("claude-fable-5", 10, 50),
    ],
)
def test_claude_models_cost_their_list_price(model, rate_in, rate_out):
    def per_million(**counts):
        return cost(model, Usage(**counts)) * 1000

    assert per_million(input_tokens=1000) == pytest.approx(rate_in)
    assert per_million(output_tokens=1000) == pytest.approx(rate_out)
    assert per_million(input_tokens=1000, cache_read_tokens=1000) == pytest.approx(rate_in * 0.1)
    assert per_million(input_tokens=1000, cache_write_tokens=1000) == pytest.approx(rate_in * 1.25)
    hour = per_million(input_tokens=1000, cache_write_tokens=1000, cache_write_1h_tokens=1000)
    assert hour == pytest.approx(rate_in * 2)


def test_every_model_of_the_table_costs_what_calc_price_says():
    small = Usage(
        9000, 700, cache_read_tokens=4000, cache_write_tokens=900, cache_write_1h_tokens=50, reasoning_tokens=9
    )
    cases = [(small, datetime(2025, 3, 1, 20, tzinfo=UTC)), (Usage(400_000, 700, cache_read_tokens=10), SUMMER)]
    compared = 0
    for provider in get_snapshot().providers:
        for model in provider.models[:130]:
            if provider.find_model(model.id) is model and model.get_prices(SUMMER).input_mtok is not None:
                for usage, at in cases:
                    ours = cost(model.id, usage, at, provider=provider.id, web_searches=2)
                    assert ours == listed(model.id, provider.id, usage, at, web_searches=2), (provider.id, model.id)
                    compared += 1
    assert compared > 2000


@pytest.mark.parametrize("prompt", [200_000, 200_001, 250_000])
def test_a_long_prompt_puts_the_whole_request_in_the_higher_tier(prompt):
    usage = Usage(prompt, 1000, cache_read_tokens=150_000)
    rate_in, rate_out = (6, 22.5) if prompt > 200_000 else (3, 15)
    expected = ((prompt - 150_000) * rate_in + 15_000 * rate_in + 1000 * rate_out) / 1e6
    assert cost("claude-sonnet-4-5", usage) == pytest.approx(expected)


def test_a_call_is_priced_as_of_its_own_date():
    before, after = datetime(2026, 3, 12, 23, 59, tzinfo=UTC), datetime(2026, 3, 13, tzinfo=UTC)
    assert [cost("claude-opus-4-6", Usage(1_000_000), at) for at in (before, after)] == [10, 5]


@pytest.mark.parametrize("hour", range(0, 24, 3))
def test_off_peak_hours_are_honoured(hour):
    at = datetime(2025, 6, 1, hour, 15, tzinfo=UTC)
    assert cost("deepseek-chat", at=at) == listed("deepseek-chat", "deepseek", at=at)


def test_fast_mode_and_web_searches_cost_more():
    usual = cost("claude-opus-4-8", speed="standard")
    assert cost("claude-opus-4-8", speed="fast") == pytest.approx(2 * usual)
    assert cost("claude-opus-4-8", web_searches=3) == pytest.approx(usual + 0.03)


def test_an_input_count_below_the_cache_counts_is_taken_to_exclude_them():
    assert cost("claude-haiku-4-5", Usage(10, 0, cache_read_tokens=1000)) == pytest.approx(110e-6)


BEDROCK_ID = "us.anthropic.claude-opus-4-6-v1:0"


@pytest.mark.parametrize(
    ("model", "provider", "known_as", "host"),
    [
        ("openai/gpt-4.1-mini", None, "gpt-4.1-mini", "openai"),
        ("openai/gpt-4.1-mini", "gcp.vertex.agent", "gpt-4.1-mini", "openai"),
        ("openai:gpt-4.1-mini", None, "gpt-4.1-mini", "openai"),
        ("litellm/openai/gpt-4.1-mini", None, "gpt-4.1-mini", "openai"),
        ("GPT-4.1-mini-2025-04-14", "openai.chat", "gpt-4.1-mini", "openai"),
        ("gpt-4.1-mini", "langchain", "gpt-4.1-mini", "openai"),
        ("gpt-4.1-mini", "azure.ai.openai", "gpt-4.1-mini", "azure"),
        ("ft:gpt-4o-mini-2024-07-18:acme::9x", "openai", "ft:gpt-4o-mini-2024-07-18", "openai"),
        ("text-embedding-3-small", None, "text-embedding-3-small", "openai"),
        ("anthropic/claude-opus-4-8", None, "claude-opus-4-8", "anthropic"),
        ("claude-fable-5[1m]", None, "claude-fable-5", "anthropic"),
        ("claude-sonnet-4-20250514", "openai", "claude-sonnet-4", "anthropic"),
        ("claude-3-5-sonnet-v2@20241022", "vertex_ai", "claude-3-5-sonnet", "google"),
        ("models/gemini-2.5-pro-preview-05-06", None, "gemini-2.5-pro", "google"),
        ("gemini/gemini-2.5-flash", None, "gemini-2.5-flash", "google"),
        (BEDROCK_ID, None, BEDROCK_ID, "aws"),
        (BEDROCK_ID, "anthropic", BEDROCK_ID, "aws"),
        (f"bedrock/converse/{BEDROCK_ID}", None, BEDROCK_ID, "aws"),
        (f"arn:aws:bedrock:us-east-1:1:inference-profile/{BEDROCK_ID}", None, BEDROCK_ID, "aws"),
        ("openai/gpt-oss-120b", "groq.chat", "openai/gpt-oss-120b", "groq"),
        ("groq/openai/gpt-oss-120b", "openai", "openai/gpt-oss-120b", "groq"),
        ("openrouter/anthropic/claude-sonnet-4.6", None, "anthropic/claude-sonnet-4.6", "openrouter"),
    ],
)
def test_names_resolve_as_emitters_write_them(model, provider, known_as, host):
    assert cost(model, provider=provider) == listed(known_as, host)


@pytest.mark.parametrize(
    "model",
    [
        *("claude-opus-4-80", "claude-opus-4-8x", "claude-opus-4-8.5", "claude-haiku-4-5-1", "claude-opus-4-8-mini"),
        *("claude-opus-4-10-20270101", "us.anthropic.claude-opus-4-60-v1:0", "gpt-4.1-minis", "gemini-2.5-prototype"),
        *(
            "<synthetic>",
            "codex-auto-review",
            "ollama/deepseek-chat",
            "whisper-1",
            "my-model",
            "/",
            "x" * 999,
            "",
            None,
        ),
    ],
)
def test_an_unknown_model_has_no_cost(model):
    assert cost(model) is None


def test_a_call_without_token_counts_has_no_cost():
    assert cost("gpt-4.1", Usage()) is None


def price_file(tmp_path, text, name="prices.json"):
    (tmp_path / name).write_text(text, "utf-8")
    return tmp_path / name


def test_the_users_file_beats_a_reported_cost_which_beats_the_table(tmp_path):
    file = price_file(tmp_path, "\ufeff" + json.dumps({"GPT-4.1": {"input": 100, "output": 1000}}))
    assert cost("openai/gpt-4.1-2025-04-14", file=file, reported=7.0) == 2.0
    assert cost("gpt-4.1-mini", file=file, reported=7.0) == 7.0
    assert cost("gpt-4.1-mini", file=file) == listed("gpt-4.1-mini", "openai")


def test_a_toml_file_may_name_a_provider_or_a_pattern(tmp_path):
    text = '["llama*"]\ninput = 100\noutput = 0\n["ollama/llama3.2"]\ninput = 0\noutput = 0\n'
    file = price_file(tmp_path, text, "prices.toml")
    assert [cost("llama3.2", file=file, provider=provider) for provider in ("ollama", "groq")] == [0, 1]


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("p.json", "{", "truncated"),
        ("p.json", "[1]", "Expected `object`"),
        ("p.json", '{"m": {"input": 1}}', "'m' lacks the rate 'output'"),
        ("p.json", '{"m": {"input": -1, "output": 1}}', ">= 0"),
        ("p.json", '{"m": {"input": 1, "output": 1, "cached": 1}}', "has the rate 'cached'"),
        ("p.toml", "[gpt-4.1]\ninput = 1\noutput = 1", "needs quotes"),
        ("p.toml", "[m]\ninput = nan\noutput = 1", "'m' must map"),
    ],
)
def test_a_bad_price_file_is_refused_with_its_cause(tmp_path, name, text, cause):
    with pytest.raises(SettingError, match=cause):
        Prices(price_file(tmp_path, text, name))


def test_a_missing_price_file_is_refused(tmp_path):
    with pytest.raises(SettingError, match="No such file"):
        Prices(tmp_path / "absent.json")


def test_the_table_is_not_imported_until_a_call_needs_it():
    program = (
        "import sys; from otel_runtree.prices import Prices, Usage\n"
        "Prices().cost('gpt-4.1', Usage(5), reported=1.0); Prices().cost('gpt-4.1', Usage())\n"
        "sys.exit('otel_runtree.prices.table' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


def test_a_recorded_run_is_priced_call_by_call():
    (item,) = otel_runtree.convert(Path(__file__).parents[1] / "corpus/captures/pydantic-ai/traces.jsonl")
    assert item.usage.cost_usd == 0.0019208


@pytest.mark.parametrize("speed", ["", "fast", "batch"])
def test_every_model_that_is_billed_by_tokens_has_rates(speed):
    models = [model for provider in get_snapshot().providers for model in provider.models]
    by_tokens = [model for model in models if getattr(model.get_prices(SUMMER), "input_mtok", None)]
    assert by_tokens
    assert [model.id for model in by_tokens if table._schedule(model, speed) is None] == []


def test_a_table_that_the_application_has_fetched_is_used(tmp_path):
    code = """
        from decimal import Decimal
        from genai_prices import data_snapshot, types
        from otel_runtree.prices import Prices, Usage
        price = types.ModelPrice(input_mtok=Decimal(7))
        model = types.ModelInfo("gpt-4.1", types.ClauseEquals("gpt-4.1"), prices=price)
        provider = types.Provider("openai", "", "", models=[model])
        data_snapshot.set_custom_snapshot(data_snapshot.DataSnapshot([provider], True))
        print(Prices().cost("gpt-4.1", Usage(1_000_000, 0)))
    """
    assert script(tmp_path, code).stdout == "7.0\n"


def test_only_names_that_genai_prices_exports_are_imported():
    for node in ast.walk(ast.parse(Path(table.__file__).read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("genai_prices"):
            assert {name.name for name in node.names} <= set(import_module(node.module).__all__)
