"""Prices for a command that lives for a moment.

Importing the price table would take most of a move's time, so the rates that a move has used wait in the ledger.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path

import msgspec

from otel_runtree.prices import Prices, list_price
from otel_runtree.prices.rates import Schedule
from otel_runtree.sources.transcripts.calls import Call
from otel_runtree.tasks.ledger import Ledger

_SCHEDULE: msgspec.msgpack.Decoder[Schedule | None] = msgspec.msgpack.Decoder(Schedule | None)


def pricer(ledger: Ledger, file: Path | None, provider: str) -> Callable[[Call], float | None]:
    cost = Prices(file, partial(_kept_list_price, ledger)).cost
    return lambda call: cost(
        call.model, call.usage, provider=provider, at_ns=call.at_ns, speed=call.speed, web_searches=call.web_searches
    )


def _kept_list_price(ledger: Ledger, model: str, provider: str, speed: str) -> Schedule | None:
    name = repr((model, provider, speed))
    if kept := ledger.rates(name, _edition()):
        return _SCHEDULE.decode(kept)
    schedule = list_price(model, provider, speed)
    ledger.keep_rates(name, _edition(), msgspec.msgpack.encode(schedule))
    return schedule


@cache
def _edition() -> str:
    """Changes when the table or our reading of it is upgraded. Asking for their versions takes ten times as long."""
    specs = map(find_spec, ("genai_prices", "otel_runtree.prices.table"))
    return repr([Path(spec.origin).stat().st_mtime_ns for spec in specs if spec and spec.origin])
