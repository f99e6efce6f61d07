"""A worker process. It converts the traces that it is sent.

Pickles travel over its standard input and output. It receives its settings and answers None. For each batch it then
receives the number of traces and, for each, a `TraceHeader`, the chunks and the reason. It answers with a list of
`Outcome`.
"""

from __future__ import annotations

import logging
import os
import pickle
import sys
import threading
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

from otel_runtree.drivers.live.conversion import convert
from otel_runtree.drivers.live.release import Releaser, Source
from otel_runtree.drivers.sidecar.allocator import return_freed_memory
from otel_runtree.model.settings import resolve
from otel_runtree.pipeline.build import ItemBuilder, ItemSettings
from otel_runtree.prices import load_price_table

# A busy worker may outlive a sidecar that was killed by this many seconds.
_PARENT_CHECK_EVERY = 0.5
_HIGHEST_OOM_SCORE = "1000"


def main() -> None:
    return_freed_memory()
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    # A user's predicate or redactor may print or read, and must not do so on the pipes.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2 if sys.stderr else os.open(os.devnull, os.O_WRONLY), 1)
    logging.basicConfig(format="otel-runtree: %(message)s")
    with suppress(OSError):  # When memory runs out, Linux should kill a worker and not the intake.
        Path("/proc/self/oom_score_adj").write_text(_HIGHEST_OOM_SCORE, "ascii")
    threading.Thread(target=_end_with_parent, args=(os.getppid(),), daemon=True).start()

    receive = partial(pickle.load, requests)
    with suppress(EOFError, pickle.UnpicklingError, BrokenPipeError):
        given, with_spans, keep_spans = receive()
        builder = ItemBuilder(resolve(ItemSettings, given), with_spans=with_spans, keep_spans=keep_spans)
        releaser = Releaser(builder, Source.SIDECAR)
        # The price table is loaded before the worker says that it is ready. Otherwise loading it would be part of the
        # first conversion, and a kill during that time would be counted against that trace.
        load_price_table()
        answer = None
        while True:
            pickle.dump(answer, replies)
            replies.flush()
            del answer
            answer = [convert(releaser, receive(), receive) for _ in range(receive())]
    os._exit(0)


def _end_with_parent(parent: int) -> None:
    """An idle worker ends when its pipe does. This ends one that is in the middle of a conversion."""
    while os.getppid() == parent:
        time.sleep(_PARENT_CHECK_EVERY)
    os._exit(0)
