"""Tokens to dollars: by the user's price file, else as the call reported it, else by the genai-prices table."""

from __future__ import annotations

import time
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import TypeAlias

from otel_runtree.item import Usage
from otel_runtree.prices.own import OwnPrices
from otel_runtree.prices.rates import Schedule

LookUp: TypeAlias = Callable[[str, str, str], Schedule | None]
"""From a lower-case model, provider and speed to the model's rates."""

_REMEMBERED_NAMES = 4096
_LONGEST_NAME = 300


@lru_cache(_REMEMBERED_NAMES)
def list_price(model: str, provider: str, speed: str) -> Schedule | None:
    # The table takes longer to import than the rest of the package, so it waits for the first call that needs it.
    from otel_runtree.prices.table import look_up

    return look_up(model, provider, speed)


class Prices:
    def __init__(self, file: Path | None = None, table: LookUp = list_price) -> None:
        own = OwnPrices(file) if file else None
        remembered = lru_cache(_REMEMBERED_NAMES)
        self._own = own and remembered(lambda model, provider: own.find(_plain(model), _plain(provider)))
        self._listed = remembered(lambda model, provider, speed: table(_plain(model), _plain(provider), _plain(speed)))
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
    ) -> float | None:
        """The dollars for one call, or None when nobody knows. A call with no time is priced as of today."""
        if not model or len(model) > _LONGEST_NAME or (usage.input_tokens is None and usage.output_tokens is None):
            return reported
        schedule = self._own(model, provider) if self._own else None
        if schedule is None and reported is None:
            schedule = self._listed(model, provider, speed)
        return reported if schedule is None else schedule.cost(usage, at_ns or self._made_ns, web_searches)


def _plain(name: str | None) -> str:
    # Claude Code marks the long context window with `[1m]`.
    return (name or "").strip().lower().removesuffix("[1m]")
