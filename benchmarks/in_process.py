"""What the processor costs an agent, beside the SDK's BatchSpanProcessor with OTLP encoding."""

import compileall
import gc
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.trace import IdGenerator, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter, SpanExportResult

import otel_runtree
from benchmarks.latency import Arrivals, paced
from benchmarks.row import Row
from benchmarks.traffic import capture, check
from otel_runtree.otlp.otlp_proto import decode_traces

CAPTURE = "pydantic-ai"
TRACES, ROUNDS = 100, 15
PEER = "BatchSpanProcessor"


class _Encoding(SpanExporter):
    """The stock exporter's work without the network."""

    def export(self, spans):
        encode_spans(spans).SerializeToString()
        return SpanExportResult.SUCCESS


class _GivenIds(IdGenerator):
    def generate_trace_id(self):
        return int(self.span.trace_id, 16)

    def generate_span_id(self):
        return int(self.span.span_id, 16)


def measure() -> list[Row]:
    on_thread, in_all = {"ours": [], "peer": []}, {"ours": [], "peer": []}
    with tempfile.TemporaryDirectory() as folder:
        processors = {"ours": otel_runtree.RunTreeSpanProcessor(folder), "peer": BatchSpanProcessor(_Encoding())}
        for _ in range(ROUNDS + 1):
            for name, processor in processors.items():
                thread, process = _cost_per_span(processor)
                on_thread[name].append(thread)
                in_all[name].append(process)
        for processor in processors.values():
            processor.shutdown()
        check((file.read_bytes() for file in Path(folder).iterdir()), TRACES * (ROUNDS + 1))
    thread, process = ([statistics.median(times[1:]) for times in both.values()] for both in (on_thread, in_all))
    return [
        Row("Time on the agent's thread per span", *thread, "µs", PEER, "at most 1x"),
        Row("All CPU per span in-process, to files", *process, "µs", f"{PEER} with OTLP encoding", "at most 1x"),
        _latency(traces_a_second=1e6 / process[0] / capture(CAPTURE).spans / 10),
        *_imports(),
    ]


def _sdk_trace() -> tuple[str, list]:
    """A fresh trace as the SDK's own spans, and the order in which a processor is told of their starts and ends."""
    trace_id, body, _ = capture(CAPTURE).fresh()
    ids = _GivenIds()
    spans = sorted(decode_traces(body).records, key=lambda span: span.start_ns)
    tracer = TracerProvider(id_generator=ids, shutdown_on_exit=False).get_tracer(spans[0].origin.scope_name)
    made, calls = {}, []
    for span in spans:
        ids.span = span
        parent = trace.set_span_in_context(made[span.parent_id]) if span.parent_id else None
        made[span.span_id] = live = tracer.start_span(
            span.name, parent, attributes=span.attributes, start_time=span.start_ns
        )
        for event in span.events:
            live.add_event(event.name, event.attributes, event.time_ns)
        live.set_status(trace.StatusCode(span.status))
        live.end(span.end_ns)
        calls += [(span.start_ns, True, live), (span.end_ns, False, live._readable_span())]
    return trace_id, [call[1:] for call in sorted(calls, key=lambda call: call[0])]


def _tell(processor, calls) -> None:
    for is_start, span in calls:
        if is_start:
            processor.on_start(span, None)
        else:
            processor.on_end(span)


def _cost_per_span(processor) -> tuple[float, float]:
    """The spans are made beforehand, so the SDK's own work counts for neither."""
    calls = [call for _ in range(TRACES) for call in _sdk_trace()[1]]
    gc.collect()
    process, thread = time.process_time(), time.thread_time()
    _tell(processor, calls)
    on_thread = time.thread_time() - thread
    assert processor.force_flush() is not False
    return on_thread * 2e6 / len(calls), (time.process_time() - process) * 2e6 / len(calls)


def _latency(traces_a_second: float) -> Row:
    traces = [_sdk_trace() for _ in range(int(traces_a_second * 15))]
    with tempfile.TemporaryDirectory() as folder:
        processor, arrivals = otel_runtree.RunTreeSpanProcessor(folder), Arrivals(Path(folder))
        for trace_id, calls in paced(traces, traces_a_second):
            _tell(processor, calls)
            arrivals.sent(trace_id)
        percentile = arrivals.percentile_99()
        processor.shutdown()
    return Row(
        f"Root's end to file in-process, p99, at {traces_a_second:.0f} traces/s",
        percentile,
        250,
        "ms",
        "the bound",
        "at most 1x",
    )


def _imports() -> list[Row]:
    statements = {
        "import opentelemetry.sdk.trace": "",
        "import otel_runtree": "at most 1.5x",
        "from otel_runtree import attach": "none; it includes the SDK",
    }
    # As pip does on install.
    compileall.compile_dir(Path(otel_runtree.__file__).parent, quiet=1)
    timer = "import time; started = time.process_time(); {}; print(time.process_time() - started)"
    times = {statement: [] for statement in statements}
    for _ in range(ROUNDS):
        for statement, seconds in times.items():
            seconds.append(float(subprocess.check_output([sys.executable, "-c", timer.format(statement)])))
    (peer, peers_time), *ours = ((statement, statistics.median(seconds) * 1000) for statement, seconds in times.items())
    return [
        Row(statement, time_ms, peers_time, "ms of CPU", peer, statements[statement]) for statement, time_ms in ours
    ]
