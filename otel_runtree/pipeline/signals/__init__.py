"""Signs that a run went wrong, as pure functions of its item. `docs/analysis.md` describes each."""

from __future__ import annotations

from otel_runtree.model.item import Item
from otel_runtree.pipeline.signals.calls import calls_of
from otel_runtree.pipeline.signals.dialogue import dialogue_signals
from otel_runtree.pipeline.signals.loops import loop_signals
from otel_runtree.pipeline.signals.offers import offer_signals
from otel_runtree.pipeline.signals.outcome import outcome_signals
from otel_runtree.pipeline.signals.signal import Signal


def signals_of(item: Item) -> list[Signal]:
    """The signals that need only this item. `usual.py` has the two that compare it with other runs."""
    calls = calls_of(item)
    # Withheld texts all read the same, so the signals that compare texts would be false.
    has_content = "content" not in item.redactions
    return [
        *(loop_signals(calls) if has_content else ()),
        *offer_signals(item, calls, has_content=has_content),
        *outcome_signals(item, calls),
        *(dialogue_signals(item) if has_content else ()),
    ]
