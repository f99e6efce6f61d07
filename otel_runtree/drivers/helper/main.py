"""The helper process. Its standard input holds the agent's import path, and then what the engine needs."""

from __future__ import annotations

import gc
import logging
import os
import pickle
import sys
from collections import deque

from otel_runtree.drivers.live.counts import describe, log
from otel_runtree.drivers.live.untraced import untraced
from otel_runtree.drivers.spool.spool import Role, Spool
from otel_runtree.drivers.spool.status import Status, publish, read_status
from otel_runtree.model.jsontext import mend_surrogates

# An agent collects the records several times a second, and each kind of trouble is logged only now and then.
_MAX_LOG_RECORDS, _MAX_LOG_LENGTH = 50, 4000
# A target's thread gives up the GIL at each system call. With Python's 5 ms it would fall behind the conversions.
_SWITCH_INTERVAL = 0.0005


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
    spool.take_role(Role.ENGINE, wait=True)
    if (earlier := read_status(spool)).has_ended:
        return
    log.addHandler(shared_log := _SharedLog(earlier))
    log.setLevel(logging.INFO)
    sys.setswitchinterval(_SWITCH_INTERVAL)
    try:
        # These take most of a second to import. By now the role is taken, so nobody starts a second helper meanwhile.
        from otel_runtree.drivers.helper.config import resolve_config
        from otel_runtree.drivers.helper.engine import Engine
        from otel_runtree.prices import load_price_table

        given, sees_starts = pickle.load(sys.stdin.buffer)
        with untraced():
            config = resolve_config((), given, sees_starts=sees_starts)
            load_price_table()
            gc.freeze()
            Engine(config, spool, shared_log.add_to).run()
    except BaseException as error:
        log.warning("The helper process has failed: %s", describe(error))
        shared_log.add_to(status := read_status(spool))
        publish(spool, status)
        os._exit(1)
    # A user's module may have left threads or exit handlers, which are not meant for this process.
    os._exit(0)
