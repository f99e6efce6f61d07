"""Long runs that replay their history, and more spans than can be converted."""

import os
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from opentelemetry.trace import StatusCode

from otel_runtree.drivers.live.compressed_list import CompressedList
from tests.drivers.live.agents import (
    AGENT,
    agent,
    eventually,
    remote_parent,
    replaying_run,
    run,
    start_tool,
    tools_of,
    trace_id,
)


def codes(item):
    return [warning["code"] for warning in item["warnings"]]


def noise(kilobytes):
    return os.urandom(kilobytes * 512).hex()


@contextmanager
def stuck_in_a_build(watch, sink, **settings):
    entered, go_on = threading.Event(), threading.Event()
    processor, tracer = watch(sink, predicate=lambda item: entered.set() or go_on.wait(), **settings)
    with agent(tracer) as root:
        start_tool(tracer, "first").end()
    assert entered.wait(30)
    try:
        yield processor, tracer, root
    finally:
        go_on.set()
    assert processor.force_flush()


def test_two_long_runs_at_once_are_two_whole_items(watch, kept):
    processor, tracer = watch(kept)
    with ThreadPoolExecutor(2) as pool:
        names = list(pool.map(lambda _: replaying_run(tracer, 200), range(2)))
    assert processor.force_flush(100_000)
    found = [(item["id"], item["complete"], item["revision"], len(item["conversation"])) for item in kept.items]
    assert sorted(found) == [(name, True, 1, 401) for name in sorted(names)]


def test_a_trace_that_is_converted_in_compact_form_gives_the_same_item(watch, kept, monkeypatch):
    kept.needs_spans = True
    processor, tracer = watch(kept)
    for limit in (1 << 40, 0):
        monkeypatch.setattr("otel_runtree.drivers.live.store._COMPACT_ABOVE_MEMORY", limit)
        replaying_run(tracer, 20, lambda call: f"😀 \ud83d line {call}" * 300)
        assert processor.force_flush()
    plain, compact = ([turn["text"] for turn in item["conversation"]] for item in kept.items)
    assert (compact, len(compact)) == (plain, 41)


def test_a_run_in_the_journal_is_not_cut_for_memory_that_it_does_not_take(watch, kept, tmp_path):
    processor, tracer = watch(kept, state=tmp_path, max_open_mb=1)
    name = replaying_run(tracer, 40, pause=0.003)
    assert processor.force_flush()
    assert [(item["id"], item["complete"], item["revision"]) for item in kept.items] == [(name, True, 1)]


@pytest.mark.parametrize("odd", ["", "😀 and half of one: \ud83d"])
def test_replayed_history_is_kept_once_and_comes_back_exactly(odd):
    packed, inputs, history = CompressedList(), [], odd
    for _ in range(100):
        history += noise(4)
        inputs.append(history)
        packed.extend([history], [history.__sizeof__()])
    assert packed.memory < 5 * len(history) < sum(map(len, inputs)) / 10
    assert list(packed) == inputs


def test_a_root_whose_last_children_are_still_queued_is_not_complete(watch, kept):
    processor, tracer = watch(kept)
    worker = processor._lifecycle._worker
    with agent(tracer) as root:
        start_tool(tracer, "stored").end()
        assert processor.force_flush()
        worker.busy.acquire()
        start_tool(tracer, "queued").end()
    (snapshot,) = worker.handler.running.unended(trace_id(root))
    worker.busy.release()
    assert snapshot.end_ns is None
    assert (tools_of(kept.wait_for()), kept.items[0]["complete"]) == (["stored", "queued"], True)


@pytest.mark.parametrize("context", [None, remote_parent()], ids=["root", "remote parent"])
def test_neither_item_of_a_run_that_was_cut_says_complete(watch, kept, caplog, context):
    processor, tracer = watch(kept, max_open_mb=0.1, retention=0)
    with agent(tracer, context) as root:
        start_tool(tracer, "large", result=noise(200)).end()
        kept.wait_for()
        eventually(lambda: not processor._lifecycle._worker.handler.pipeline.store.holds(trace_id(root)))
        start_tool(tracer, "small").end()
    assert processor.force_flush()
    assert [(tools_of(item), item["complete"]) for item in kept.items] == [(["large"], False), (["small"], False)]
    assert kept.items[0]["id"] != kept.items[1]["id"]
    assert "earlier_spans" in codes(kept.items[1])
    assert "max_open_mb" in caplog.text


