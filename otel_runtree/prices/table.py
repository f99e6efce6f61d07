"""Find a model in genai-prices, and copy out its rates.

Its records may come from `bundled.py`, whose classes are copies, so they are told apart by their fields.
"""

from __future__ import annotations

import logging
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import UTC, date, datetime, time
from typing import TYPE_CHECKING, Any

from otel_runtree.prices import bundled
from otel_runtree.prices.rates import DAY_NS, Rates, Schedule

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, ModelPrice, Provider

_RATE_NAMES = {
    "input_mtok": "input",
    "output_mtok": "output",
    "cache_read_mtok": "cache_read",
    "cache_write_mtok": "cache_write",
    "cache_write_1h_mtok": "cache_write_1h",
    "output_reasoning_mtok": "reasoning",
    "input_audio_mtok": "input_audio",
    "output_audio_mtok": "output_audio",
    "web_searches_kcount": "web_search",
    "requests_kcount": "request",
}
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
    # An application that has imported the package may have fetched a newer table with `UpdatePrices`.
    if bundled.PACKAGE not in sys.modules:
        try:
            return _look_up(bundled.providers(), _find_in_bundled, model, provider, speed)
        except Exception:
            logging.getLogger("otel_runtree").debug("genai-prices has to be imported as a whole.", exc_info=True)
    from genai_prices.data import providers

    return _look_up(providers, _find_in_package, model, provider, speed)


def _find_in_bundled(host: Provider, name: str) -> ModelInfo | None:
    return host.find_model(name, all_providers=bundled.providers())


def _find_in_package(host: Provider, name: str) -> ModelInfo | None:
    from genai_prices import Usage, calc_price

    with suppress(LookupError):
        return calc_price(Usage(), name, provider_id=host.id).model
    return None


def _look_up(
    providers: list[Provider], find: Callable[[Provider, str], ModelInfo | None], model: str, provider: str, speed: str
) -> Schedule | None:
    for host, name in _candidates(providers, model, provider):
        if info := find(host, name):
            return None if _is_other_model(name, info) else _schedule(info, speed)
    return None


def _candidates(providers: list[Provider], name: str, provider: str) -> Iterator[tuple[Provider, str]]:
    """Each provider that may have served the model, with its name there: the stated one, each prefix, the maker."""
    host = None
    while not _SELF_HOSTED.search(provider):
        host = _provider(providers, "aws" if _BEDROCK_ID.match(name) else provider) or host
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


def _provider(providers: list[Provider], name: str) -> Provider | None:
    name = name.lower().strip()
    for spelling in (name.split(".")[0], name.replace("_", "-"), name):
        by_id = [one for one in providers if one.id == spelling]
        if found := by_id or [one for one in providers if one.provider_match and one.provider_match.is_match(spelling)]:
            return found[0]
    return None


def _is_other_model(name: str, info: ModelInfo) -> bool:
    """True if the table matched only the start of the name, as it takes `claude-opus-4-80` for `claude-opus-4-8`."""
    open_ends = (end for end in range(len(name)) if info.is_match(name[:end] + "~"))
    return not info.id.lower().startswith(name) and bool(_ANOTHER_MODEL.match(name, next(open_ends, len(name))))


def _first_day(info: ModelInfo, speed: str) -> int:
    """When the table first lists a tier. An earlier call on it gets that price, and not the standard one."""
    variants = (one for one in info.price_variants or () if speed in one.when.values() and speed not in _STANDARD_TIERS)
    starts = [getattr(one.constraint, "start_date", None) for one in variants]
    return min((_midnight_ns(start) if start else 0 for start in starts), default=0)


def _midnight_ns(day: date) -> int:
    return int(datetime.combine(day, time(), UTC).timestamp()) * 10**9


def _schedule(info: ModelInfo, speed: str) -> Schedule | None:
    conditions = [*(info.prices if isinstance(info.prices, list) else ()), *(info.price_variants or ())]
    dates, times = set(), set()
    for condition in conditions:
        constraint: Any = getattr(condition, "constraint", None)
        if hasattr(constraint, "start_date"):
            dates.add(_midnight_ns(constraint.start_date))
        elif hasattr(constraint, "start_time"):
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
    sizes = sorted({tier.start for _, rate in stated for tier in getattr(rate, "tiers", ())})
    rates = [[[_rates(price, above) for above in [-1, *sizes]] for price in row] for row in grid]
    return Schedule(rates, sorted(dates), sorted(times), sizes, lacks_tier=speed not in {*tiers, *_STANDARD_TIERS})


def _since_midnight(moment: time) -> int:
    return int(datetime.combine(datetime(1970, 1, 1), moment, moment.tzinfo or UTC).timestamp()) * 10**9 % DAY_NS


def _rates(price: ModelPrice, above: int) -> Rates:
    stated = {ours: vars(price).get(theirs) for theirs, ours in _RATE_NAMES.items()}
    return Rates.of({name: float(_in_tier(rate, above)) for name, rate in stated.items() if rate is not None})


def _in_tier(rate: Any, above: int) -> Any:
    """`rate` is a number or a `TieredPrices`."""
    if hasattr(rate, "tiers"):
        return next((tier.price for tier in reversed(rate.tiers) if tier.start <= above), rate.base)
    return rate
