"""A worker process. It turns stored chunks into packed items, and knows nothing of the journal or the targets.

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
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from msgspec import Struct, field

from otel_runtree.drivers.live.compact import Compactor
from otel_runtree.drivers.live.counts import describe
from otel_runtree.drivers.live.journal import codec
from otel_runtree.drivers.live.release import Release, Releaser, TraceVisibility
from otel_runtree.drivers.live.store import LastRelease, StoredTrace
from otel_runtree.drivers.sidecar.allocator import return_freed_memory
from otel_runtree.model.finished import narrowed
from otel_runtree.model.settings import resolve
from otel_runtree.pipeline.build import ItemBuilder, ItemSettings
from otel_runtree.prices import load_price_table

# In seconds: how long a busy worker may outlive a sidecar that was killed.
_PARENT_CHECK_EVERY = 0.5
_HIGHEST_OOM_SCORE = "1000"


class TraceHeader(Struct):
    trace_id: str
    is_large: bool
    written: LastRelease = field(default_factory=LastRelease)
    is_remainder: bool = False


class Outcome(Struct):
    release: Release | None = None
    """None if the trace waits for a missing parent, or is damaged. The item is not in it, but in the fields below."""
    damage: str | None = None
    item_id: str = ""
    item: bytes = b""
    item_with_spans: bytes = b""
    item_with_kept: bytes = b""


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
        releaser = Releaser(builder, TraceVisibility())
        # The price table is loaded before the worker says that it is ready. Otherwise loading it would be part of the
        # first conversion, and a kill during that time would be counted against that trace.
        load_price_table()
        answer = None
        while True:
            pickle.dump(answer, replies)
            replies.flush()
            del answer
            answer = [_convert(releaser, receive) for _ in range(receive())]
    os._exit(0)


def _end_with_parent(parent: int) -> None:
    """An idle worker ends when its pipe does. This ends one that is in the middle of a conversion."""
    while os.getppid() == parent:
        time.sleep(_PARENT_CHECK_EVERY)
    os._exit(0)


def _convert(releaser: Releaser, receive: Callable[[], Any]) -> Outcome:
    header: TraceHeader = receive()
    stored, damage = StoredTrace([], header.written, header.is_remainder), None
    compactor = Compactor() if header.is_large else None
    while isinstance(packed := receive(), bytes):
        try:
            stored.entries += (
                compactor.compact(entry) if compactor else entry for entry in codec.unpack_entries(packed)
            )
        except codec.DECODE_ERRORS as error:
            damage = str(error)
    if damage:
        return Outcome(damage=damage)
    reason: str = packed
    try:
        release = releaser.release(header.trace_id, reason, stored, may_wait=lambda: True)
        del stored, compactor
        if not (release and (finished := release.finished)):
            return Outcome(release)
        release.finished = None
        with_spans = codec.pack(narrowed(finished, spans=True)) if finished.spans else b""
        with_kept = codec.pack(narrowed(finished, kept=True)) if finished.kept else b""
        return Outcome(release, None, finished.item.id, codec.pack(narrowed(finished)), with_spans, with_kept)
    except BaseException as error:  # Even a predicate's sys.exit() is only that trace's failure.
        return Outcome(Release(header.trace_id, reason, LastRelease(), error=describe(error)))
