"""Roughly how many bytes the SDK's objects keep alive. This runs on the agent's thread, so it never raises."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

# The SDK spends about this much on a span or a log record apart from its texts, and on any other value.
_RECORD_OVERHEAD, _VALUE_OVERHEAD = 2000, 50


def span_memory(span: Any) -> int:
    size = _RECORD_OVERHEAD
    try:
        try:
            # The public properties take a lock and copy, which would cost more than all the rest.
            values, has_events_or_links = span._attributes._dict.values(), span._events._dq or span._links._dq
        except AttributeError:
            values, has_events_or_links = span.attributes.values(), True
        for value in values:
            if type(value) is str:
                size += value.__sizeof__()
            elif type(value) is not int:
                size += _value_memory(value)
        if has_events_or_links:
            size += _value_memory([part.attributes for part in (*span.events, *span.links)])
        if description := span._status._description:
            size += description.__sizeof__()
    except Exception:  # A span that cannot be read is reported by the worker.
        pass
    return size


def log_memory(emitted: Any) -> int:
    try:
        return _RECORD_OVERHEAD + _value_memory((emitted.log_record.body, emitted.log_record.attributes))
    except Exception:
        return _RECORD_OVERHEAD


def _value_memory(value: Any) -> int:
    if isinstance(value, (str, bytes, float, int)):
        return value.__sizeof__()
    if not isinstance(value, (tuple, list)):
        if not isinstance(value, Mapping):
            return _VALUE_OVERHEAD
        value = value.values()
    size = _VALUE_OVERHEAD
    for inner in value:
        size += inner.__sizeof__() if type(inner) is str else _value_memory(inner)
    return size
