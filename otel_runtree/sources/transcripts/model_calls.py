"""The token counts of a model call in a transcript."""

from __future__ import annotations

from typing import Annotated, TypeAlias

from msgspec import Meta, Struct
from msgspec.structs import replace

from otel_runtree.model.item_parts import Usage

# A count beyond this is damage, and sums of such counts could overflow 64 bits.
_MAX_COUNT = 10**15
Count: TypeAlias = Annotated[int, Meta(ge=0, le=_MAX_COUNT)] | None

_COUNTERS = ("fresh", "output", "cache_read", "cache_write", "cache_write_1h", "reasoning", "web_searches")


class CallUsage(Struct, gc=False):
    id: str
    """A call made inside another, such as an advisor's, has that call's id, then `#` and its own.

    A task's baseline knows a call by its id, so every release must give the same lines the same id.
    """
    model: str | None
    at_ns: int
    fresh: int = 0
    """Input that neither came from the cache nor went into it."""
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    cache_write_1h: int = 0
    reasoning: int = 0
    web_searches: int = 0
    speed: str | None = None
    finished: bool = True
    """False when the transcript lacks the final count, so that `output` is a lower bound."""
    cost: float | None = None
    """Set once a move has priced the call."""
    inference_geo: str | None = None

    @property
    def input(self) -> int:
        return self.fresh + self.cache_read + self.cache_write

    @property
    def usage(self) -> Usage:
        return Usage(self.input, self.output, self.cache_read, self.cache_write, self.cache_write_1h, self.reasoning)

    def merged(self, other: CallUsage) -> CallUsage:
        """Merge two records of one call. A counter only repeats or grows, so the larger value is right."""
        largest = {name: count for name in _COUNTERS if (count := getattr(other, name)) > getattr(self, name)}
        speed, geo = self.speed or other.speed, self.inference_geo or other.inference_geo
        return replace(self, speed=speed, inference_geo=geo, finished=self.finished or other.finished, **largest)

    def plus(self, growth: CallUsage) -> CallUsage:
        cost = None if self.cost is None and growth.cost is None else (self.cost or 0) + (growth.cost or 0)
        return replace(growth, cost=cost, **{name: getattr(self, name) + getattr(growth, name) for name in _COUNTERS})

    def since(self, earlier: CallUsage) -> CallUsage:
        return replace(self, **{name: getattr(self, name) - getattr(earlier, name) for name in _COUNTERS})


CallsById: TypeAlias = dict[str, CallUsage]


def merge_call(calls: CallsById, call: CallUsage) -> None:
    if (known := calls.setdefault(call.id, call)) is not call:
        calls[call.id] = known.merged(call)
