"""Lifts the SDK's default caps on a span's attributes and events.

A long conversation exceeds them, and the span then loses its model, its output or its first messages. The SDK has no
public way to change the caps of a provider that exists, so this changes the private object that the provider shares
with its tracers and spans. It is the only place where we change anything of the SDK's.
"""

from __future__ import annotations

import os

_DEFAULT_CAP = 128
# Each cap is lifted unless one of its variables is set, or the provider was given another number.
_CAPS = {
    "max_span_attributes": ("OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT", "OTEL_ATTRIBUTE_COUNT_LIMIT"),
    "max_event_attributes": ("OTEL_EVENT_ATTRIBUTE_COUNT_LIMIT", "OTEL_ATTRIBUTE_COUNT_LIMIT"),
    "max_events": ("OTEL_SPAN_EVENT_COUNT_LIMIT",),
}


def lift_caps_of_provider(provider: object) -> None:
    _lift(getattr(provider, "_span_limits", None))


def lift_caps_through_span(span: object) -> None:
    """For a processor that was added by hand, and so never sees its provider. The span has only just started."""
    if _lift(getattr(span, "_limits", None)) and hasattr(attributes := getattr(span, "_attributes", None), "maxlen"):
        attributes.maxlen = span._limits.max_span_attributes  # type: ignore[attr-defined, union-attr]


def _lift(limits: object) -> bool:
    capped = [cap for cap in _CAPS if getattr(limits, cap, None) == _DEFAULT_CAP]
    lifted = [cap for cap in capped if os.environ.keys().isdisjoint(_CAPS[cap])]
    for cap in lifted:
        setattr(limits, cap, None)
    return bool(lifted)
