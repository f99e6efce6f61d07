"""A trace for the log events that coding agents send while their tracing is off, which is their default."""

from __future__ import annotations

import hashlib

from otel_runtree.span import Attributes


def derived_trace_id(attributes: Attributes) -> str | None:
    """One id for each prompt of Claude Code and each conversation of Codex; None for any other record."""
    event = attributes.get("event.name")
    if not isinstance(event, str):
        return None
    if event.startswith("codex."):
        # Codex logs every streamed fragment. Only the last of a response tells anything.
        is_fragment = event.endswith("_event") and not attributes.keys() & {"input_token_count", "error.message"}
        group = None if is_fragment else attributes.get("conversation.id")
    else:
        group = attributes.get("prompt.id") if "event.sequence" in attributes or "session.id" in attributes else None
    return hashlib.blake2b(ascii(group).encode(), digest_size=16).hexdigest() if group else None
