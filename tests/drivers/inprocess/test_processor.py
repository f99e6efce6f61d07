import asyncio
import sqlite3
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from opentelemetry import context, trace
from opentelemetry.sdk.trace import TracerProvider, sampling
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from otel_runtree import RunTreeSpanProcessor
from otel_runtree.drivers.live.journal.database import FILE_NAME
from tests.drivers.live.agents import (
    AGENT,
    Kept,
    agent,
    codes_of,
    eventually,
    items_in,
    remote_parent,
    run,
    span_id,
    start_tool,
    tools_of,
    trace_id,
    tracer_with,
)


def stored_chunks(state):
    with closing(sqlite3.connect(state / "slot-0" / FILE_NAME)) as journal:
        return journal.execute("SELECT count(*) FROM chunks").fetchone()[0]


def test_the_item_is_written_while_the_process_goes_on(watch, tmp_path):
    _, tracer = watch(tmp_path)
    name = run(tracer, "search", "book")
    item = eventually(lambda: items_in(tmp_path))[name]
    assert (item["complete"], item["revision"], tools_of(item)) == (True, 1, ["search", "book"])


def test_neither_a_quiet_spell_nor_a_flush_cuts_a_trace_whose_root_is_open(watch, kept):
    processor, tracer = watch(kept, idle_timeout=0, gap_wait=0)
    with agent(tracer):
        start_tool(tracer, "first").end()
        time.sleep(0.2)
        assert processor.force_flush()
        assert kept.items == []
        start_tool(tracer, "second").end()
    assert tools_of(kept.wait_for()) == ["first", "second"]


def test_a_child_that_ends_after_its_root_makes_the_next_revision(watch, kept):
    _, tracer = watch(kept, gap_wait=0.1)
    with agent(tracer):
        slow = start_tool(tracer, "slow")
    first = kept.wait_for()
    assert (first["revision"], first["complete"], first["run_tree"][1]["status"]) == (1, False, None)
    slow.end()
    second = kept.wait_for(2)
    assert (second["id"], second["revision"], second["complete"]) == (first["id"], 2, True)


def test_a_child_that_starts_after_its_root_joins_the_item(watch, kept):
    _, tracer = watch(kept)
    with agent(tracer) as root:
        start_tool(tracer, "early").end()
    kept.wait_for()
    start_tool(tracer, "late", root).end()
    assert tools_of(kept.wait_for(2)) == ["early", "late"]


def test_a_span_of_a_forgotten_trace_does_not_replace_its_item(watch, tmp_path):
    processor, tracer = watch(tmp_path, state=tmp_path / "state", retention=0)
    with agent(tracer) as root:
        start_tool(tracer, "early").end()
    eventually(lambda: items_in(tmp_path))
    eventually(lambda: not stored_chunks(tmp_path / "state"))
    (late := start_tool(tracer, "late", root)).end()
    assert processor.force_flush()
    items = items_in(tmp_path)
    part = items[f"{trace_id(root)}-{span_id(late)}"]
    assert (tools_of(items[trace_id(root)]), tools_of(part), part["trace_id"]) == (["early"], ["late"], trace_id(root))


def test_a_run_under_a_remote_parent_is_a_complete_part(watch, kept):
    _, tracer = watch(kept)
    with agent(tracer, remote_parent()) as top:
        start_tool(tracer, "search").end()
    item = kept.wait_for()
    assert (item["id"], item["complete"]) == (f"{trace_id(top)}-{span_id(top)}", True)


def test_a_consumer_in_the_same_process_that_never_ends_does_not_hold_the_item_back(watch, kept):
    _, tracer = watch(kept, gap_wait=0.1)
    with agent(tracer) as root:
        tracer.start_span("consume", remote_parent(root.get_span_context().trace_id))
    assert kept.wait_for()["id"] == trace_id(root)


