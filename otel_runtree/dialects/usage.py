"""Token counts out of a provider's usage object, and the arithmetic that shows what they include."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

from msgspec.structs import astuple

from otel_runtree.dialects.formats import THINKING_ONLY_IN_TOTAL, USAGE_READERS
from otel_runtree.dialects.message import Message
from otel_runtree.dialects.payload import decoded
from otel_runtree.dialects.reprs import object_in
from otel_runtree.dialects.values import count, dig, text_or_none
from otel_runtree.model.item_parts import Usage
from otel_runtree.model.jsontext import first

MODALITIES = ("text", "audio", "image", "video")
# The keys under which a usage object splits a count by modality, in lower case and without underscores.
_DETAILS = {
    **{f"{name}tokensdetails": "input" for name in ("prompt", "input", "tooluseprompt")},
    **{f"{name}tokensdetails": "output" for name in ("completion", "output", "candidates", "response")},
    **{f"{side}tokendetails": side for side in ("input", "output")},
    "cachetokensdetails": "cache_read",
}
_MODALITY_KEYS = frozenset(key for modality in MODALITIES for key in (modality, f"{modality}_tokens"))
_TOTAL_KEYS = ("total_tokens", "totalTokens", "total_token_count", "totalTokenCount")
_USAGE_KEYS = ("usage", "usage_metadata", "usageMetadata", "token_usage", "tokenUsage")
_NESTING_KEYS = ("generations", "message", "kwargs", "llm_output", "raw", "replies", "meta")
# The first event of a stream counts no more output tokens than this, and some emitters never read a later one.
_STREAMS_FIRST_COUNT = 8
_PLAIN_FIELDS = len(Usage.__struct_fields__)


class StatedUsage(Usage):
    """The figures that a span states, with those that the item has no key for."""

    total_tokens: int | None = None
    by_modality: dict[str, int] | None = None
    """The counts that are stated for one modality, under keys such as `input_audio` and `cache_read_text`."""
    cache_was_outside: bool | None = None
    """True if the stated input left the cache out, False if it is known not to have, and None if nothing shows it."""
    reasoning_was_outside: bool | None = None
    """Likewise for the output and the reasoning."""
    inference_geo: str | None = None

    def plain(self) -> Usage:
        return Usage(*astuple(self)[:_PLAIN_FIELDS])

    def add_cache(self) -> None:
        self.cache_was_outside = True
        if self.input_tokens is not None:
            self.input_tokens += (self.cache_read_tokens or 0) + (self.cache_write_tokens or 0)

    def add_reasoning(self) -> None:
        self.reasoning_was_outside = True
        if self.output_tokens is not None:
            self.output_tokens += self.reasoning_tokens or 0


def usage_in(value: Any) -> StatedUsage | None:
    value = decoded(value)
    if type(value) is dict:
        for reader in USAGE_READERS:
            if usage := reader(value):
                stated = StatedUsage(*astuple(usage))
                stated.total_tokens = count(first(value, *_TOTAL_KEYS))
                stated.by_modality = _by_modality(value) or None
                stated.inference_geo = text_or_none(value.get("inference_geo"))
                return stated
    return None


def _by_modality(usage: dict[str, Any]) -> dict[str, int]:
    counts: dict[str, int] = {}
    for key, details in usage.items():
        if type(details) in (dict, list) and (side := _DETAILS.get(key.replace("_", "").lower())):
            for name, stated in (side, details), ("cache_read", dig(details, "cached_tokens_details")):
                for modality, tokens in _modalities_in(stated).items() if stated else ():
                    counts[f"{name}_{modality}"] = counts.get(f"{name}_{modality}", 0) + tokens
    return counts


def _modalities_in(details: Any) -> dict[str, int]:
    """Read OpenAI's `{"audio_tokens": 5}`, LangChain's `{"audio": 5}`, or Gemini's list of modalities and counts."""
    if type(details) is dict and not _MODALITY_KEYS.isdisjoint(details):
        stated = {modality: count(first(details, f"{modality}_tokens", modality)) for modality in MODALITIES}
        return {modality: tokens for modality, tokens in stated.items() if tokens is not None}
    if type(details) is not list:
        return {}
    # Gemini lists only what the call had, and bills a document's pages as images.
    counts = dict.fromkeys(MODALITIES, 0)
    for entry in details:
        name = str(dig(entry, "modality")).lower().replace("document", "image")
        if modality := next((modality for modality in MODALITIES if modality in name), None):
            counts[modality] += count(first(entry, "tokenCount", "token_count")) or 0
    return counts if any(counts.values()) else {}


