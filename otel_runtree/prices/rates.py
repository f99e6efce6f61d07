"""A model's rates as plain numbers, and the arithmetic on them."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from operator import attrgetter

from msgspec import Struct

from otel_runtree.model.item_parts import Usage

DAY_NS = 86_400 * 10**9
MEDIA = ("audio", "image", "video")
_MEDIA_KEYS = [f"{side}_{medium}" for medium in MEDIA for side in ("input", "output", "cache_read")]
_MEDIA_RATES, _NO_MEDIA_RATES = attrgetter(*_MEDIA_KEYS), (None,) * len(_MEDIA_KEYS)


class Extras(Struct, frozen=True):
    """What a call's price depends on besides the counts in its `Usage`."""

    tokens: dict[str, int] = {}
    """How many tokens are of each modality, under keys such as `input_audio`, `cache_read_image` and `output_text`.
    The input includes the cache reads here too."""
    file_searches: int = 0
    was_sent: Callable[[str], bool] = lambda medium: False
    """True if the call's messages show that medium, whether or not its tokens were counted."""
    inference_geo: str | None = None
    """Where Anthropic says that it ran the model, such as `us` or `global`."""

    def is_split(self, side: str, media: Sequence[str]) -> bool:
        """A count of the text shows that the others would have been recorded if there had been any."""
        return any(f"{side}_{modality}" in self.tokens for modality in ("text", *media))


NO_EXTRAS = Extras()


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
    cache_read_audio: float | None = None
    input_image: float | None = None
    output_image: float | None = None
    cache_read_image: float | None = None
    input_video: float | None = None
    output_video: float | None = None
    cache_read_video: float | None = None
    file_search: float = 0.0

    @classmethod
    def of(cls, stated: dict[str, float]) -> Rates:
        """A kind of token that has no rate of its own costs as much as the kind that includes it."""
        fresh, output = stated.get("input", 0.0), stated.get("output", 0.0)
        write = stated.get("cache_write", fresh)
        implied = {"cache_read": fresh, "cache_write_1h": write, "reasoning": output, "web_search": 0.0, "request": 0.0}
        if "cache_read" not in stated:
            implied |= {f"cache_read_{one}": stated[f"input_{one}"] for one in MEDIA if f"input_{one}" in stated}
        return cls(**{**implied, **stated, "input": fresh, "output": output, "cache_write": write})

    @property
    def has_media_rates(self) -> bool:
        return _MEDIA_RATES(self) != _NO_MEDIA_RATES

    def surcharge(self, side: str, medium: str) -> float:
        """How much more than text a medium costs, as `input`, `cache_read` or `output`."""
        rate: float | None = getattr(self, f"{side}_{medium}")
        return 0.0 if rate is None else rate - float(getattr(self, side))


class Schedule(Struct, frozen=True):
    """Rates indexed by date, time of day and prompt size. The other fields hold the boundaries on those three axes."""

    rates: list[list[list[Rates]]]
    dates_ns: list[int] = []
    times_ns: list[int] = []
    sizes: list[int] = []
    lacks_tier: bool = False
    """True if a speed or a service tier was asked for, and these are only the standard rates."""
    has_other_charges: bool = False
    """True if the model is also billed by something that spans do not record, such as the seconds of its audio."""
    is_for_media: bool = False
    """True if the model is made for speech or pictures, so that a call of only text is the exception."""
    geo_factors: dict[str, float] = {}
    """What the rates for tokens are multiplied by, for each `inference_geo` that costs more."""

    def cost(self, usage: Usage, at_ns: int, web_searches: int, extras: Extras = NO_EXTRAS) -> float:
        prompt, read, written = usage.input_tokens or 0, usage.cache_read_tokens or 0, usage.cache_write_tokens or 0
        for_an_hour, reasoning = usage.cache_write_1h_tokens or 0, usage.reasoning_tokens or 0
        if for_an_hour > written:
            written = for_an_hour
        if read + written > prompt:  # Such an input count cannot have included the cache.
            prompt += read + written
        by_size = self.rates[bisect_right(self.dates_ns, at_ns)][bisect_right(self.times_ns, at_ns % DAY_NS)]
        rates = by_size[bisect_left(self.sizes, prompt)]
        for_tokens = (
            (prompt - read - written) * rates.input
            + read * rates.cache_read
            + (written - for_an_hour) * rates.cache_write
            + for_an_hour * rates.cache_write_1h
            + (usage.output_tokens or 0) * rates.output
            + reasoning * (rates.reasoning - rates.output)
            + (_media_surcharge(rates, extras, prompt, read) if extras.tokens else 0)
        )
        for_requests = web_searches * rates.web_search + extras.file_searches * rates.file_search + rates.request
        return (for_tokens * self.geo_factors.get(extras.inference_geo or "", 1) + for_requests * 1000) / 1e6

    def doubts(self, model: str, usage: Usage, extras: Extras) -> Iterator[str]:
        """A sentence for each reason that the cost of this call may be wrong."""
        rates, tokens = self.rates[-1][0][0], extras.tokens
        if self.has_other_charges:
            yield f"{model} has charges besides its input and output tokens, which the cost leaves out."
        if (tokens.get("input_audio") and rates.input_audio is None) or (
            tokens.get("output_audio") and rates.output_audio is None
        ):
            yield no_rate("audio tokens", model)
        if rates.has_media_rates:
            yield from self._media_doubts(rates, model, usage, extras)

    def _media_doubts(self, rates: Rates, model: str, usage: Usage, extras: Extras) -> Iterator[str]:
        for side, total in (("input", usage.input_tokens), ("output", usage.output_tokens)):
            priced = [medium for medium in MEDIA if rates.surcharge(side, medium)] if total else []
            if (side == "output" or self.is_for_media) and not extras.is_split(side, priced):
                uncounted = priced
            elif side == "input":
                uncounted = [one for one in priced if not extras.is_split(side, [one]) and extras.was_sent(one)]
            else:
                uncounted = []
            if uncounted:
                yield (
                    f"{model} has its own rate for {' and '.join(uncounted)} {side}, but the span does not say how "
                    "many tokens were of that kind. All were priced as text, so the cost may be far too low."
                )
        prompt, read = usage.input_tokens or 0, usage.cache_read_tokens or 0
        for medium in MEDIA if 0 < read < prompt else ():
            matters = rates.surcharge("cache_read", medium) != rates.surcharge("input", medium)
            if (
                matters
                and 0 < extras.tokens.get(f"input_{medium}", 0) < prompt
                and not extras.is_split("cache_read", [medium])
            ):
                yield (
                    f"The span does not say how many of the cached tokens of {model} were {medium}, so the cost "
                    "assumes the same share as in the whole input."
                )


def no_rate(what: str, model: str) -> str:
    return f"No price is known for {what} of {model}, so standard text rates were used. Set `prices`."


def _media_surcharge(rates: Rates, extras: Extras, prompt: int, read: int) -> float:
    """What the call costs beyond the price that it would have if all its tokens were text."""
    surcharge = 0.0
    for medium in MEDIA:
        sent = extras.tokens.get(f"input_{medium}", 0)
        if extras.is_split("cache_read", [medium]):
            cached: float = min(extras.tokens.get(f"cache_read_{medium}", 0), read)
        else:
            cached = sent * read / prompt if prompt else 0
        surcharge += (
            max(sent - cached, 0) * rates.surcharge("input", medium)
            + cached * rates.surcharge("cache_read", medium)
            + extras.tokens.get(f"output_{medium}", 0) * rates.surcharge("output", medium)
        )
    return surcharge
