"""Chooses between two records of one call. The fuller wins, since an exporter may cut or withhold what one holds."""

from __future__ import annotations

import re
from typing import Any

from otel_runtree.dialects.message import CUT_MARK
from otel_runtree.dialects.payload import LONGEST_CUT_NOTICE, decoded, salvaged
from otel_runtree.dialects.values import present
from otel_runtree.model.span import Attributes

# What an exporter puts in the place of the rest, such as `...` or `...[TRUNCATED: original length 15493]`.
_CUT_NOTICE = re.compile(rf"(?i)(?:\.\.\.|…)? ?[\[(<]?truncated[^\n]*$|(?:{re.escape(CUT_MARK)}|\.\.\.|…)$")
# Nobody limits an attribute to fewer characters than this.
_LOWEST_LIMIT = 100


def is_cut_from(text: str, whole: str) -> bool:
    """True if the text is what a length limit has left of a longer one."""
    if text == whole:
        return False
    notice = _CUT_NOTICE.search(text, max(0, len(text) - LONGEST_CUT_NOTICE))
    kept = text[: notice.start()] if notice else text
    # Without a notice, a short text that begins a longer one is more likely another value, as with models' names.
    return (bool(notice) or len(text) >= _LOWEST_LIMIT) and 0 < len(kept) < len(whole) and whole.startswith(kept)


def fuller_text(own: str, other: str) -> str:
    return other if not own or is_cut_from(own, other) else own


def fuller_attributes(own: Attributes, other: Attributes) -> Attributes:
    """The attributes of both records. Where both have one, `own` wins unless its value is withheld or cut short."""
    return other | {key: value for key, value in own.items() if key not in other or not _is_poorer(value, other[key])}


def _is_poorer(value: Any, other: Any) -> bool:
    if value == other or present(other) is None:
        return False
    if present(value) is None:
        return True
    if type(value) is not str:
        return False
    if _is_cut_json(value):
        return not _is_cut_json(other) or len(other) > len(value)
    return type(other) is str and is_cut_from(value, other)


def _is_cut_json(value: Any) -> bool:
    return type(value) is str and decoded(value) is value and salvaged(value) is not None
