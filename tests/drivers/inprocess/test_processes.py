"""Real forks and real kills."""

import json
import signal

import pytest

from tests.drivers.live.agents import PRELUDE, items_in, script, tools_of

pytestmark = pytest.mark.slow

EXPORTER = """
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor
    trace.set_tracer_provider(TracerProvider())
    trace.get_tracer_provider().add_span_processor(SimpleSpanProcessor(otel_runtree.RunTreeSpanExporter()))
"""
DRIVERS = {
    "processor": "\n    otel_runtree.attach()",
    "durable": "\n    otel_runtree.attach(state='state')",
    "thread": "\n    otel_runtree.attach(redactor=str)",
    "exporter": EXPORTER,
}
each_driver = pytest.mark.parametrize("setup", DRIVERS.values(), ids=DRIVERS)

DOWN = """
    class Flaky(Kept):
        def write(self, finished):
            if os.environ.get("DOWN"):
                raise OSError("down")
            print(finished.item.to_json().decode(), flush=True)
"""


def tools_by_item(folder):
    return sorted(tools_of(item) for item in items_in(folder / "runs").values())


@each_driver
def test_a_forked_child_writes_its_own_runs_and_none_of_the_parents(tmp_path, setup):
    code = """
    run(tracer, "before")
    if not (child := os.fork()):
        name = run(tracer, "child")
        eventually(lambda: name in items_in("runs"))
        sys.exit()
    assert os.waitpid(child, 0)[1] == 0
    run(tracer, "after")
    """
    script(tmp_path, setup + code, OTEL_RUNTREE_TO="runs,all.jsonl")
    assert tools_by_item(tmp_path) == [["after"], ["before"], ["child"]]
    assert len((tmp_path / "all.jsonl").read_text().splitlines()) == 3


@each_driver
def test_forked_processes_that_share_a_trace_give_one_item(tmp_path, setup):
    code = """
    with agent(tracer) as root:
        start_tool(tracer, "parent").end()
        for name in ("one", "two"):
            if not (child := os.fork()):
                start_tool(tracer, name).end()
                break
            os.waitpid(child, 0)
        else:
            print(trace_id(root))
    """
    name = script(tmp_path, setup + code).stdout.strip()
    (item,) = items_in(tmp_path / "runs").values()
    assert (item["id"], item["complete"], tools_of(item)) == (name, True, ["parent", "one", "two"])


@each_driver
def test_a_multiprocessing_child_is_flushed_though_it_skips_the_exit_handlers(tmp_path, setup):
    code = """
    import multiprocessing
    with agent(tracer):
        child = multiprocessing.get_context("fork").Process(target=run, args=(tracer, "child"))
        child.start()
        child.join()
        start_tool(tracer, "parent").end()
    """
    script(tmp_path, setup + code)
    assert tools_by_item(tmp_path) == [["child", "parent"]]


@pytest.mark.parametrize("method", ["fork", "forkserver", "spawn"])
@pytest.mark.parametrize("where", ["otel_runtree.attach()\ndef work():", "def work():\n    otel_runtree.attach()"])
def test_a_child_is_flushed_however_it_is_started_and_wherever_it_attaches(tmp_path, method, where):
    (tmp_path / "job.py").write_text(f"{PRELUDE}{where}\n    run(tracer, 'child')")
    code = f"import job, multiprocessing; multiprocessing.get_context({method!r}).Process(target=job.work).start()"
    script(tmp_path, code)
    assert tools_by_item(tmp_path) == [["child"]]


def test_a_child_that_turns_to_gevent_is_not_blocked(tmp_path):
    """As a gevent worker does under `gunicorn --preload`."""
    code = """
    import signal
    otel_runtree.attach()
    if not (child := os.fork()):
        signal.alarm(60)
        from gevent import monkey
        monkey.patch_all()
        run(tracer, "child")
        eventually(lambda: items_in("runs"))
        sys.exit()
    assert os.waitpid(child, 0)[1] == 0
    """
    script(tmp_path, code)
    assert tools_by_item(tmp_path) == [["child"]]


def test_a_process_that_can_start_no_thread_still_delivers(tmp_path):
    code = """
    trace.set_tracer_provider(TracerProvider())
    def refuse(thread):
        raise RuntimeError("can't start new thread")
    threading.Thread.start = refuse
    otel_runtree.attach(logs=False)
    run(tracer)
    """
    script(tmp_path, code)
    assert tools_by_item(tmp_path) == [["search"]]


@pytest.mark.parametrize("detach", ["os.fork() and sys.exit(os.wait()[1])", "pass"], ids=["forked", "not-forked"])
def test_a_daemon_that_closes_all_descriptors_goes_on_with_a_new_spool(tmp_path, detach):
    code = f"""
    processor = otel_runtree.attach()
    run(tracer, "before")
    assert processor.force_flush()
    {detach}
    os.closerange(3, 1024)
    own = [open(f"own{{n}}", "wb") for n in range(12)]
    os.mkdir("elsewhere"), os.chdir("elsewhere")
    run(tracer, "daemon")
    """
    script(tmp_path, code)
    assert tools_by_item(tmp_path) == [["before"], ["daemon"]]
    assert {path.stat().st_size for path in tmp_path.glob("own*")} == {0}


