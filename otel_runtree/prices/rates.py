"""A model's rates as plain numbers, and the arithmetic on them."""

from __future__ import annotations

from bisect import bisect_left, bisect_right

from msgspec import Struct

from otel_runtree.model.item_parts import Usage

DAY_NS = 86_400 * 10**9


class Rates(Struct, frozen=True, gc=False):
    """Dollars per million tokens, and per thousand searches or requests."""

    input: float
    output: float
    cache_read: float
    cache_write: float
    cache_write_1h: float
    reasoning: float
    web_search: float
    request: float
    input_audio: float | None = None
    output_audio: float | None = None

    @classmethod
    def of(cls, stated: dict[str, float]) -> Rates:
        """A kind of token that has no rate of its own costs as much as the kind that includes it."""
        fresh, output = stated.get("input", 0.0), stated.get("output", 0.0)
        write = stated.get("cache_write", fresh)
        implied = {"cache_read": fresh, "cache_write_1h": write, "reasoning": output, "web_search": 0.0, "request": 0.0}
        return cls(**{**implied, **stated, "input": fresh, "output": output, "cache_write": write})


class Schedule(Struct, frozen=True):
    """Rates indexed by date, time of day and prompt size. The other fields hold the boundaries on those three axes."""

    rates: list[list[list[Rates]]]
    dates_ns: list[int] = []
    times_ns: list[int] = []
    sizes: list[int] = []
    lacks_tier: bool = False
    """True if a speed or a service tier was asked for, and these are only the standard rates."""

    def cost(self, usage: Usage, at_ns: int, web_searches: int, audio: tuple[int, int] = (0, 0)) -> float:
        prompt, read, written = usage.input_tokens or 0, usage.cache_read_tokens or 0, usage.cache_write_tokens or 0
        for_an_hour, reasoning = usage.cache_write_1h_tokens or 0, usage.reasoning_tokens or 0
        if for_an_hour > written:
            written = for_an_hour
        if read + written > prompt:  # Such an input count cannot have included the cache.
            prompt += read + written
        by_size = self.rates[bisect_right(self.dates_ns, at_ns)][bisect_right(self.times_ns, at_ns % DAY_NS)]
        rates = by_size[bisect_left(self.sizes, prompt)]
        return (
            (prompt - read - written) * rates.input
            + read * rates.cache_read
            + (written - for_an_hour) * rates.cache_write
            + for_an_hour * rates.cache_write_1h
            + (usage.output_tokens or 0) * rates.output
            + reasoning * (rates.reasoning - rates.output)
            + (audio[0] * (rates.input_audio - rates.input) if rates.input_audio else 0)
            + (audio[1] * (rates.output_audio - rates.output) if rates.output_audio else 0)
            + (web_searches * rates.web_search + rates.request) * 1000
        ) / 1e6

    def lacks_audio(self, audio: tuple[int, int]) -> bool:
        rates = self.rates[-1][0][0]
        return bool((audio[0] and not rates.input_audio) or (audio[1] and not rates.output_audio))
