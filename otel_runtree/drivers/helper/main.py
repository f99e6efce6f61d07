"""The helper process. It has the role of engine already, and its standard input holds what the engine needs."""

from __future__ import annotations

import gc
import logging
import os
import pickle
import signal
import sys
from collections import deque

from otel_runtree.drivers.live.counts import describe_error, log
from otel_runtree.drivers.live.untraced import untraced
from otel_runtree.drivers.spool.spool import Spool
from otel_runtree.drivers.spool.status import Status, publish, read_status
from otel_runtree.model.jsontext import mend_surrogates

# An agent collects the records several times a second, and each kind of trouble is logged only now and then.
_MAX_LOG_RECORDS, _MAX_LOG_LENGTH = 50, 4000
# A target's thread gives up the GIL at each system call. With Python's 5 ms it would fall behind the conversions.
_SWITCH_INTERVAL = 0.0005
# An engine that publishes nothing for this many seconds hangs, perhaps in the user's redactor, and the alarm ends it.
# If its agents are still there they start another, which sets aside a trace that keeps doing this.
_HANGS_AFTER = 660


class _SharedLog(logging.Handler):
    """Keeps the latest records for the status, from which an agent passes them to its own logger."""

    def __init__(self, earlier: Status) -> None:
        super().__init__()
        self._count, self._records = earlier.logged, deque(earlier.log, _MAX_LOG_RECORDS)

    def emit(self, record: logging.LogRecord) -> None:
        self._records.append((record.levelno, mend_surrogates(self.format(record)[:_MAX_LOG_LENGTH])))
        self._count += 1

    def add_to(self, status: Status) -> None:
        assert self.lock
        with self.lock:
            status.logged, status.log = self._count, list(self._records)


def main() -> None:
    spool = Spool(pickle.load(sys.stdin.buffer))
    if (earlier := read_status(spool)).has_ended:
        return
    log.addHandler(shared_log := _SharedLog(earlier))
    log.setLevel(logging.INFO)
    sys.setswitchinterval(_SWITCH_INTERVAL)
    signal.signal(signal.SIGALRM, signal.SIG_DFL)

    def before_publishing(status: Status) -> None:
        signal.alarm(_HANGS_AFTER)
        shared_log.add_to(status)

    try:
        signal.alarm(_HANGS_AFTER)
        # These are imported here so that a failure reaches the agent's log.
        from otel_runtree.drivers.helper.config import resolve_config
        from otel_runtree.drivers.helper.engine import Engine
        from otel_runtree.prices import load_price_table

        given, sees_starts = pickle.load(sys.stdin.buffer)
        with untraced():
            config = resolve_config((), given, sees_starts=sees_starts)
            load_price_table()
            gc.freeze()
            Engine(config, spool, before_publishing).run()
    except BaseException as error:
        log.warning("The helper process has failed: %s", describe_error(error))
        shared_log.add_to(status := read_status(spool))
        publish(spool, status)
        os._exit(1)
    # A user's module may have left threads or exit handlers, which are not meant for this process.
    os._exit(0)