def test_a_root_that_never_ends_is_written_at_the_age_cap_and_revised_if_it_does(watch, kept):
    _, tracer = watch(kept, max_age=0.2, retention=0)
    with agent(tracer) as root:
        start_tool(tracer, "search").end()
        assert (kept.wait_for()["id"], kept.items[0]["complete"]) == (trace_id(root), False)
        time.sleep(0.7)
    last = eventually(lambda: kept.items[-1]["complete"] and kept.items[-1])
    assert (last["id"], tools_of(last)) == (trace_id(root), ["search"])


def test_shutdown_writes_an_unfinished_trace_with_its_running_spans(watch, kept):
    processor, tracer = watch(kept)
    root = tracer.start_span("invoke_agent planner", attributes=AGENT)
    start_tool(tracer, "search", root).end()
    processor.shutdown()
    processor.shutdown()
    (item,) = kept.items
    assert (item["id"], item["complete"], item["agent_name"]) == (trace_id(root), False, "planner")
    assert (tools_of(item), kept.closed) == (["search"], 1)


def test_what_comes_after_shutdown_is_counted(watch, kept):
    processor, tracer = watch(kept)
    processor.shutdown()
    run(tracer)
    assert (kept.items, processor.force_flush()) == ([], True)
    assert processor.stats()["dropped.shutdown"] == 2


def test_a_health_check_yields_no_item(watch, kept):
    processor, tracer = watch(kept)
    tracer.start_span("GET /healthz").end()
    assert processor.force_flush()
    assert (kept.items, processor.stats()["skipped.no_agent_work"]) == ([], 1)


def test_spans_that_are_recorded_but_not_sampled_are_left_alone(watch, kept):
    processor, _ = watch(kept)
    run(tracer_with(processor, sampler=sampling.StaticSampler(sampling.Decision.RECORD_ONLY)))
    processor.shutdown()
    assert kept.items == []


def test_threads_keep_their_traces_apart(watch, kept):
    processor, tracer = watch(kept)
    with ThreadPoolExecutor(8) as pool:
        names = list(pool.map(lambda n: run(tracer, f"a{n}", f"b{n}"), range(200)))
    assert processor.force_flush()
    assert sorted((item["id"], tools_of(item)) for item in kept.items) == sorted(
        (name, [f"a{n}", f"b{n}"]) for n, name in enumerate(names)
    )


def test_interleaved_tasks_keep_their_traces_apart(watch, kept):
    processor, tracer = watch(kept)

    async def call(name):
        with start_tool(tracer, name):
            await asyncio.sleep(0.01)

    async def one_run(n):
        with agent(tracer) as root:
            await asyncio.gather(call(f"a{n}"), call(f"b{n}"))
        return trace_id(root), [f"a{n}", f"b{n}"]

    async def all_runs():
        return await asyncio.gather(*map(one_run, range(50)))

    expected = asyncio.run(all_runs())
    assert processor.force_flush()
    assert sorted((item["id"], tools_of(item)) for item in kept.items) == sorted(expected)


def test_another_processor_sees_the_spans_unchanged(watch, kept):
    processor, _ = watch(kept)
    provider, other = TracerProvider(shutdown_on_exit=False), InMemorySpanExporter()
    provider.add_span_processor(processor)
    provider.add_span_processor(SimpleSpanProcessor(other))
    run(provider.get_tracer("test"))
    provider.shutdown()
    assert (dict(other.get_finished_spans()[1].attributes), len(kept.items)) == (AGENT, 1)


@pytest.mark.parametrize("sampler", [sampling.DEFAULT_ON, sampling.ALWAYS_ON])
def test_our_own_work_is_never_traced(watch, sampler):
    suppressed = []

    class Instrumented(Kept):
        def write(self, finished):
            suppressed.append(context.get_value(context._SUPPRESS_INSTRUMENTATION_KEY))
            run(tracer)
            super().write(finished)

    processor, _ = watch(sink := Instrumented())
    run(tracer := tracer_with(processor, sampler=sampler))
    assert processor.force_flush() and processor.force_flush()
    assert (len(sink.items), suppressed) == (1, [True])
    assert not trace.get_current_span().get_span_context().is_valid


