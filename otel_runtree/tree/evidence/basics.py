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
# An application goes on at once, so a run that stood still for this long was most likely waiting for a person.
WAIT_FOR_A_PERSON_NS = 5 * 10**9


def encloses(outer: Run, inner: Run) -> bool:
    return outer.start <= inner.start + SLACK_NS and inner.end <= outer.end + SLACK_NS


def overlap(first: Run, second: Run) -> bool:
    """True if `second`, which starts no earlier, starts before `first` ends. A span made from a log has no duration."""
    is_instant = first.start == first.end or second.start == second.end
    return second.start < first.end or (is_instant and encloses(first, second))


def have_other_values(first: Any, second: Any) -> bool:
    are_named = type(first) is dict and type(second) is dict
    return are_named and any(values_differ(first[name], second[name]) for name in first.keys() & second.keys())


def is_same_tool(name: str, other: str) -> bool:
    """An MCP client's span has the server's name for the tool, without the prefix that the framework added."""
    first, second = f"_{name_key(name)}", f"_{name_key(other)}"
    return first.endswith(second) or second.endswith(first)
