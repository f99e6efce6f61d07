"""The list's parameters, as the page's address has them, and the SQL on the index that each stands for.

A saved page has no index, so `assets/source.js` gives the same parameters the same meaning there.
It has no labels either, so it ignores the parameters of `label_filters.py`.
"""

from __future__ import annotations

from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from typing import TypeAlias

from otel_runtree.analysis.index import Index
from otel_runtree.analysis.rows import utc_time
from otel_runtree.analysis.words import fold
from otel_runtree.viewer.label_filters import LABEL_PARAMETERS

Query: TypeAlias = Mapping[str, str]

IN_LISTED = "IN (SELECT value FROM json_each(:listed))"
_FILTERS = {
    "errors": "(status = 'error' OR status = 'success' AND failures)",
    "failed": "status = 'error'",
    "clean": "status = 'success' AND NOT failures",
    "incomplete": "NOT complete",
    "signals": "number IN (SELECT number FROM signals WHERE name IS NOT :hidden_signal)",
    "labelled": "+id IN (SELECT value FROM json_each(:labelled))",
    "unlabelled": "id NOT IN (SELECT value FROM json_each(:labelled))",
}
_HAS_CALLS = "number IN (SELECT number FROM call_totals WHERE {})"
_CONDITIONS = {
    "from": "started_at >= :from",
    "to": "started_at < :to",
    "tool": _HAS_CALLS.format("kind = 'tool' AND name = :tool"),
    "failed_tool": _HAS_CALLS.format("kind = 'tool' AND name = :failed_tool AND failures"),
    "agent": _HAS_CALLS.format("kind = 'agent' AND name = :agent"),
    "failed_agent": _HAS_CALLS.format("kind = 'agent' AND name = :failed_agent AND failures"),
    "version": "version = :version",
    "failed_version": "version = :failed_version AND status = 'error'",
    "signal": "number IN (SELECT number FROM signals WHERE name = :signal AND name IS NOT :hidden_signal)",
}
_ORDERS = {
    "time": "coalesce(duration, 0) DESC, ",
    "cost": "coalesce(cost, 0) DESC, ",
    "tokens": "coalesce(input_tokens, 0) + coalesce(output_tokens, 0) DESC, ",
    "selected": "rank IS NULL, rank, ",
}
PARAMETERS = ("q", "filter", "sort", *_CONDITIONS, *LABEL_PARAMETERS)


def condition_of(query: Query) -> tuple[str, dict[str, object]]:
    """SQL about a row of `copies`, and its values. The caller adds the search, `:labelled` and `:hidden_signal`."""
    values: dict[str, object] = {name: query[name] for name in _CONDITIONS if query.get(name)}
    conditions = ["NOT superseded", _FILTERS.get(query.get("filter", ""), "1"), *(_CONDITIONS[name] for name in values)]
    return " AND ".join(conditions), values | {name: time_of(query[name]) for name in ("from", "to") if name in values}


def search_condition(index: Index, query: Query, hidden_signal: str | None) -> str:
    """SQL for the runs that have each word in a text or in a signal's name. A hidden signal hides the scores too."""
    if not (words := set(fold(query.get("q", "")).split())):
        return "1"
    # Signals are not among the index's words, because some depend on the other runs and change with them.
    # Their names come from our own code and never from a trace, so they can be written into the SQL.
    names = [name for [name] in index.query("SELECT DISTINCT name FROM signals") if name != hidden_signal]
    in_scores, conditions, only_in_texts = not hidden_signal, [], []
    for word in words:
        if signals := ", ".join(f"'{name}'" for name in names if word in name):
            has_signal = f"number IN (SELECT number FROM signals WHERE name IN ({signals}))"
            conditions.append(f"({has_signal} OR {index.search([word], in_scores=in_scores)})")
        else:
            only_in_texts.append(word)
    if only_in_texts:
        conditions.append(index.search(only_in_texts, in_scores=in_scores))
    return " AND ".join(conditions)


def order_of(query: Query) -> str:
    return _ORDERS.get(query.get("sort", ""), "") + "started_at DESC, id"


def time_of(milliseconds: str) -> str:
    """A browser's time, in the form of the index's `started_at`. Raises ValueError."""
    try:
        since_1970 = timedelta(milliseconds=int(milliseconds))
    except (ValueError, OverflowError):
        raise ValueError("A time must be a whole number of milliseconds.") from None
    try:
        return utc_time(datetime(1970, 1, 1, tzinfo=UTC) + since_1970)
    except OverflowError:  # The period around a run of the year 1 or 9999 ends outside the calendar.
        return "9999-99" if since_1970.days > 0 else "0000"
