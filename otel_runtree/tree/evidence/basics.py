"""The comparisons of times, names and arguments that the tests of all the questions share."""

from __future__ import annotations

from typing import Any

from otel_runtree.tree.run import Run
from otel_runtree.tree.wording import (
    name_key,
    values_differ,
)

# JavaScript SDKs round a span's start to the millisecond, and callbacks fire a little after the fact.
SLACK_NS = 2_000_000


def encloses(outer: Run, inner: Run) -> bool:
    return outer.start <= inner.start + SLACK_NS and inner.end <= outer.end + SLACK_NS


def overlap(first: Run, second: Run) -> bool:
    """True if `second`, which starts no earlier, starts before `first` ends. A span made from a log has no duration."""
    is_instant = first.start == first.end or second.start == second.end
    return second.start < first.end or (is_instant and encloses(first, second))


def have_other_values(one: Any, other: Any) -> bool:
    are_named = type(one) is dict and type(other) is dict
    return are_named and any(values_differ(one[name], other[name]) for name in one.keys() & other.keys())


def is_same_tool(name: str, other: str) -> bool:
    """An MCP client's span has the server's name for the tool, without the prefix that the framework added."""
    one, other = f"_{name_key(name)}", f"_{name_key(other)}"
    return one.endswith(other) or other.endswith(one)
