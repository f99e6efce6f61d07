"""Prices for a command that lives for a moment.

Importing the price table would take most of a move's time, so the rates that a move has used wait in the ledger.
"""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from msgspec import Struct

from otel_runtree.prices import Prices, list_price
from otel_runtree.prices.rates import Schedule
from otel_runtree.settings import SettingError
from otel_runtree.sources.transcripts.model_calls import Call
from otel_runtree.tasks.ledger import Ledger


class _Listed(Struct):
    edition: str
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

    def cost(self, call: Call) -> float | None:
        if self._prices is None:
            return None
        cost = self._prices.cost(
            call.model,
            call.usage,
            provider=self._provider,
            at_ns=call.at_ns,
            speed=call.speed,
            web_searches=call.web_searches,
        )
        if cost is None and (warning := f"no price is known for {call.model or 'some calls'}") not in self._warnings:
            self._warnings.append(warning)
        return cost

    def prepare_for(self, calls: Iterable[Call]) -> None:
        """The slow first look-up of a model's rates is best made by the move that also reads the whole file."""
        if self._prices:
            for call in {(call.model, call.speed): call for call in calls}.values():
                self._prices.cost(call.model, call.usage, provider=self._provider, speed=call.speed)

    def _list_price(self, model: str, provider: str, speed: str) -> Schedule | None:
        name = "rates", model, provider, speed
        listed = self._ledger.cached(name, _Listed)
        if listed is None or listed.edition != _edition():
            try:
                listed = _Listed(_edition(), list_price(model, provider, speed))
            except Exception as error:
                self._warnings.append(f"could not look up the price of {model}: {type(error).__name__}: {error}")
                return None
            self._ledger.cache(name, listed)
        return listed.schedule


@cache
def _edition() -> str:
    """Changes when the table or our reading of it is upgraded. Asking for their versions takes ten times as long."""
    specs = map(find_spec, ("genai_prices", "otel_runtree.prices.table"))
    return repr([Path(spec.origin).stat().st_mtime_ns for spec in specs if spec and spec.origin])
