"""Decides which items are kept: by the sample rate, the `keep_` rules and the user's predicate."""

from __future__ import annotations

import hashlib
import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Annotated, Literal, get_args

from msgspec import Meta

from otel_runtree.model.item import Item
from otel_runtree.model.settings import function, setting
from otel_runtree.pipeline.signals import signals_of
from otel_runtree.pipeline.signals.signal import OwnSignalName

_Share = Annotated[float, Meta(ge=0, le=1)]
_Amount = Annotated[float, Meta(ge=0)]

_log = logging.getLogger("otel_runtree")


def _signal_name(given: str) -> str:
    if given != "any" and given not in (names := get_args(OwnSignalName)):
        raise ValueError(f"choose any, or one of {', '.join(names)}")
    return given


@dataclass(frozen=True)
class SelectionSettings:
    sample_rate: float = setting(1.0, "The share of traces to keep, from 0 to 1, chosen by trace id.", _Share)
    sample_by: Literal["trace", "session"] = setting(
        "trace",
        "Choose by session id instead, so that a conversation is kept or left whole.",
        Literal["trace", "session"],
    )
    keep_errors: bool = setting(True, "Keep a trace in which any run failed, whatever the sample rate.", bool)
    keep_above_cost: float | None = setting(None, "Keep a trace that cost more dollars than this.", _Amount)
    keep_above_seconds: float | None = setting(None, "Keep a trace that took longer than this.", _Amount)
    keep_signals: tuple[str, ...] = setting(
        (), "Keep a trace that has this signal, such as repeated_call, or `any`.", _signal_name, many=True
    )
    predicate: Callable[[Item], bool] | None = setting(
        None, "A module:function that is given each sampled item and says whether to keep it.", function
    )


def skip_reason(item: Item, settings: SelectionSettings) -> str | None:
    """Why the item is left out, or None if it is kept."""
    if (
        settings.sample_rate < 1
        and _sample_position(item, settings) >= settings.sample_rate
        and not _is_always_kept(item, settings)
    ):
        return "sampled_out"
    try:
        return None if settings.predicate is None or settings.predicate(item) else "predicate"
    except Exception as error:
        _warn_once(type(error).__name__)
        return None


def _sample_position(item: Item, settings: SelectionSettings) -> float:
    """A number from 0 up to 1. The id is hashed because an upstream sampler may already have chosen by its bits."""
    key = (settings.sample_by == "session" and item.session_id) or item.trace_id or item.id
    digest = hashlib.sha256(key.encode(errors="surrogatepass")).digest()
    return int.from_bytes(digest[:6]) / 2**48  # A float holds 48 bits exactly, so the result is never 1.


def _is_always_kept(item: Item, settings: SelectionSettings) -> bool:
    failed = item.status == "error" or any(run.status == "error" for run in item.run_tree)
    return (
        (failed and settings.keep_errors)
        or _exceeds(item.usage.cost_usd if item.usage else None, settings.keep_above_cost)
        or _exceeds(item.duration_ms and item.duration_ms / 1000, settings.keep_above_seconds)
        or _has_signal(item, settings.keep_signals)
    )


def _has_signal(item: Item, names: tuple[str, ...]) -> bool:
    return bool(names) and any(signal.name in names or "any" in names for signal in signals_of(item))


def _exceeds(value: float | None, limit: float | None) -> bool:
    return value is not None and limit is not None and value > limit


@cache
def _warn_once(error: str) -> None:
    _log.warning("the predicate raised %s; every item that it fails on is kept", error, exc_info=True)
