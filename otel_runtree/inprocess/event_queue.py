"""The queue of span starts, span ends and log records. It is all that the agent's own threads touch."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from typing import Any

STARTED, ENDED, LOGGED = range(3)


class EventQueue(deque[tuple[int, Any]]):
    """Append an event, then call `notify` if `len(events) > events.notify_above`.

    That one comparison covers every rare case, which keeps the agent's thread fast. The threshold is the queue's limit
    while the worker is polling. It is zero while the worker sleeps, after a fork and after shutdown.
    """

    __slots__ = ("notify", "notify_above")

    def __init__(self, notify: Callable[[], None]) -> None:
        super().__init__()
        self.notify_above = 0
        self.notify = notify

    def offer(self, kind: int, payload: Any) -> None:
        self.append((kind, payload))
        if len(self) > self.notify_above:
            self.notify()


def trace_id_of(kind: int, payload: Any) -> int:
    trace_id: int = (payload.log_record if kind == LOGGED else payload.context).trace_id or 0
    return trace_id
