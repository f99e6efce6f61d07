"""All that the agent's threads touch."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from typing import Any

STARTED, ENDED, LOGGED = range(3)


class Inbox(deque[tuple[int, Any]]):
    """Append an event, then call `attend` if `len(inbox) > inbox.alarm`.

    That one comparison stands for every rare case. The alarm is the queue's limit while the worker is awake, and zero
    while it sleeps, after a fork and after shutdown.
    """

    __slots__ = ("alarm", "attend")

    def __init__(self, attend: Callable[[], None]) -> None:
        super().__init__()
        self.alarm = 0
        self.attend = attend

    def offer(self, kind: int, subject: Any) -> None:
        self.append((kind, subject))
        if len(self) > self.alarm:
            self.attend()


def trace_id_of(kind: int, subject: Any) -> int:
    trace_id: int = (subject.log_record if kind == LOGGED else subject.context).trace_id
    return trace_id
