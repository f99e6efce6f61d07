"""Delivery for a conversion: in order, with a few retries, and with each kind of failure said once."""

from __future__ import annotations

import random
import time
from collections.abc import Callable

from otel_runtree.finished import FinishedTrace
from otel_runtree.sinks.base import Refused, Sink, Unavailable
from otel_runtree.sinks.folder import FolderSink
from otel_runtree.sinks.lines import LinesSink, PipeClosed, StdoutSink

PAUSES = (0.25, 0.5, 1.0, 2.0)
_LONGEST_PAUSE = 30.0
_MAX_MESSAGES = 10


class Sender:
    """Writes to one sink. A sink that stays unavailable is given up, so that the others are not kept waiting."""

    def __init__(self, name: str, sink: Sink, on_error: Callable[[str], object]) -> None:
        self.name, self.sink = name, sink
        self.sent = self.failed = 0
        self.is_given_up = self.is_pipe_closed = False
        self._on_error = on_error
        self._reported: set[str] = set()
        self._pauses = () if isinstance(sink, FolderSink | LinesSink | StdoutSink) else PAUSES

    def send(self, trace: FinishedTrace) -> None:
        if self.is_given_up:
            self.failed += not self.is_pipe_closed
            return
        try:
            self._write(trace)
        except PipeClosed:
            self.is_given_up = self.is_pipe_closed = True
        except Exception as error:
            self.failed += 1
            self.is_given_up = not isinstance(error, Refused)
            self._report_once(
                str(error) if isinstance(error, Refused | Unavailable) else f"{self.name} failed: {error!r}"
            )
        else:
            self.sent += 1

    def close(self) -> None:
        if close := getattr(self.sink, "close", None):
            close()

    def _write(self, trace: FinishedTrace) -> None:
        for pause in self._pauses:
            try:
                return self.sink.write(trace)
            except Unavailable as error:
                time.sleep(min(error.retry_after or pause * random.uniform(0.75, 1.25), _LONGEST_PAUSE))
        return self.sink.write(trace)

    def _report_once(self, message: str) -> None:
        if message not in self._reported and (self.is_given_up or len(self._reported) < _MAX_MESSAGES):
            self._reported.add(message)
            self._on_error(message)
