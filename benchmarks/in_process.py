"""What the processor costs an agent, beside the SDK's BatchSpanProcessor with OTLP encoding."""

import compileall
import gc
import json
import pickle
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import psutil
from opentelemetry import trace
from opentelemetry.sdk.trace import IdGenerator, SpanLimits, TracerProvider

import otel_runtree
from benchmarks.cold_agent import stock_processor
from benchmarks.latency import Arrivals, paced
from benchmarks.row import Row
from benchmarks.traffic import SUPPORT_DESK, TRIP_PLANNER, Capture, capture, check, replaying_loop
from otel_runtree.model.span import Span
from otel_runtree.otlp.otlp_proto import decode_traces
from tests.drivers.live.agents import helpers_of

CAPTURE, DESK_CAPTURE = "pydantic-ai", "langgraph-openinference"
TRACES, ROUNDS = 100, 15
LOOPS, LOOP_CALLS = 2, 100
# Pydantic AI reports its own costs, so its capture would never load the price table.
COLD_CAPTURE, COLD_TRACES = "openai-agents-openinference", 20
# The latency is measured at this share of the rate that the helper can keep up.
LATENCY_LOAD = 0.1
PEER = "BatchSpanProcessor"


class _GivenIds(IdGenerator):
    def generate_trace_id(self):
        return int(self.span.trace_id, 16)

    def generate_span_id(self):
        return int(self.span.span_id, 16)


def measure() -> list[Row]:
    planner = _costs(
        "the trip planner", partial(_spans, capture(CAPTURE)), TRACES, partial(check, scenario=TRIP_PLANNER)
    )
    desk = capture(DESK_CAPTURE, SUPPORT_DESK)
    loop = f"a loop of {LOOP_CALLS} calls that replays its history"
    return [
        *planner,
        *_costs("the support desk", partial(_spans, desk), TRACES, partial(check, scenario=SUPPORT_DESK)),
        *_costs(loop, partial(replaying_loop, LOOP_CALLS), LOOPS, _check_loops),
        _latency(traces_a_second=LATENCY_LOAD * 1e6 / planner[-1].ours / capture(CAPTURE).spans),
    ]


def cold_start() -> list[Row]:
    # As pip does on install.
    for package in ("otel_runtree", "genai_prices"):
        compileall.compile_dir(Path(find_spec(package).origin).parent, quiet=1)
    ours, peer = zip(*((_cold_agent(is_ours=True), _cold_agent(is_ours=False)) for _ in range(ROUNDS)), strict=True)

    helper_mb = statistics.median(result["helper_mb"] for result in ours)

    def row(name: str, figure: str, unit: str, goal: str = "") -> Row:
        return Row.of_rounds(name, *([result[figure] for result in side] for side in (ours, peer)), unit, PEER, goal)

    return [
        row("Longest stall of an asyncio loop from a cold start", "stall_ms", "ms", "at most 1x"),
        row("Importing and making the processor", "start_ms", "ms of CPU"),
        row("Growth of the agent's resident memory, from before the import", "growth_mb", "MB", "at most 15 MB"),
        Row(
            "The helper's resident memory",
            helper_mb,
            statistics.median(one["memory_mb"] for one in peer),
            "MB",
            f"the agent with {PEER}",
            "",
        ),
        *_imports(),
    ]


def _cold_agent(*, is_ours: bool) -> dict[str, float]:
    traces = [
        [(span.span_id, span.parent_id, span.name, span.attributes, span.start_ns, span.end_ns) for span in spans]
        for spans in (_spans(capture(COLD_CAPTURE)) for _ in range(COLD_TRACES))
    ]
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "benchmarks.cold_agent", *([folder] if is_ours else [])]
        figures = json.loads(subprocess.check_output(command, input=pickle.dumps(traces)))
        check((file.read_bytes() for file in Path(folder).iterdir()), COLD_TRACES * is_ours)
    return figures


def _spans(source: Capture) -> list[Span]:
    return decode_traces(source.fresh()[1]).records


def _check_loops(items, expected: int) -> None:
    items = list(map(json.loads, items))
    assert len(items) == expected
    for item in items:
        assert item["complete"], item["id"]
        assert item["usage"]["cost_usd"] > 0, item["id"]
        assert len(item["conversation"]) == 2 * LOOP_CALLS + 1, item["id"]


