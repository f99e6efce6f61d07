"""Finds a model in genai-prices, and copies out its rates. It never opens a connection.

| As recorded                                    | Priced as                                              |
|------------------------------------------------|--------------------------------------------------------|
| `gpt-4.1-mini-2025-04-14`                      | the model, at its maker's price                        |
| `openai/gpt-4.1-mini`, `models/gemini-2.5-pro` | the name after the prefix                              |
| `openrouter/anthropic/claude-sonnet-4.6`       | that host's price, or its maker's if the host has none |
| `us.anthropic.claude-opus-4-6-v1:0`            | Bedrock's price, also inside an ARN                    |
| with a framework as the provider: `langchain`  | the maker's price; Google's for a model of Vertex      |
| `claude-opus-4-80`, `claude-opus-4-8-mini`     | unknown, since a near miss is another model            |
| anything on Ollama, vLLM and the like          | unknown                                                |

A prompt above a long-context threshold takes the higher rates for the whole request.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from datetime import UTC, date, datetime, time
from decimal import Decimal

from genai_prices import Usage, calc_price
from genai_prices.data import providers
from genai_prices.types import ModelInfo, ModelPrice, Provider, StartDateConstraint, TieredPrices, TimeOfDateConstraint

from otel_runtree.prices.rates import DAY_NS, MEDIA, Rates, Schedule

_RATE_NAMES = {
    "input_mtok": "input",
    "output_mtok": "output",
    "cache_read_mtok": "cache_read",
    "cache_write_mtok": "cache_write",
    "cache_write_1h_mtok": "cache_write_1h",
    "output_reasoning_mtok": "reasoning",
    **{f"{side}_{medium}_mtok": f"{side}_{medium}" for side in ("input", "output") for medium in MEDIA},
    **{f"cache_{medium}_read_mtok": f"cache_read_{medium}" for medium in MEDIA},
    "storage_searches_kcount": "file_search",
    "web_searches_kcount": "web_search",
    "requests_kcount": "request",
}
_FOR_MEDIA = re.compile(r"audio|image|live|realtime|sonic|transcribe")
# genai-prices does not list Anthropic's surcharge for US-only inference, which applies to every kind of token.
_GEO_FACTORS = {"us": 1.1}
_STANDARD_TIERS = ("", "standard", "default", "auto", "on_demand")
# An open model on the user's own machine does not cost what its maker's API does.
_SELF_HOSTED = re.compile(r"ollama|vllm|lm.?studio|llama.?(cpp|file)|sglang")
_BEDROCK_ID = re.compile(r"([a-z-]+\.)?(anthropic|amazon|meta|mistral|cohere|openai|deepseek|qwen|ai21|writer)\.[a-z]")
# LiteLLM writes `openai/gpt-4.1`; Pydantic AI and LangChain write `openai:gpt-4.1`. A fine-tune's `ft:` is no prefix.
_PREFIX = re.compile(r"([^/]*)/|(?!ft:)([a-z_-]+):(?=[a-z])")
_OWN_PREFIXES = ("accounts/fireworks/", "@cf/")
# If one of these follows the part of a name that the table matched, the name is another model's: more of a word or
# a number, a minor version, or a size.
_ANOTHER_MODEL = re.compile(
    r"(?<=[a-z\d])(?!(?<=20\d\d)\d{4})[a-z\d]|(?<=\d)[.-]\d\d?(?!\d|b|-\d\d(?!\d{3}))|-(mini|nano|lite|pro|max)\b"
)


def look_up(model: str, provider: str, speed: str) -> Schedule | None:
    for host, name in _candidates(model, provider):
        try:
            # `calc_price` searches the newer table, if the application has fetched one with `UpdatePrices`.
            info = calc_price(Usage(), name, provider_id=host.id).model
        except LookupError:
            continue
        return None if _is_other_model(name, info) else _schedule(info, speed)
    return None


def _candidates(name: str, provider: str) -> Iterator[tuple[Provider, str]]:
    """Each provider that may have served the model, with its name there: the stated one, each prefix, the maker."""
    host = None
    while not _SELF_HOSTED.search(provider):
        host = _provider("aws" if _BEDROCK_ID.match(name) else provider) or host
        if host:
            yield host, name
        prefix = _PREFIX.match(name)
        if not prefix or name.startswith(_OWN_PREFIXES):
            yield from ((maker, name) for maker in providers if maker.model_match and maker.model_match.is_match(name))
        if not prefix:
            if name.startswith("text-embedding-"):  # The table knows these, but not by their name alone.
                yield from ((maker, name) for maker in providers if maker.id == "openai")
            return
        provider, name = prefix[1] or prefix[2] or "", name[prefix.end() :]


def _provider(name: str) -> Provider | None:
    name = name.lower().strip()
    for spelling in (name.split(".")[0], name.replace("_", "-"), name):
        by_id = [host for host in providers if host.id == spelling]
        by_pattern = [host for host in providers if host.provider_match and host.provider_match.is_match(spelling)]
        if found := by_id or by_pattern:
            return found[0]
    return None


def _is_other_model(name: str, info: ModelInfo) -> bool:
    """True if the table matched only the start of the name, as it takes `claude-opus-4-80` for `claude-opus-4-8`."""
    open_ends = (end for end in range(len(name)) if info.is_match(name[:end] + "~"))
    return not info.id.lower().startswith(name) and bool(_ANOTHER_MODEL.match(name, next(open_ends, len(name))))


def _first_day(info: ModelInfo, speed: str) -> int:
    """When the table first lists a tier. An earlier call on it gets that price, and not the standard one."""
    if speed in _STANDARD_TIERS:
        return 0
    rules = [variant.constraint for variant in info.price_variants or () if speed in variant.when.values()]
    starts = [_midnight_ns(rule.start_date) if isinstance(rule, StartDateConstraint) else 0 for rule in rules]
    return min(starts, default=0)


def _midnight_ns(day: date) -> int:
    return int(datetime.combine(day, time(), UTC).timestamp()) * 10**9


def _schedule(info: ModelInfo, speed: str) -> Schedule | None:
    constraints = [price.constraint for price in info.prices] if isinstance(info.prices, list) else []
    constraints += [variant.constraint for variant in info.price_variants or ()]
    dates, times = set(), set()
    for constraint in constraints:
        if isinstance(constraint, StartDateConstraint):
            dates.add(_midnight_ns(constraint.start_date))
        elif isinstance(constraint, TimeOfDateConstraint):
            times |= {_since_midnight(constraint.start_time), _since_midnight(constraint.end_time)}
    context = dict.fromkeys(("speed", "service_tier", "processing"), speed) if speed else None
    tiers = {name for variant in info.price_variants or () for name in variant.when.values()}
    grid = [
        [info.get_prices(datetime.fromtimestamp((day + hour) // 10**9, UTC), context) for hour in [0, *sorted(times)]]
        for day in (max(day, _first_day(info, speed)) for day in [0, *sorted(dates)])
    ]
    stated = [(key, rate) for row in grid for price in row for key, rate in vars(price).items() if rate is not None]
    if stated and not any(key in ("input_mtok", "output_mtok") for key, _ in stated):
        return None  # The model is billed by the hour or the page, so tokens do not give its cost.
    sizes = sorted({tier.start for _, rate in stated if isinstance(rate, TieredPrices) for tier in rate.tiers})
    rates = [[[_rates(price, above) for above in [-1, *sizes]] for price in row] for row in grid]
    return Schedule(
        rates,
        sorted(dates),
        sorted(times),
        sizes,
        lacks_tier=speed not in {*tiers, *_STANDARD_TIERS},
        has_other_charges=any(key not in _RATE_NAMES for key, _ in stated),
        is_for_media=bool(_FOR_MEDIA.search(info.id)),
        geo_factors=_GEO_FACTORS,
    )


def _since_midnight(moment: time) -> int:
    return int(datetime.combine(datetime(1970, 1, 1), moment, moment.tzinfo or UTC).timestamp()) * 10**9 % DAY_NS


def _rates(price: ModelPrice, above: int) -> Rates:
    stated = {ours: vars(price).get(theirs) for theirs, ours in _RATE_NAMES.items()}
    return Rates.of({name: float(_in_tier(rate, above)) for name, rate in stated.items() if rate is not None})


def _in_tier(rate: Decimal | TieredPrices, above: int) -> Decimal:
    if isinstance(rate, TieredPrices):
        return next((tier.price for tier in reversed(rate.tiers) if tier.start <= above), rate.base)
    return rate