@pytest.mark.parametrize("more", ["", "redactor=str"], ids=["helper", "thread"])
def test_forks_in_the_midst_of_work_do_not_hang(tmp_path, more):
    code = f"""
    processor = otel_runtree.attach(state="state", {more})
    for n in range(8):
        for _ in range(20):
            run(tracer)
        time.sleep(0.01 * n)
        if not (child := os.fork()):
            run(tracer)
            os._exit(not processor.force_flush())
        assert os.waitpid(child, 0)[1] == 0
    """
    script(tmp_path, code)
    assert len(items_in(tmp_path / "runs")) == 8 * 21


def test_a_fork_waits_for_a_write_so_that_the_child_inherits_none_of_its_locks(tmp_path):
    """The standard output has such a lock."""
    code = """
    from otel_runtree.drivers.inprocess import supervisor
    supervisor._FORK_WAIT_FOR_SINK = 60
    lock = threading.Lock()

    class Locking:
        def write(self, finished):
            with lock:
                time.sleep(0.5)

    otel_runtree.attach(Locking())
    run(tracer)
    eventually(lock.locked)
    if not (child := os.fork()):
        os._exit(lock.locked())
    assert os.waitpid(child, 0)[1] == 0
    """
    script(tmp_path, code)


def test_a_sink_that_hangs_does_not_stop_a_fork(tmp_path):
    code = """
    otel_runtree.attach(sink := Kept())
    with sink.stuck():
        run(tracer)
        eventually(lambda: sink.attempts)
        os.fork() or os._exit(0)
    """
    script(tmp_path, code)


def test_spans_of_a_thread_pool_that_closes_at_exit_are_written(tmp_path):
    code = """
    from concurrent.futures import ThreadPoolExecutor
    otel_runtree.attach()
    ThreadPoolExecutor().submit(lambda: time.sleep(0.2) or run(tracer, "last"))
    """
    script(tmp_path, code)
    assert tools_by_item(tmp_path) == [["last"]]


def test_with_state_the_backlog_survives_the_exit(tmp_path):
    attach = DOWN + "\n    otel_runtree.attach(Flaky(), state='state')"
    name = script(tmp_path, attach + "; print(run(tracer))", DOWN="1").stdout.strip()
    assert name in script(tmp_path, attach).stdout
    assert script(tmp_path, attach).stdout == ""


def test_the_slots_of_killed_workers_are_adopted(tmp_path):
    workers = """
    import signal
    children = []
    for n in range(2):
        if not (child := os.fork()):
            processor = otel_runtree.attach(Flaky(), state="state")
            run(tracer, f"undelivered{n}")
            with agent(tracer):
                start_tool(tracer, f"unfinished{n}").end()
                eventually(lambda: not processor.force_flush(100) and "failures.kept" in processor.stats())
                Path(f"ready{n}").touch()
                time.sleep(60)
        children.append(child)
    eventually(lambda: len(list(Path().glob("ready*"))) == 2)
    for victim in (*children, os.getpid()):
        os.kill(victim, signal.SIGKILL)
    """
    script(tmp_path, DOWN + workers, status=-signal.SIGKILL, DOWN="1")
    assert len(list((tmp_path / "state").glob("slot-*"))) == 2
    lines = script(tmp_path, DOWN + "\n    otel_runtree.attach(Flaky(), state='state')").stdout.splitlines()
    found = sorted(
        (*tools_of(item), item["complete"], item["agent_name"], len(item["id"])) for item in map(json.loads, lines)
    )
    assert found == [
        ("undelivered0", True, "planner", 32),
        ("undelivered1", True, "planner", 32),
        ("unfinished0", False, "planner", 32),
        ("unfinished1", False, "planner", 32),
    ]


def test_a_span_that_a_killed_child_left_running_does_not_hold_its_trace_back(tmp_path):
    code = """
    otel_runtree.attach(gap_wait=3600)
    with agent(tracer):
        if not (child := os.fork()):
            with agent(tracer):
                start_tool(tracer, "killed").end()
                os.kill(os.getpid(), 9)
        os.waitpid(child, 0)
        start_tool(tracer, "parent").end()
    eventually(lambda: items_in("runs"))
    """
    script(tmp_path, code)
    (item,) = items_in(tmp_path / "runs").values()
    assert (tools_of(item), item["complete"]) == (["killed", "parent"], False)


def test_a_dead_workers_backlog_does_not_replace_its_later_spans(tmp_path):
    worker = """
    otel_runtree.RunTreeSpanProcessor("-", state="state")  # Takes the first slot, so that ours has to be adopted.
    processor = otel_runtree.RunTreeSpanProcessor(Flaky(), state="state", grace=3600)
    with agent(tracer := tracer_with(processor)) as root:
        start_tool(tracer, "early").end()
    eventually(lambda: not processor.force_flush(100) and "failures.kept" in processor.stats())
    start_tool(tracer, "late", root).end()
    os.kill(os.getpid(), 9)
    """
    script(tmp_path, DOWN + worker, status=-signal.SIGKILL, DOWN="1")
    successor = "\n    Flaky.settle_seconds = 3600; otel_runtree.attach(Flaky(), state='state')"
    last = json.loads(script(tmp_path, DOWN + successor).stdout.splitlines()[-1])
    assert (last["revision"], tools_of(last)) == (2, ["early", "late"])
