"""JSON as emitters really write it."""

from __future__ import annotations

import json
from typing import Any

import msgspec

_decode = msgspec.json.Decoder().decode


def loads(text: str | bytes) -> Any:
    """Parse JSON, or raise ValueError.

    Python and JavaScript emitters also write NaN and half surrogate pairs, which only the slower standard parser takes.
    """
    try:
        try:
            return _decode(text)
        except ValueError:
            return json.loads(text)
    except RecursionError:
        raise ValueError("JSON is nested too deeply") from None


def mend_surrogates(text: str) -> str:
    """Replace each half of a surrogate pair, which no encoder accepts, with U+FFFD."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
