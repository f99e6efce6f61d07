from otel_runtree.drivers.live.assembler import Assembler
from otel_runtree.drivers.live.settings import MB, LiveSettings
from otel_runtree.drivers.live.stored import TopSpan, TraceTotals


def assembler(**changes):
    return Assembler(LiveSettings(**{"grace": 2, "gap_wait": 10, "idle_timeout": 300, "max_age": 3600} | changes))


def lacks_parent(traces, trace_id):
    traces.put_back(trace_id, traces.take(trace_id), has_gap=True)


def test_a_complete_trace_goes_soon_after_its_root():
    traces = assembler()
    traces.arrived(TraceTotals("a", 3, top=TopSpan.ROOT), 100)
    assert traces.next_deadline() == 102
    assert traces.due(101.9) is None
    assert traces.due(102) == ("a", "root")


def test_completion_is_not_timed_from_the_first_span():
    traces = assembler()
    traces.arrived(TraceTotals("a", 1), 6)
    assert traces.due(245) is None
    traces.arrived(TraceTotals("a", 2, top=TopSpan.ROOT), 246)
    assert traces.due(248) == ("a", "root")


def test_short_and_long_traces_each_get_their_own_wait():
    traces = assembler()
    for minute in range(20):
        now = minute * 60
        traces.arrived(TraceTotals("long", minute + 1), now)
        traces.arrived(TraceTotals(f"short{minute}", 1, top=TopSpan.ROOT), now)
        assert traces.due(now + 2) == (f"short{minute}", "root")
        traces.take(f"short{minute}")
        assert traces.due(now + 59) is None
    assert traces.due(19 * 60 + 300) == ("long", "idle")


def test_a_missing_parent_lengthens_the_wait_but_not_for_ever():
    traces = assembler()
    traces.arrived(TraceTotals("a", 2, top=TopSpan.ROOT), 0)
    assert traces.due(2) == ("a", "root")
    lacks_parent(traces, "a")
    assert traces.due(9) is None
    assert traces.due(10) == ("a", "missing_parent")


def test_the_parent_that_was_missing_ends_the_longer_wait():
    traces = assembler()
    traces.arrived(TraceTotals("a", 2, top=TopSpan.ROOT), 0)
    lacks_parent(traces, traces.due(2)[0])
    traces.arrived(TraceTotals("a", 3, top=TopSpan.ROOT), 3)
    assert traces.due(5) == ("a", "root")


def test_a_stream_of_spans_after_the_root_does_not_hold_the_item_back():
    traces = assembler()
    for second in range(10):
        traces.arrived(TraceTotals("a", second + 1, top=TopSpan.ROOT), second)
    assert traces.due(10) == ("a", "root")


def test_a_top_span_under_a_remote_parent_waits_longer():
    traces = assembler()
    traces.arrived(TraceTotals("a", 1, top=TopSpan.REMOTE), 0)
    assert traces.due(9) is None
    assert traces.due(10) == ("a", "remote_parent")


def test_a_finished_service_does_not_cut_the_trace_of_a_caller_that_still_runs():
    traces = assembler()
    traces.arrived(TraceTotals("a", 2, top=TopSpan.REMOTE), 0)
    lacks_parent(traces, traces.due(10)[0])
    assert traces.due(299) is None
    assert traces.due(300) == ("a", "idle")


def test_a_running_root_outlasts_any_quiet_spell_but_not_the_age_cap():
    traces = assembler()
    traces.arrived(TraceTotals("a", 1, running=1, top_running=True), 0)
    assert traces.due(3599) is None
    assert traces.ended_ids() == []
    assert traces.due(3600) == ("a", "age")


def test_spans_that_never_end_are_waited_for_only_briefly():
    traces = assembler()
    traces.arrived(TraceTotals("a", 1, running=4, top_running=True), 0)
    traces.arrived(TraceTotals("a", 1, running=3, top_running=False), 50)
    assert traces.due(59) is None
    assert traces.due(60) == ("a", "unended_spans")


def test_a_trace_at_the_size_limit_goes_at_once():
    traces = assembler(max_spans=10, max_trace_mb=1)
    traces.arrived(TraceTotals("many", 10, spans=10), 0)
    traces.arrived(TraceTotals("wide", 1, MB), 0)
    assert {traces.due(0), traces.due(0)} == {("many", "size"), ("wide", "size")}


def test_the_oldest_trace_makes_room():
    traces = assembler(max_open_traces=2)
    for now, name in enumerate("abc"):
        traces.arrived(TraceTotals(name, 1), now)
    assert traces.due(2) == ("a", "capacity")
    traces.take("a")
    assert traces.due(2) is None


def test_revisions_of_a_huge_item_are_spaced_out():
    traces = assembler()
    traces.arrived(TraceTotals("a", 30_000, top=TopSpan.ROOT, revision=1), 0)
    assert traces.due(29) is None
    assert traces.due(30) == ("a", "root")


def test_a_trace_that_opens_again_is_not_released_by_its_old_deadline():
    traces = assembler()
    traces.arrived(TraceTotals("a", 1), 0)
    traces.take("a")
    traces.arrived(TraceTotals("a", 2), 200)
    assert traces.due(300) is None
    assert traces.due(500) == ("a", "idle")
