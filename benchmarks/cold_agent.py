"""An asyncio agent in a fresh process, which plays the traces on its standard input through the SDK.

It writes items to the folder that it is given, and with none it uses the stock processor. It imports nothing else of
the benchmarks, since whatever is loaded beforehand would not count towards the cold start.
"""

import asyncio
import json
import os
import pickle
import sys
import time

import psutil
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter, SpanExportResult

_TICK, _BETWEEN_TRACES = 0.001, 0.02
# With its default of 2,048 the stock processor would drop part of a burst, and so do less work.
_MAX_QUEUE = 65_536


def stock_processor() -> BatchSpanProcessor:
    """It does the stock exporter's work without the network."""
    from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans

    class Encoding(SpanExporter):
        def export(self, spans):
            encode_spans(spans).SerializeToString()
            return SpanExportResult.SUCCESS

    return BatchSpanProcessor(Encoding(), max_queue_size=_MAX_QUEUE)


async def _play(tracer: trace.Tracer, spans: list[tuple]) -> None:
    started = {}
    for span_id, parent_id, name, attributes, start_ns, _ in sorted(spans, key=lambda span: span[4]):
        parent = parent_id and trace.set_span_in_context(started[parent_id])
        started[span_id] = tracer.start_span(name, parent, attributes=attributes, start_time=start_ns)
        await asyncio.sleep(_TICK)
    for span_id, *_, end_ns in sorted(spans, key=lambda span: span[5]):
        started[span_id].end(end_ns)
        await asyncio.sleep(_TICK)


async def _note_stalls(stalls: list[float]) -> None:
    while True:
        due = time.perf_counter() + _TICK
        await asyncio.sleep(_TICK)
        stalls.append(time.perf_counter() - due)


async def _run(processor, traces: list[list[tuple]]) -> dict[str, float]:
    provider, stalls = TracerProvider(), []
    provider.add_span_processor(processor)
    tracer = provider.get_tracer("agent")
    watcher = asyncio.create_task(_note_stalls(stalls))
    await _play(tracer, traces[0])
    await asyncio.to_thread(processor.force_flush)
    for spans in traces[1:]:
        await _play(tracer, spans)
        await asyncio.sleep(_BETWEEN_TRACES)
    await asyncio.to_thread(processor.force_flush)
    watcher.cancel()
    figures = {"stall_ms": max(stalls) * 1000, "memory_mb": _resident_mb(psutil.Process())}
    name, processes = f"otel-runtree helper of {os.getpid()}", psutil.process_iter(["cmdline"])
    return figures | {"helper_mb": sum(_resident_mb(one) for one in processes if name in (one.info["cmdline"] or ()))}


def _resident_mb(process: psutil.Process) -> float:
    return process.memory_info().rss / 1e6


def main() -> None:
    traces = pickle.load(sys.stdin.buffer)
    memory_before, started = _resident_mb(psutil.Process()), time.process_time()
    if sys.argv[1:]:
        from otel_runtree import RunTreeSpanProcessor

        processor = RunTreeSpanProcessor(sys.argv[1])
    else:
        processor = stock_processor()
    figures = {"start_ms": (time.process_time() - started) * 1000} | asyncio.run(_run(processor, traces))
    json.dump(figures | {"growth_mb": figures["memory_mb"] - memory_before}, sys.stdout)


if __name__ == "__main__":
    main()