def test_past_the_span_limit_the_rest_goes_into_another_item(watch, kept):
    processor, tracer = watch(kept, max_spans=5)
    with agent(tracer) as root:
        for n in range(7):
            start_tool(tracer, f"tool{n}").end()
            processor.force_flush()
    first, rest = kept.wait_for(1), kept.wait_for(2)
    assert (first["id"], first["complete"], len(tools_of(first))) == (trace_id(root), False, 5)
    assert "span_limit" in codes_of(first)
    assert (rest["trace_id"], tools_of(rest)) == (trace_id(root), ["tool5", "tool6"])


def test_roots_that_are_never_ended_do_not_pile_up(watch, kept):
    processor, tracer = watch(kept, max_open_traces=10)
    for _ in range(25):
        tracer.start_span("invoke_agent planner", attributes=AGENT)
        processor.force_flush()
    kept.wait_for(15)
    assert processor.force_flush()
    assert (len(kept.items), processor.stats()["released.capacity"]) == (15, 15)


def test_open_traces_are_bounded_in_bytes(watch, kept):
    processor, tracer = watch(kept, max_open_mb=0.1)
    with agent(tracer):
        start_tool(tracer, "read", result="page " * 40_000).end()
        assert tools_of(kept.wait_for()) == ["read"]
    # The engine publishes its counts a moment after it has delivered an item, and a flush waits for that.
    assert processor.force_flush()
    assert processor.stats()["released.capacity"] >= 1


def test_a_trace_that_breaks_the_converter_costs_only_itself(watch, kept, monkeypatch):
    from otel_runtree.pipeline.build import ItemBuilder

    build = ItemBuilder.build
    monkeypatch.setattr(
        ItemBuilder, "build", lambda self, trace: build(self, trace) if len(trace.records) < 3 else 1 / 0
    )
    processor, tracer = watch(kept)
    run(tracer, "one", "two")
    sound = run(tracer)
    assert processor.force_flush()
    assert ([item["id"] for item in kept.items], processor.stats()["skipped.conversion_failed"]) == ([sound], 1)


def test_a_predicate_that_exits_costs_only_its_trace(watch, kept, tmp_path):
    cause = "half a pair, which SQLite refuses: \ud83d"
    processor, tracer = watch(kept, state=tmp_path, predicate=lambda item: len(item.run_tree) < 3 or sys.exit(cause))
    run(tracer, "one", "two")
    sound = run(tracer)
    assert processor.force_flush(None)
    assert ([item["id"] for item in kept.items], processor.stats()["skipped.conversion_failed"]) == ([sound], 1)


@pytest.mark.parametrize("durable", [False, True])
def test_an_unreadable_span_costs_only_itself_and_leaves_a_warning(watch, kept, tmp_path, durable):
    processor, tracer = watch(kept, state=tmp_path if durable else None)
    with agent(tracer):
        start_tool(tracer, "search").end()
        tracer.start_span("ended", kind="client").end()
        tracer.start_span("still running", kind="client")
    assert processor.force_flush()
    item = kept.items[-1]
    assert (tools_of(item), item["complete"]) == (["search"], False)
    assert "unreadable_span" in codes_of(item)


def test_with_no_target_items_go_to_runs(watch, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    processor, tracer = watch()
    name = run(tracer)
    assert processor.force_flush()
    assert list(items_in(tmp_path / "runs")) == [name]


def test_an_argument_beats_the_variable(watch, tmp_path, monkeypatch):
    monkeypatch.setenv("OTEL_RUNTREE_TO", f"{tmp_path}/a, {tmp_path}/b")
    for processor, tracer in watch(), watch(to=tmp_path / "c"):
        run(tracer)
        assert processor.force_flush()
    assert [len(items_in(tmp_path / name)) for name in "abc"] == [1, 1, 1]


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        ({"to": "ftp://host"}, ValueError, "ftp://host"),
        ({"to": 42}, ValueError, "42"),
        ({"to": "-", "grace": -1}, ValueError, "grace"),
        ({"to": "-", "graze": 1}, TypeError, "graze"),
    ],
)
def test_a_mistake_is_raised_at_setup(arguments, error, words):
    with pytest.raises(error, match=words):
        RunTreeSpanProcessor(**arguments)
