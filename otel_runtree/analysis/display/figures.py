"""Times, tokens, dollars and steps as a person reads them. What is unknown is an empty string."""

from __future__ import annotations

import math

from otel_runtree.model.item_parts import Usage


def duration(ms: float | None) -> str:
    if ms is None or not math.isfinite(ms):
        return ""
    # The bounds are where rounding would give `1000 ms` and `60.0 s`.
    if ms < 999.5:
        return f"{ms:.0f} ms" if ms >= 1 else "<1 ms"
    if ms < 59_950:
        return f"{ms / 1000:.1f} s"
    minutes, seconds = divmod(round(ms / 1000), 60)
    return f"{minutes}m {seconds:02}s" if minutes < 60 else f"{minutes // 60}h {minutes % 60:02}m"


def tokens(usage: Usage | None) -> str:
    """Input tokens, an arrow, and output tokens."""
    counts = (usage.input_tokens, usage.output_tokens) if usage else (None, None)
    return " → ".join("?" if count is None else f"{count:,}" for count in counts) if counts != (None, None) else ""


def dollars(usage: Usage | None) -> str:
    """The cost. It ends in `+` if it leaves out calls that have no known price."""
    if usage is None or usage.cost_usd is None:
        return ""
    cost = usage.cost_usd
    amount = f"${cost:,.2f}" if cost >= 1 else "<$0.0001" if 0 < cost < 0.00005 else f"${cost:.4f}"
    return amount + "+" * bool(usage.unpriced_calls)


def steps(turn_range: tuple[int, int] | None) -> str:
    """A range of turns, counted from 1 as they are on the screen."""
    if turn_range is None:
        return ""
    first, last = turn_range
    return f"{first + 1}" if first == last else f"{first + 1}-{last + 1}"
