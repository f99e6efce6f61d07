from contextlib import contextmanager

from opentelemetry.sdk.trace.export import BatchSpanProcessor, SimpleSpanProcessor, SpanExportResult

from otel_runtree import RunTreeSpanExporter
from tests.drivers.live.agents import (
    agent,
    eventually,
    remote_parent,
    run,
    span_id,
    start_tool,
    tools_of,
    trace_id,
    tracer_with,
)


@contextmanager
def exporting(sink, **settings):
    exporter = RunTreeSpanExporter(sink, **settings)
    try:
        yield exporter, tracer_with(SimpleSpanProcessor(exporter))
    finally:
        exporter.shutdown()


def test_a_trace_cut_into_batches_is_one_item(kept):
    batches = BatchSpanProcessor(RunTreeSpanExporter(kept), max_export_batch_size=2, schedule_delay_millis=10)
    run(tracer_with(batches), "a", "b", "c", "d")
    item = kept.wait_for()
    batches.shutdown()
    assert (tools_of(item), item["complete"], len(kept.items)) == (["a", "b", "c", "d"], True, 1)


def test_a_trace_whose_root_never_comes_goes_out_after_the_quiet_spell(kept):
    with exporting(kept, idle_timeout=0.1) as (_, tracer), agent(tracer) as root:
        start_tool(tracer, "search").end()
        item = kept.wait_for()
    assert (item["id"], item["complete"], tools_of(item)) == (trace_id(root), False, ["search"])
    assert (kept.items[1]["id"], kept.items[1]["revision"], kept.items[1]["complete"]) == (item["id"], 2, True)


def test_a_flush_leaves_a_trace_with_no_root_open(kept):
    with exporting(kept) as (exporter, tracer), agent(tracer):
        start_tool(tracer, "search").end()
        assert exporter.force_flush()
        assert kept.items == []


def test_a_run_under_a_remote_parent_is_a_part(kept):
    with exporting(kept, gap_wait=0.05) as (_, tracer):
        with agent(tracer, remote_parent()) as top:
            start_tool(tracer, "search").end()
        assert kept.wait_for()["id"] == f"{trace_id(top)}-{span_id(top)}"


def test_spans_exported_twice_make_no_revision(kept):
    with exporting(kept) as (exporter, tracer):
        with agent(tracer) as root:
            (tool := start_tool(tracer, "search")).end()
        kept.wait_for()
        assert exporter.export([tool, root]) is SpanExportResult.SUCCESS
    assert (len(kept.items), exporter.stats()["skipped.nothing_new"]) == (1, 1)
    assert exporter.export([root]) is SpanExportResult.FAILURE


def test_a_dead_sink_gets_only_shutdown_timeout_whatever_the_caller_offers(kept):
    kept.fault = OSError("down")
    with exporting(kept, shutdown_timeout=0.2) as (exporter, tracer):
        run(tracer)
        eventually(lambda: kept.attempts)
        exporter.shutdown(timeout_millis=3_600_000)
    assert exporter.stats()["undelivered.kept"] == 1


def test_one_unreadable_span_costs_only_itself(kept):
    with exporting(kept) as (exporter, tracer):
        exporter.export([object()])
        run(tracer)
    assert (len(kept.items), exporter.stats()["dropped.unreadable"]) == (1, 1)
