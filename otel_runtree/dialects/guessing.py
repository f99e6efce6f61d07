"""Guesses from the words of an unknown attribute's name that it holds a span's kind, a model or a token count."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import Any

from otel_runtree.dialects import values
from otel_runtree.dialects.fields import Field, Parser
from otel_runtree.dialects.usage import usage_in

_WORD = re.compile(r"[A-Z]?[a-z]+|\d+")
_KIND_KEY = re.compile(r"(?i)(?:span|observation|run|node)[._:]?(?:kind|type)$")
_KINDS = {
    **dict.fromkeys(("llm", "generation", "chat_model", "model", "inference"), "llm"),
    **dict.fromkeys(("retriever", "retrieval"), "retriever"),
    **{kind: kind for kind in ("agent", "tool", "embedding")},
    **dict.fromkeys(("chain", "workflow", "guardrail"), "chain"),
}
_MODEL_ENDINGS = (("model",), ("model", "name"), ("model", "id"))
# A count with one of these words is a limit, a rate, a sum over calls, or a part that has no price of its own.
_NOT_A_CALLS_COUNT = frozenset(
    {"max", "min", "limit", "budget", "remaining", "estimate", "estimated", "per", "cost", "price", "time", "first"}
    | {"aggregated", "accumulated", "cumulative", "text", "video", "tool", "prediction", "no", "non"}
    | {"uncached", "miss", "ephemeral", "request", "context", "used", "quota", "session"}
    | {"today", "daily", "weekly", "monthly"}
)
_WORDS_OF_A_CALLS_COST = frozenset({"cost", "total", "usage", "operation", "llm", "gen", "ai", "model", "call"})
_INPUT, _OUTPUT = frozenset({"input", "prompt", "in"}), frozenset({"output", "completion", "candidates", "out"})
_CACHE = frozenset({"cache", "cached"})
# The first row whose sets of words all occur in the name gives the field.
_COUNTS: tuple[tuple[Field | None, tuple[frozenset[str] | set[str], ...]], ...] = (
    (None, (_CACHE, {"audio", "image"}, {"write", "creation", "written"})),
    ("cache_read_audio_tokens", (_CACHE, {"audio"})),
    ("cache_read_image_tokens", (_CACHE, {"image"})),
    ("cache_write_tokens", (_CACHE, {"write", "creation", "written"})),
    ("cache_read_tokens", (_CACHE, {"cached", "read", "hit"})),
    ("cache_read_tokens", (_CACHE, _INPUT)),
    (None, (_CACHE,)),
    ("reasoning_tokens", ({"reasoning", "thoughts", "thinking"},)),
    ("input_audio_tokens", ({"audio"}, _INPUT)),
    ("output_audio_tokens", ({"audio"}, _OUTPUT)),
    ("input_image_tokens", ({"image"}, _INPUT)),
    ("output_image_tokens", ({"image"}, _OUTPUT)),
    ("input_tokens", (_INPUT,)),
    ("output_tokens", (_OUTPUT,)),
)


@lru_cache(maxsize=4096)
def guessed_field(key: str) -> tuple[Field, Parser] | None:
    """The field that the attribute may hold, and a parser that gives None for a value of another shape."""
    if _KIND_KEY.search(key):
        return "kind", values.one_of(_KINDS)
    words = tuple(word.lower() for word in _WORD.findall(key))
    if any(map(str.isdecimal, words)):
        return None
    if any(words[-len(ending) :] == ending for ending in _MODEL_ENDINGS):
        return "model", _model
    named = set(words)
    if words[-1:] == ("cost",) and named <= _WORDS_OF_A_CALLS_COST:
        return "cost", _dollars
    if named & _NOT_A_CALLS_COUNT:
        return None
    if words[-1:] == ("usage",) or words[-2:] in (("usage", "metadata"), ("usage", "object")):
        return "provider_usage", _usage
    if named & {"token", "tokens"}:
        field = next((field for field, needed in _COUNTS if all(named & one_of for one_of in needed)), None)
        return (field, _count) if field else None
    return None


def _model(value: Any) -> str | None:
    name = values.model_name(value.strip('"')) if type(value) is str else None
    return name if name and re.fullmatch(r"[\w./:@-]+", name) else None


def _count(value: Any) -> int | None:
    return values.count(value) if str(value).isdecimal() and len(str(value)) < 16 else None


def _dollars(value: Any) -> float | None:
    """A whole number is more likely cents or credits."""
    return value if type(value) is float and value > 0 else None


def _usage(value: Any) -> Any:
    try:
        return usage_in(value)
    except ValueError:
        return None
