"""Which attributes hold usage, and which hold no content. Both lists come from what the dialects declare."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import get_args

from otel_runtree.dialects.conventions import DIALECTS
from otel_runtree.dialects.conventions.runtree import ORIGINAL
from otel_runtree.dialects.fields import CostField, CountField, ExtraCountField, PayloadField
from otel_runtree.dialects.index import current_dialects
from otel_runtree.dialects.values import Member
from otel_runtree.model import jsontext
from otel_runtree.model.span import SOURCE_FORMAT, SOURCE_SPAN_ID, SOURCE_TRACE_ID, Attributes

_USAGE_FIELDS = {*get_args(CountField), *get_args(CostField), *get_args(ExtraCountField), "usage"}
_CONTENT_FIELDS = {*get_args(PayloadField), "task", "tags", "parameters"}

_DECLARED = [pair for dialect in DIALECTS for pair in dialect.declared_keys()]
_CONTENT = {key.name for field, key in _DECLARED if field in _CONTENT_FIELDS}
_USAGE = {key.name for field, key in _DECLARED if field in _USAGE_FIELDS} - _CONTENT
_USAGE_PREFIXES = tuple(prefix for dialect in DIALECTS for prefix in dialect.usage_prefixes)
_DESCRIPTIVE = {key.name for _, key in _DECLARED if not isinstance(key.parse, Member)} - _CONTENT
_DESCRIPTIVE_PATTERN = re.compile("|".join(pattern for dialect in DIALECTS for pattern in dialect.non_content))
_SOURCE_KEYS = (SOURCE_FORMAT, SOURCE_TRACE_ID, SOURCE_SPAN_ID)
_USAGE_INSIDE = {key: member for dialect in DIALECTS for key, member in dialect.usage_inside.items()}


def is_usage_key(key: str) -> bool:
    """True if a backend may add the attribute up as tokens or cost."""
    return key in _USAGE or key.startswith(_USAGE_PREFIXES)


def usage_attributes(attributes: Attributes) -> dict[str, str | None]:
    """The attributes that state usage. One whose JSON also holds content comes with that JSON, less the usage."""
    found: dict[str, str | None] = {}
    for key in attributes:
        if is_usage_key(key):
            found[key] = None
        elif key in _USAGE_INSIDE and isinstance(text := attributes[key], str):
            value = jsontext.parsed(text)
            if isinstance(value, dict) and value.pop(_USAGE_INSIDE[key], None) is not None:
                found[key] = jsontext.mend_surrogates(jsontext.dumps(value))
    return found


@lru_cache(maxsize=4096)
def is_non_content(key: str) -> bool:
    """True if the attribute is known to describe a call, and not to hold what was said in it."""
    key = key.removeprefix(ORIGINAL)
    return key in _DESCRIPTIVE or is_usage_key(key) or _DESCRIPTIVE_PATTERN.fullmatch(key) is not None


def is_declared(key: str) -> bool:
    """True if some dialect would read the attribute if it needed that field."""
    return current_dialects.get().declares(key) or is_usage_key(key) or key in _SOURCE_KEYS
