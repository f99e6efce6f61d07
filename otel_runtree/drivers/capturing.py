"""`capture`, which gives a test the items of the runs inside a `with` block. It starts no thread and writes nothing."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any
from weakref import WeakKeyDictionary

from opentelemetry.sdk.trace import ReadableSpan

from otel_runtree.dialects.scores import for_other_traces, placed_by_response
from otel_runtree.drivers.inprocess.attach import global_tracer_provider
from otel_runtree.drivers.inprocess.current_case import CaseMarker
from otel_runtree.drivers.inprocess.logs import LogProcessor, join_logger_provider
from otel_runtree.drivers.inprocess.span_limits import lift_caps_of_provider
from otel_runtree.drivers.offline.building import By, ConvertSettings, build, jobs
from otel_runtree.drivers.offline.convert import ConvertError
from otel_runtree.drivers.offline.store import RecordStore
from otel_runtree.model.finished import FinishedTrace
from otel_runtree.model.item import Item
from otel_runtree.model.settings import reject_unknown, resolve
from otel_runtree.model.span import LogRecord, Unreadable
from otel_runtree.pipeline.build import ItemBuilder, ItemSettings
from otel_runtree.sources.sdk import read_log, read_span


class _Recorder(CaseMarker):
    """Records events for each open `with` block. A provider cannot remove a processor, so the blocks share one."""

    def __init__(self) -> None:
        self.blocks: dict[object, list[Any]] = {}

    def on_end(self, span: ReadableSpan) -> None:
        self.record(span)

    def record(self, span_or_log: Any) -> None:
        for events in list(self.blocks.values()):
            events.append(span_or_log)


_recorders: WeakKeyDictionary[Any, _Recorder] = WeakKeyDictionary()
_lock = threading.Lock()


@contextmanager
def capture(*, tracer_provider: Any = None, by: By = "trace", **settings: Any) -> Iterator[list[Item]]:
    """Yield a list, which holds the items of the block's runs when the block ends, even if it raised.

    It listens to `tracer_provider`, or else to the global one, which it installs if there is none. The settings are
    those of `convert`, but no run is sampled out unless `sample_rate` is given here.
    """
    reject_unknown(settings, ItemSettings)
    by = resolve(ConvertSettings, {"by": by}).by
    builder = ItemBuilder(resolve(ItemSettings, {"sample_rate": 1} | settings))
    recorder, block = _recorder_of(tracer_provider or global_tracer_provider()), object()
    items: list[Item] = []
    recorder.blocks[block] = []
    try:
        yield items
    finally:
        items += _items_of(recorder.blocks.pop(block), by, builder)


def _recorder_of(provider: Any) -> _Recorder:
    if not hasattr(provider, "add_span_processor"):
        raise TypeError(f"{type(provider).__name__} takes no span processors; give a tracer_provider from the SDK")
    with _lock:
        if provider not in _recorders:
            recorder = _Recorder()
            lift_caps_of_provider(provider)
            provider.add_span_processor(recorder)
            join_logger_provider(LogProcessor(recorder.record), getattr(provider, "resource", None))
            _recorders[provider] = recorder
        return _recorders[provider]


def _items_of(events: list[Any], by: By, builder: ItemBuilder) -> Iterator[Item]:
    records = [read_span(event) if isinstance(event, ReadableSpan) else read_log(event) for event in events]
    untraced = [record for record in records if isinstance(record, LogRecord) and not record.trace_id]
    records = [*(record for record in records if record.trace_id), *placed_by_response(untraced, records)]
    with closing(RecordStore()) as store:
        store.add([*records, *for_other_traces(records)], 0)
        for job in jobs(store, by, {}, builder):
            outcome = build(job, store, builder)
            if isinstance(outcome, Unreadable):
                raise ConvertError(outcome)
            if isinstance(outcome, FinishedTrace):
                yield outcome.item
