"""Prices for `task move`, a short process that an agent may start at every step.

Importing genai-prices takes about three times as long as all the rest of a move. So the rates of each model are cached
in the ledger, and a move or a hook imports the package only for a model that is not cached yet.
"""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from msgspec import Struct

from otel_runtree.model.settings import SettingError
from otel_runtree.prices import Prices, list_price
from otel_runtree.prices.rates import Extras, Schedule
from otel_runtree.sources.transcripts.model_calls import CallUsage
from otel_runtree.tasks.ledger import Ledger


class _CachedRates(Struct):
    table_version: str
    schedule: Schedule | None


class Pricer:
    """A call that cannot be priced keeps its tokens, and `warnings` says why it has no cost."""

    def __init__(self, ledger: Ledger, file: Path | None, provider: str, warnings: list[str]) -> None:
        self._ledger, self._provider, self._warnings = ledger, provider, warnings
        self._prices = None
        try:
            self._prices = Prices(file, self._list_price)
        except SettingError as error:
            warnings.append(str(error))

    def cost(self, call: CallUsage) -> float | None:
        if self._prices is None:
            return None
        cost = self._prices.cost(
            call.model,
            call.usage,
            provider=self._provider,
            at_ns=call.at_ns,
            speed=call.speed,
            web_searches=call.web_searches,
            extras=Extras(inference_geo=call.inference_geo),
        )
        if cost is None and (warning := f"no price is known for {call.model or 'some calls'}") not in self._warnings:
            self._warnings.append(warning)
        return cost

    def warm_cache(self, calls: Iterable[CallUsage]) -> None:
        """Cache these models' rates while a baseline is set, so that later moves and hooks need no price table."""
        if self._prices:
            for call in {(call.model, call.speed): call for call in calls}.values():
                self._prices.cost(call.model, call.usage, provider=self._provider, speed=call.speed)

    def _list_price(self, model: str, provider: str, speed: str) -> Schedule | None:
        name = "rates", model, provider, speed
        listed = self._ledger.cached(name, _CachedRates)
        if listed is None or listed.table_version != _table_version():
            try:
                listed = _CachedRates(_table_version(), list_price(model, provider, speed))
            except Exception as error:
                self._warnings.append(f"could not look up the price of {model}: {type(error).__name__}: {error}")
                return None
            self._ledger.cache(name, listed)
        return listed.schedule


@cache
def _table_version() -> str:
    """A value that changes when genai-prices or our reader of it is upgraded, which makes cached rates stale.

    It uses the two files' modification times, which take 0.3 ms to read. Asking `importlib.metadata` for the packages'
    versions takes 24 ms, a fifth of a move.
    """
    specs = map(find_spec, ("genai_prices", "otel_runtree.prices.table"))
    return repr([Path(spec.origin).stat().st_mtime_ns for spec in specs if spec and spec.origin])
