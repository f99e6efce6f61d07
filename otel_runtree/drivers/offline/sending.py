"""Writes a command's items to a sink in order, retries as `sinks/retry.py` says, and reports each error once."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence

from otel_runtree.model.finished import Feedback, FinishedTrace
from otel_runtree.sinks import retry
from otel_runtree.sinks.base import Forgotten, Refused, Sink, StoresFeedback, Unavailable
from otel_runtree.sinks.lines import PipeClosed

# A target can give a different reason for every item that it refuses, which would flood the terminal.
_MAX_MESSAGES = 10


class Sender:
    """Writes to one sink. A sink that stays unavailable is given up, so that the others are not kept waiting."""

    def __init__(self, name: str, sink: Sink, on_error: Callable[[str], object]) -> None:
        self.name, self.sink = name, sink
        self.sent = self.failed = self.forgotten = self.scores_kept = 0
        self.is_given_up = self.is_pipe_closed = False
        self._on_error = on_error
        self._reported: set[str] = set()

    def send(self, trace: FinishedTrace) -> None:
        if self.is_given_up:
            self.failed += not self.is_pipe_closed
            return
        try:
            self._write(trace)
        except Forgotten:
            self.forgotten += 1
        except PipeClosed:
            self.is_given_up = self.is_pipe_closed = True
        except Exception as error:
            self.failed += 1
            self.is_given_up = retry.is_retryable(error)
            self._report_once(
                str(error) if isinstance(error, Refused | Unavailable) else f"{self.name} failed: {error!r}"
            )
        else:
            self.sent += 1

    def send_feedback(self, feedback: Sequence[Feedback]) -> None:
        assert isinstance(self.sink, StoresFeedback)
        try:
            self.sink.write_feedback(feedback)
        except (Refused, Unavailable) as error:
            self._report_once(str(error))
        else:
            self.scores_kept += len(feedback)

    def close(self) -> None:
        if close := getattr(self.sink, "close", None):
            close()

    def _write(self, trace: FinishedTrace) -> None:
        for attempt in range(1, retry.COMMAND_ATTEMPTS + 1):
            try:
                self.sink.write(trace)
                return
            except Exception as error:
                if not retry.is_retryable(error) or attempt == retry.COMMAND_ATTEMPTS:
                    raise
                time.sleep(max(retry.backoff(attempt), retry.retry_after(error)))

    def _report_once(self, message: str) -> None:
        if message not in self._reported and (self.is_given_up or len(self._reported) < _MAX_MESSAGES):
            self._reported.add(message)
            self._on_error(message)
