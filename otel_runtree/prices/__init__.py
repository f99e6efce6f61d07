"""Tokens to dollars: by the user's price file, else as the call reported it, else by the genai-prices table."""

from __future__ import annotations

import re
import time
from collections.abc import Callable
from fnmatch import fnmatchcase
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any, TypeAlias

import msgspec
from msgspec import Meta

from otel_runtree.model.item_parts import Usage
from otel_runtree.model.settings import SettingError
from otel_runtree.prices.rates import NO_EXTRAS, Extras, Rates, Schedule, no_rate

LookUp: TypeAlias = Callable[[str, str, str], Schedule | None]
"""A function from a lower-case model, provider and speed to the model's rates."""

# Model names come from spans, so the number cached and their length are both bounded, well above real use.
_MAX_CACHED_NAMES = 4096
_LONGEST_NAME = 300
_Dollars = Annotated[float, Meta(ge=0, le=1e9)]
_DATE = re.compile(r"[-@]20\d\d-?\d\d-?\d\d$")


@lru_cache(_MAX_CACHED_NAMES)
def list_price(model: str, provider: str, speed: str) -> Schedule | None:
    # A command whose calls all report their own costs never needs genai-prices, which is slow to import.
    from otel_runtree.prices.table import look_up

    return look_up(model, provider, speed)


def load_price_table() -> None:
    """Import genai-prices now, on this thread, and not when the first call needs a price."""
    # It imports some of its own modules only when a price is first looked up, so any model is looked up here.
    list_price("gpt-4.1", "", "")


class Prices:
    def __init__(self, file: Path | None = None, table: LookUp = list_price) -> None:
        self._file, self._table = _PriceFile(file) if file else None, table
        self._schedule = lru_cache(_MAX_CACHED_NAMES)(self._look_up)
        self._made_ns = time.time_ns()

    def cost(
        self,
        model: str | None,
        usage: Usage,
        *,
        provider: str | None = None,
        at_ns: int = 0,
        speed: str | None = None,
        web_searches: int = 0,
        reported: float | None = None,
        extras: Extras = NO_EXTRAS,
        on_doubt: Callable[[str], object] | None = None,
    ) -> float | None:
        """The dollars for one call, or None when nobody knows. A call with no time is priced as of today.

        `on_doubt` is given a sentence for each reason that the figure may be wrong.
        """
        if not model or len(model) > _LONGEST_NAME or (usage.input_tokens is None and usage.output_tokens is None):
            return reported
        schedule = self._schedule(model, provider, speed, reported is None)
        if schedule is None:
            return reported
        if on_doubt:
            if schedule.lacks_tier:
                on_doubt(no_rate(f"the {speed} tier", model))
            for doubt in schedule.doubts(model, usage, extras):
                on_doubt(doubt)
        return schedule.cost(usage, at_ns or self._made_ns, web_searches, extras)

    def _look_up(self, model: str, provider: str | None, speed: str | None, use_table: bool) -> Schedule | None:
        names = _normalise(model), _normalise(provider)
        schedule = self._file.find(*names) if self._file else None
        return self._table(*names, _normalise(speed)) if schedule is None and use_table else schedule


def _normalise(name: str | None) -> str:
    # Claude Code marks the long context window with `[1m]`.
    return (name or "").strip().lower().removesuffix("[1m]")


class _PriceFile:
    """The user's own price file."""

    def __init__(self, file: Path) -> None:
        try:
            text = file.expanduser().read_text("utf-8-sig")
            decode: Any = msgspec.toml.decode if file.suffix.lower() == ".toml" else msgspec.json.decode
            models = decode(text, type=dict[str, Any])
            self._schedules = {name.lower(): _schedule(name, stated) for name, stated in models.items()}
        except OSError as error:
            raise SettingError(f"cannot read the price file {file}: {error.strerror}") from None
        except (ValueError, RecursionError, msgspec.DecodeError) as error:
            raise SettingError(f"cannot use the price file {file} (UTF-8 JSON, or TOML if so named): {error}") from None

    def find(self, model: str, provider: str) -> Schedule | None:
        """The rates for a model. The most exact name in the file wins; failing that, the first pattern that matches."""
        bare = model.rpartition("/")[2]
        spellings = (f"{provider}/{model}", model, bare, _DATE.sub("", model), _DATE.sub("", bare))
        exact = [name for name in spellings if name in self._schedules]
        matches = exact or [key for key in self._schedules if any(fnmatchcase(name, key) for name in spellings)]
        return self._schedules[matches[0]] if matches else None


def _schedule(model: str, stated: object) -> Schedule:
    try:
        rates = msgspec.convert(stated, dict[str, _Dollars])
    except msgspec.ValidationError as error:
        nested = isinstance(stated, dict) and any(isinstance(value, dict) for value in stated.values())
        hint = "; in TOML, a name with a dot needs quotes" if nested else ""
        raise ValueError(f"{model!r} must map rate names to dollars: {error}{hint}") from None
    if unknown := sorted(rates.keys() - Rates.__struct_fields__):
        raise ValueError(f"{model!r} has the rate {unknown[0]!r}; the rates are {', '.join(Rates.__struct_fields__)}")
    if missing := sorted({"input", "output"} - rates.keys()):
        raise ValueError(f"{model!r} lacks the rate {missing[0]!r}")
    return Schedule([[[Rates.of(rates)]]])
