"""Real forks and real kills."""

import json
import signal

import pytest

from tests.drivers.live.agents import PRELUDE, items_in, script, tools_of

EXPORTER = """
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor
    trace.set_tracer_provider(TracerProvider())
    trace.get_tracer_provider().add_span_processor(SimpleSpanProcessor(otel_runtree.RunTreeSpanExporter()))
"""
DRIVERS = {
    "processor": "\n    otel_runtree.attach()",
    "durable": "\n    otel_runtree.attach(state='state')",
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
def test_processes_that_share_a_trace_each_write_their_part(tmp_path, setup):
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
    assert tools_by_item(tmp_path) == [["one"], ["parent"], ["two"]]
    assert tools_of(items_in(tmp_path / "runs")[name]) == ["parent"]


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
    assert tools_by_item(tmp_path) == [["child"], ["parent"]]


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


def test_a_child_never_finalises_the_parents_journal(tmp_path):
    """The parent has no threads of ours here, since their frames would keep the journal alive in the child anyway."""
    code = """
    import gc, weakref
    trace.set_tracer_provider(TracerProvider())
    def refuse(thread):
        raise RuntimeError("can't start new thread")
    threading.Thread.start = refuse
    processor = otel_runtree.attach(state="state", logs=False)
    journal = weakref.ref(processor._lifecycle._worker.handler.journal)
    if not (child := os.fork()):
        gc.collect()
        os._exit(journal() is None)
    assert os.waitpid(child, 0)[1] == 0
    """
    script(tmp_path, code)


def test_forks_in_the_midst_of_work_do_not_hang(tmp_path):
    code = """
    processor = otel_runtree.attach(state="state")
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
    from otel_runtree.drivers.inprocess import lifecycle
    lifecycle._FORK_WAIT_FOR_SINK = 60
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


def test_a_forked_child_opens_connections_of_its_own(tmp_path):
    code = """
    from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
    ports = []

    class Backend(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            ports.append(self.client_address[1])
            self.send_response(200)
            self.send_header("Content-Length", "0")
            self.end_headers()

    server = ThreadingHTTPServer(("127.0.0.1", 0), Backend)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    processor = otel_runtree.attach(f"otlp+http://127.0.0.1:{server.server_port}")
    run(tracer)
    assert processor.force_flush()
    if not (child := os.fork()):
        run(tracer)
        os._exit(not processor.force_flush())
    assert os.waitpid(child, 0)[1] == 0
    print(len(ports), len(set(ports)))
    """
    assert script(tmp_path, code).stdout == "2 2\n"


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
    processor = otel_runtree.attach(Flaky(), state="state")
    children = []
    for n in range(2):
        if not (child := os.fork()):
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
    assert len(list((tmp_path / "state").glob("slot-*"))) == 3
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


def test_a_child_writes_what_a_killed_sibling_left_of_their_common_trace(tmp_path):
    code = """
    processor = otel_runtree.attach(state="state", exit_hooks=False)
    with agent(tracer):
        for name in ("killed", "next"):
            if not (child := os.fork()):
                with agent(tracer):
                    start_tool(tracer, name).end()
                    if name == "killed":
                        os._exit(not processor.force_flush())
                os._exit(not processor.force_flush())
            assert os.waitpid(child, 0)[1] == 0
    """
    script(tmp_path, code)
    assert tools_by_item(tmp_path) == [[], ["killed"], ["next"]]


def test_a_dead_workers_backlog_does_not_replace_its_later_spans(tmp_path):
    worker = """
    otel_runtree.RunTreeSpanProcessor("-", state="state")  # Takes the first slot, so that ours has to be adopted.
    processor = otel_runtree.RunTreeSpanProcessor(Flaky(), state="state", grace=3600)
    with agent(tracer := tracer_with(processor)) as root:
        start_tool(tracer, "early").end()
    eventually(lambda: not processor.force_flush(100) and "failures.kept" in processor.stats())
    start_tool(tracer, "late", root).end()
    spans = processor._lifecycle._worker.handler.journal.spans
    eventually(lambda: any(span.name.endswith("late") and span.end_ns for span in spans.load(trace_id(root)).entries))
    os.kill(os.getpid(), 9)
    """
    script(tmp_path, DOWN + worker, status=-signal.SIGKILL, DOWN="1")
    successor = "\n    Flaky.settle_seconds = 3600; otel_runtree.attach(Flaky(), state='state')"
    last = json.loads(script(tmp_path, DOWN + successor).stdout.splitlines()[-1])
    assert (last["revision"], tools_of(last)) == (2, ["early", "late"])