def searches_in(reply: Message | None, hosted_results: Sequence[Message]) -> tuple[int, int]:
    """How many searches of the web and of files the provider ran itself for a reply. It charges for each."""
    if not (reply and reply.calls):
        return 0, 0
    answered = {result.call_id for result in hosted_results if not result.failed}
    names = [
        call.name
        for call in reply.calls
        # OpenAI also records it as a search when the model opens or reads a page, which is free.
        if (call.is_completed or call.id in answered) and dig(call.arguments, "type") in (None, "search")
    ]
    return names.count("web_search"), names.count("file_search")


def usage_of_response(response: Any) -> StatedUsage | None:
    """An object that holds nothing but usage is no response. A model may have written it."""
    is_bare = type(response) is dict and len(response) == 1 and not response.keys().isdisjoint(_USAGE_KEYS)
    return None if is_bare else _usage_within(response)


def _usage_within(response: Any) -> StatedUsage | None:
    if type(response) is list and response:
        return _usage_within(response[0])
    if type(response) is str:
        response = object_in(response)
    if type(response) is not dict:
        return None
    if (stated := first(response, *_USAGE_KEYS)) and (usage := usage_in(stated)):
        return usage
    for key in _NESTING_KEYS:
        if key in response and (usage := _usage_within(response[key])):
            return usage
    return None


def combined(usage: StatedUsage, other: Usage) -> tuple[StatedUsage, bool]:
    """One figure from two statements of a call's usage, and whether they agree. If they do not, the first is taken.

    They agree if one only leaves out the cache or the reasoning, gives the total as the output, or is a stream's start.
    """
    both = zip_longest(astuple(usage), astuple(other))
    merged = StatedUsage(*[figure if figure is not None else more for figure, more in both])
    if isinstance(other, StatedUsage) and other.by_modality and usage.by_modality:
        merged.by_modality = other.by_modality | usage.by_modality
    first_in, first_out = usage.input_tokens or 0, usage.output_tokens or 0
    other_in, other_out = other.input_tokens or 0, other.output_tokens or 0
    if first_in == other_in and first_out == other_out:
        return merged, True
    read = max(usage.cache_read_tokens or 0, other.cache_read_tokens or 0)
    written = max(usage.cache_write_tokens or 0, other.cache_write_tokens or 0)
    inputs_agree = not (first_in and other_in) or abs(first_in - other_in) in (0, read, written, read + written)
    if inputs_agree and other_in > first_in:
        merged.input_tokens, merged.cache_was_outside = other_in, False
        merged.cache_read_tokens = read or merged.cache_read_tokens
        merged.cache_write_tokens = written or merged.cache_write_tokens
    if other_in and other_out and first_out == other_in + other_out:
        merged.output_tokens = other_out
        return merged, inputs_agree
    outputs_agree = min(first_out, other_out) <= _STREAMS_FIRST_COUNT or abs(first_out - other_out) in (
        0,
        merged.reasoning_tokens,
    )
    if outputs_agree and other_out > first_out:
        merged.output_tokens, merged.reasoning_was_outside = other_out, False
    return merged, inputs_agree and outputs_agree


def reconcile(usage: StatedUsage, model: str | None) -> bool:
    """Make the input include the cache and the output include the reasoning, wherever arithmetic proves they did not.

    A part that is larger than its whole proves it, and so does a stated total that exceeds the sum by just that part.
    Returns False if the stated total is still not explained.
    """
    tokens_in, tokens_out, total = usage.input_tokens, usage.output_tokens, usage.total_tokens
    cached, reasoning = (usage.cache_read_tokens or 0) + (usage.cache_write_tokens or 0), usage.reasoning_tokens or 0
    excess = total - tokens_in - tokens_out if total and tokens_in is not None and tokens_out is not None else 0
    if cached and not usage.cache_was_outside and (cached > (tokens_in or 0) or excess in (cached, cached + reasoning)):
        usage.add_cache()
    if reasoning and (reasoning > (tokens_out or 0) or excess in (reasoning, cached + reasoning)):
        usage.add_reasoning()
    if abs(excess) in (0, cached, reasoning, cached + reasoning):
        return True
    if excess > 0 and not reasoning and any(word in (model or "") for word in THINKING_ONLY_IN_TOTAL):
        usage.reasoning_tokens = excess
        usage.add_reasoning()
        return True
    return False