def test_behind_a_slow_build_whole_traces_are_shed_at_once_and_a_running_one_is_kept(watch, kept, caplog):
    with stuck_in_a_build(watch, kept, max_open_mb=1) as (processor, tracer, _):
        long_run = tracer.start_span("invoke_agent long", attributes={"gen_ai.operation.name": "invoke_agent"})
        start_tool(tracer, "early", long_run).end()
        for _ in range(50):
            with agent(tracer):
                start_tool(tracer, "one", result=noise(50)).end()
                start_tool(tracer, "two", result=noise(50)).end()
        eventually(lambda: processor.stats().get("dropped.traces", 0) >= 40)
        assert caplog.text.count("whole traces are dropped") == 1
    start_tool(tracer, "late", long_run).end()
    long_run.end()
    assert processor.force_flush()
    assert len(kept.items) + processor.stats()["dropped.traces"] == 52
    assert all(item["complete"] for item in kept.items)
    assert {tuple(tools_of(item)) for item in kept.items} == {("first",), ("one", "two"), ("early", "late")}


def test_a_span_that_comes_while_its_trace_is_built_makes_the_next_revision(watch, kept):
    with stuck_in_a_build(watch, kept) as (processor, tracer, root):
        start_tool(tracer, "late", root).end()
        eventually(lambda: processor._lifecycle._worker.handler.unstored)
    assert (kept.items[-1]["revision"], tools_of(kept.items[-1])) == (2, ["first", "late"])


def test_the_queue_is_bounded_in_bytes(watch, kept):
    processor, tracer = watch(kept, max_queue_mb=1.05)
    with processor._lifecycle._worker.busy:
        names = []
        for _ in range(20):
            with agent(tracer) as root:
                start_tool(tracer, "read", result=noise(100)).end()
            names.append(trace_id(root))
    assert processor.force_flush()
    assert ([item["id"] for item in kept.items], processor.stats()["dropped.traces"]) == (names[:10], 10)
    assert run(tracer) == kept.wait_for(11)["id"]


@pytest.mark.parametrize(
    "record",
    [
        lambda span, text: span.set_attribute("text", text),
        lambda span, text: span.set_attribute("texts", [text[: len(text) // 4] + "🙂"]),
        lambda span, text: span.add_event("message", {"content": text}),
        lambda span, text: span.set_status(StatusCode.ERROR, text),
    ],
)
def test_the_bound_holds_while_our_threads_get_no_cpu(watch, kept, caplog, record):
    processor, tracer = watch(kept, max_queue_mb=1)
    with processor._lifecycle._worker.busy:
        tracemalloc.start()
        for _ in range(60):
            with agent(tracer), start_tool(tracer, "read") as tool:
                record(tool, noise(100))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 2 << 20
        assert "max_queue_mb" in caplog.text
    processor.shutdown()
    assert (len(kept.items), processor.stats()["dropped.traces"]) == (9, 51)
    assert all(tools_of(item) == ["read"] for item in kept.items)


def test_spans_that_were_queued_unmeasured_count_once_our_thread_is_late(watch, kept):
    processor, tracer = watch(kept, max_queue_mb=1)
    with processor._lifecycle._worker.busy:
        for number in range(12):
            if number in (0, 8):
                processor._events.unmeasured_until = 1e-9 if number else float("inf")
            with agent(tracer):
                start_tool(tracer, "read", result=noise(100)).end()
        assert processor.stats()["dropped.traces"] == 3


def test_the_room_of_a_shed_trace_goes_to_the_runs_beside_it(watch, kept):
    processor, tracer = watch(kept, max_queue_mb=1)
    roots = [tracer.start_span("invoke_agent planner", attributes=AGENT) for _ in range(4)]
    assert processor.force_flush()
    with processor._lifecycle._worker.busy:
        for root in roots * 4:
            start_tool(tracer, "read", root, noise(100)).end()
        for root in roots:
            root.end()
    processor.shutdown()
    assert [(item["complete"], len(tools_of(item))) for item in kept.items] == [(True, 4)] * 2
    assert processor.stats()["dropped.traces"] == 2


def test_a_trace_that_is_shed_from_the_queue_leaves_no_fragment(watch, kept):
    processor, tracer = watch(kept, max_queue_mb=0.1)
    with agent(tracer):
        for kilobytes in (1, 200, 1):
            start_tool(tracer, "read", result=noise(kilobytes)).end()
            assert processor.force_flush()
    processor.shutdown()
    assert (kept.items, processor.stats()["dropped.traces"]) == ([], 1)