def _costs(what: str, make: Callable[[], list[Span]], traces: int, check_items: Callable) -> list[Row]:
    """The CPU of the agent's process, and that of the helper. The first round only warms both processors up."""
    with tempfile.TemporaryDirectory() as folder:
        ours, stock = otel_runtree.RunTreeSpanProcessor(folder), stock_processor()
        cost = partial(_cost_per_span, *helpers_of(), make, traces)
        rounds = [(cost(ours), cost(ours, starts_empty=True), cost(stock)) for _ in range(ROUNDS + 1)]
        ours.shutdown()
        stock.shutdown()
        check_items((file.read_bytes() for file in Path(folder).iterdir()), 2 * traces * (ROUNDS + 1))
    (full, helper), (empty, _), (peer, _) = (zip(*side, strict=True) for side in zip(*rounds[1:], strict=True))
    return [
        Row.of_rounds(f"The agent's CPU per span, {what}", full, peer, "µs", PEER, "at most 0.25x"),
        Row.of_rounds("The same, if spans get their attributes at their end", empty, peer, "µs", PEER, "at most 0.25x"),
        Row.of_rounds(f"The helper's CPU per span, {what}", helper, peer, "µs", PEER, ""),
    ]


def _sdk_trace(spans: list[Span], *, starts_empty: bool = False) -> tuple[str, list]:
    """A trace as the SDK's own spans, and the order in which a processor is told of their starts and ends.

    A recording does not say which attributes a span had at its start. So it has all of them then, or none.
    """
    ids = _GivenIds()
    limits = SpanLimits(max_span_attributes=SpanLimits.UNSET)  # As `attach` sets it.
    provider = TracerProvider(id_generator=ids, shutdown_on_exit=False, span_limits=limits)
    tracers = {scope: provider.get_tracer(scope or "agent") for scope in {span.origin.scope_name for span in spans}}
    made, calls = {}, []
    for span in sorted(spans, key=lambda span: span.start_ns):
        ids.span = span
        parent = trace.set_span_in_context(made[span.parent_id]) if span.parent_id else None
        made[span.span_id] = live = tracers[span.origin.scope_name].start_span(
            span.name, parent, attributes=span.attributes, start_time=span.start_ns
        )
        for event in span.events:
            live.add_event(event.name, event.attributes, event.time_ns)
        live.set_status(trace.StatusCode(span.status))
        live.end(span.end_ns)
        start = tracers[span.origin.scope_name].start_span(span.name, parent) if starts_empty else live
        calls += [(span.start_ns, True, start), (span.end_ns, False, live._readable_span())]
    return spans[0].trace_id, [call[1:] for call in sorted(calls, key=lambda call: call[0])]


def _tell(processor, calls) -> None:
    for is_start, span in calls:
        if is_start:
            processor.on_start(span, None)
        else:
            processor.on_end(span)


def _cost_per_span(
    helper: psutil.Process, make: Callable[[], list[Span]], traces: int, processor, *, starts_empty: bool = False
) -> list[float]:
    """For this process and the helper. The spans are made beforehand, so the SDK's own work counts for neither side."""

    def cpu_times() -> tuple[float, float]:
        return time.process_time(), sum(helper.cpu_times()[:2])

    calls = [call for _ in range(traces) for call in _sdk_trace(make(), starts_empty=starts_empty)[1]]
    gc.collect()
    before = cpu_times()
    _tell(processor, calls)
    assert processor.force_flush() is not False
    return [(end - start) * 2e6 / len(calls) for start, end in zip(before, cpu_times(), strict=True)]


def _latency(traces_a_second: float) -> Row:
    traces = [_sdk_trace(_spans(capture(CAPTURE))) for _ in range(int(traces_a_second * 15))]
    with tempfile.TemporaryDirectory() as folder:
        processor, arrivals = otel_runtree.RunTreeSpanProcessor(folder), Arrivals(Path(folder))
        processor.force_flush()  # This waits for the helper to start.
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
    }
    timer = "import time; started = time.process_time(); {}; print(time.process_time() - started)"
    times = {statement: [] for statement in statements}
    for _ in range(ROUNDS):
        for statement, seconds in times.items():
            seconds.append(float(subprocess.check_output([sys.executable, "-c", timer.format(statement)])))
    (peer, peers_time), *ours = ((statement, statistics.median(seconds) * 1000) for statement, seconds in times.items())
    return [
        Row(statement, time_ms, peers_time, "ms of CPU", peer, statements[statement]) for statement, time_ms in ours
    ]
