"""Token counts out of a provider's usage object, or a response that holds one."""

from __future__ import annotations

from typing import Any

from otel_runtree.dialects.formats import USAGE_READERS
from otel_runtree.dialects.payload import decoded
from otel_runtree.dialects.reprs import object_in
from otel_runtree.dialects.values import first
from otel_runtree.item import Usage

_USAGE_KEYS = ("usage", "usage_metadata", "usageMetadata", "token_usage", "tokenUsage")
_NESTING_KEYS = ("generations", "message", "kwargs", "llm_output", "raw", "replies", "meta")


def usage_in(value: Any) -> Usage | None:
    value = decoded(value)
    if type(value) is dict:
        for reader in USAGE_READERS:
            if usage := reader(value):
                return usage
    return None


def usage_of_response(response: Any) -> Usage | None:
    if type(response) is list and response:
        return usage_of_response(response[0])
    if type(response) is str:
        response = object_in(response)
    if type(response) is not dict:
        return None
    if usage := usage_in(first(response, *_USAGE_KEYS)):
        return usage
    return next(filter(None, (usage_of_response(response[key]) for key in _NESTING_KEYS if key in response)), None)


def with_gaps_filled(usage: Usage, other: Usage) -> Usage:
    for name in Usage.__struct_fields__:
        if getattr(usage, name) is None:
            setattr(usage, name, getattr(other, name))
    return usage


def include_cache(usage: Usage, *, known_excluded: bool) -> None:
    """Make the input count include the cache. Cache counts above the input prove that it did not."""
    cached = (usage.cache_read_tokens or 0) + (usage.cache_write_tokens or 0)
    if usage.input_tokens is not None and (known_excluded or cached > usage.input_tokens):
        usage.input_tokens += cached


def include_reasoning(usage: Usage) -> None:
    """Likewise for the output: Gemini counts its thoughts beside the answer."""
    if usage.reasoning_tokens and usage.output_tokens is not None and usage.reasoning_tokens > usage.output_tokens:
        usage.output_tokens += usage.reasoning_tokens
