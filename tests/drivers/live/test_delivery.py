import asyncio
import time

import pytest

from otel_runtree import Refused
from otel_runtree.drivers.live.journal.refusals import refusals
from otel_runtree.sinks import retry
from otel_runtree.sinks.base import Unavailable
from tests.drivers.live.agents import Kept, agent, eventually, run, start_tool, tools_of


def test_a_dead_sink_holds_up_no_other_and_gets_its_backlog_later(watch, kept, caplog):
    dead = Kept("dead", OSError("no route"))
    processor, tracer = watch(dead, kept)
    names = {run(tracer) for _ in range(3)}
    kept.wait_for(3)
    eventually(lambda: dead.attempts >= 2)
    dead.fault = None
    assert processor.force_flush()
    assert {item["id"] for item in dead.items} == names
    assert caplog.text.count("no route") == 1


def test_flush_and_shutdown_give_up_on_a_sink_that_hangs(watch, kept):
    hanging = Kept("hanging")
    processor, tracer = watch(hanging, kept)
    with hanging.stuck():
        run(tracer)
        kept.wait_for()
        assert not processor.force_flush(50)
        processor.shutdown(50)
        assert processor.stats()["undelivered.hanging"] == 1


def test_a_refusal_is_not_tried_again(watch):
    processor, tracer = watch(sink := Kept(fault=Refused("too big")))
    run(tracer)
    assert processor.force_flush()
    assert (sink.attempts, processor.stats()["refused.kept"]) == (1, 1)


def test_a_sink_that_leaks_a_cancellation_is_tried_again(watch):
    _, tracer = watch(sink := Kept(fault=asyncio.CancelledError()))
    name = run(tracer)
    eventually(lambda: sink.attempts >= 2)
    sink.fault = None
    assert sink.wait_for()["id"] == name


def test_retry_after_is_honoured_even_by_a_flush(watch):
    processor, tracer = watch(sink := Kept(fault=Unavailable("busy", retry_after=60)))
    run(tracer)
    eventually(lambda: sink.attempts)
    assert not processor.force_flush(700)
    assert sink.attempts == 1


class Choosy(Kept):
    """Raises its fault only for the items that call the tool `bad`."""

    def __init__(self, error):
        super().__init__()
        self.error = error

    def write(self, trace):
        if "bad" in tools_of(trace.item.to_dict()):
            raise self.error
        super().write(trace)


@pytest.mark.parametrize("durable", [False, True])
@pytest.mark.parametrize(("error", "bad_items"), [(KeyError(), 30), (Unavailable("HTTP 500"), 1)])
def test_items_that_always_fail_hold_up_no_other(watch, monkeypatch, tmp_path, durable, error, bad_items):
    monkeypatch.setattr(retry, "backoff", lambda failures: 3600)
    processor, tracer = watch(sink := Choosy(error), state=tmp_path if durable else None)
    for rounds in range(1, 4):
        for _ in range(bad_items):
            run(tracer, "bad")
        eventually(lambda: processor.stats().get("failures.kept") == rounds * bad_items)  # noqa: B023
        assert run(tracer) == sink.wait_for(rounds)["id"]


@pytest.mark.parametrize("durable", [False, True])
def test_an_item_that_fails_while_others_pass_is_set_aside(watch, monkeypatch, tmp_path, caplog, durable):
    monkeypatch.setattr(retry, "backoff", lambda failures: 0.01)
    processor, tracer = watch(sink := Choosy(KeyError("text")), state=tmp_path if durable else None)
    bad = run(tracer, "bad")
    eventually(lambda: "failures.kept" in processor.stats())
    run(tracer)
    eventually(lambda: bad in caplog.text)
    assert processor.force_flush()
    assert (len(sink.items), processor.stats()["refused.kept"]) == (1, 1)
    assert [refusal.id for refusal in refusals(tmp_path / "slot-0")] == [bad] if durable else "set aside" in caplog.text


@pytest.mark.parametrize("error", [RuntimeError("down"), OSError("down")])
def test_an_outage_sets_nothing_aside(watch, monkeypatch, error):
    monkeypatch.setattr(retry, "backoff", lambda failures: 0.001)
    processor, tracer = watch(sink := Kept())
    run(tracer)
    sink.wait_for()
    sink.fault = error
    run(tracer), run(tracer)
    eventually(lambda: sink.attempts > 100)
    sink.fault = None
    assert processor.force_flush()
    assert len(sink.items) == 3


def test_a_sink_that_cannot_update_gets_only_the_settled_revision(watch, kept):
    settling = Kept("settling")
    settling.settle_seconds = 3600
    processor, tracer = watch(settling, kept)
    with agent(tracer) as root:
        start_tool(tracer, "early").end()
    kept.wait_for()
    start_tool(tracer, "late", root).end()
    kept.wait_for(2)
    time.sleep(0.05)
    assert settling.items == []
    assert processor.force_flush()
    assert [item["revision"] for item in settling.items] == [2]


def test_only_a_sink_that_asks_gets_the_spans(watch):
    counts = {}

    class Counting(Kept):
        def write(self, trace):
            counts[self.name] = len(trace.spans)

    asking = Counting("asking")
    asking.needs_spans = True
    processor, tracer = watch(asking, Counting("plain"))
    run(tracer)
    assert processor.force_flush()
    assert counts == {"asking": 2, "plain": 0}


def test_a_full_backlog_sheds_items_for_that_sink_alone(watch, kept):
    processor, tracer = watch(Kept("dead", OSError()), kept, max_backlog_mb=0.0001)
    for count in range(1, 4):
        run(tracer)
        kept.wait_for(count)
    assert processor.stats()["undelivered.dead"] == 2


def test_two_sinks_of_one_name_both_get_the_item(watch, kept):
    processor, tracer = watch(kept, twin := Kept(), kept)
    run(tracer)
    assert processor.force_flush()
    assert (len(kept.items), len(twin.items)) == (1, 1)
