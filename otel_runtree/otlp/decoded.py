"""What a decoder makes of one request, line or document."""

from __future__ import annotations

from msgspec import Struct

from otel_runtree.item import Item
from otel_runtree.span import Record, Unreadable

MAX_VALUE_DEPTH = 30
"""Levels of lists and maps in an attribute. Protobuf receivers refuse a whole request for a value much deeper."""

TOO_DEEP = f"it is nested more than {MAX_VALUE_DEPTH} levels deep"


class Decoded(Struct):
    records: list[Record] = []
    rejected: list[Unreadable] = []
    """One entry for each span or log record that had to be left out."""
    untraced: int = 0
    """Log records that name no trace, and so belong to no item."""
    items: list[Item] = []
    """Those that a file held ready-made."""
    other_signals: int = 0
    """Requests of metrics or profiles, which the Collector writes to the same file."""
