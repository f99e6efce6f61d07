"""Processes that end without their exit handlers. `grace` is long, so only a hook can have written the items."""

import signal
import textwrap

import pytest

from tests.drivers.live.agents import PRELUDE, ROOT, items_in, script

ATTACH = "import signal, subprocess\notel_runtree.attach(grace=3600)\n"
SIGTERM_FROM_OUTSIDE = "subprocess.Popen(['sh', '-c', f'kill {os.getpid()}'])"


@pytest.mark.parametrize(
    ("ending", "status"),
    [
        ("os._exit(3)", 3),
        ("signal.signal(15, signal.SIG_DFL); signal.raise_signal(15)", -signal.SIGTERM),
        ("signal.signal(2, signal.SIG_DFL); os.kill(os.getpid(), 2)", -signal.SIGINT),
        (f"{SIGTERM_FROM_OUTSIDE}; time.sleep(60)", -signal.SIGTERM),
        # The main thread stays inside a C call, where Python runs no handler.
        (
            f"import hashlib; {SIGTERM_FROM_OUTSIDE}; hashlib.pbkdf2_hmac('sha512', b'', b'', 2**31 - 1)",
            -signal.SIGTERM,
        ),
    ],
)
def test_everything_is_delivered_and_the_status_is_unchanged(tmp_path, ending, status):
    done = script(tmp_path, f"{ATTACH}run(tracer)\nwith agent(tracer):\n    {ending}", status)
    assert sorted(item["complete"] for item in items_in(tmp_path / "runs").values()) == [False, True]
    assert done.stderr == ""


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_leaving_a_pool_delivers_its_workers_runs(tmp_path, method):
    (tmp_path / "job.py").write_text(f"{PRELUDE}{ATTACH}def work(n):\n    run(tracer)")
    code = f"""
    import job, multiprocessing
    with multiprocessing.get_context({method!r}).Pool(2) as pool:
        pool.map(job.work, range(10))
    """
    script(tmp_path, code)
    assert len(items_in(tmp_path / "runs")) == 10


def test_sigterm_in_the_midst_of_the_exit_handler_loses_nothing(tmp_path):
    code = f"""
    import subprocess
    def interrupt(item):
        {SIGTERM_FROM_OUTSIDE}.wait()
        time.sleep(0.2)
        return True
    otel_runtree.attach(grace=3600, predicate=interrupt)
    run(tracer), run(tracer)
    """
    script(tmp_path, code, -signal.SIGTERM)
    assert len(items_in(tmp_path / "runs")) == 2


def test_the_application_sees_and_keeps_its_own_handlers(tmp_path):
    code = f"""
    import asyncio, pickle
    assert signal.getsignal(15) is signal.SIG_DFL
    assert pickle.loads(pickle.dumps(os._exit)) is os._exit
    seen = []
    assert signal.signal(15, lambda *_: seen.append("later")) is signal.SIG_DFL
    {SIGTERM_FROM_OUTSIDE}
    eventually(lambda: seen)

    signal.signal(15, lambda *_: seen.append("earlier"))
    otel_runtree.attach("other/")
    os.kill(os.getpid(), 15)

    async def serve():
        asyncio.get_running_loop().add_signal_handler(15, (stop := asyncio.Event()).set)
        {SIGTERM_FROM_OUTSIDE}
        await stop.wait()

    asyncio.run(serve())
    print(*seen)
    """
    assert script(tmp_path, ATTACH + textwrap.dedent(code)).stdout == "later earlier\n"


def test_a_signal_to_a_forked_child_does_not_reach_the_parent(tmp_path):
    code = """
    if not (child := os.fork()):
        run(tracer)
        Path("ready").touch()
        time.sleep(60)
    eventually(Path("ready").exists)
    os.kill(child, 15)
    assert os.waitpid(child, 0)[1] == 15
    run(tracer)
    """
    script(tmp_path, ATTACH + textwrap.dedent(code))
    assert len(items_in(tmp_path / "runs")) == 2


def test_a_child_that_is_terminated_as_it_starts_ends_and_its_parent_does_not(tmp_path):
    # This hook runs before ours, and so stands for a signal that comes right after the fork.
    (tmp_path / "sitecustomize.py").write_text(
        "import os, posix\nos.register_at_fork(after_in_child=lambda: posix.kill(os.getpid(), 15))"
    )
    code = """
    if not (child := os.fork()):
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 15
    assert not signal.pthread_sigmask(signal.SIG_BLOCK, [])
    """
    script(tmp_path, ATTACH + textwrap.dedent(code), PYTHONPATH=f"{tmp_path}:{ROOT}")


def test_calls_that_end_nothing_behave_as_without_us(tmp_path):
    code = """
    import socket
    signal.signal(2, signal.default_int_handler)  # A test run in the background inherits an ignored SIGINT.
    otel_runtree.attach("other/", grace=3600)
    with agent(tracer):
        assert os.kill(os.getpid(), 0) is None and signal.raise_signal(signal.SIGWINCH) is None
        os.kill((other := subprocess.Popen(["sleep", "60"])).pid, 15)
        assert other.wait() == -15
        for call in (lambda: os.kill(1), lambda: os.kill(pid=1, number=0), os._exit, lambda: signal.raise_signal(2)):
            try:
                call()
            except (TypeError, KeyboardInterrupt) as error:
                print(type(error).__name__)
        assert not items_in("other")
    loop, _ = socket.socketpair()
    loop.setblocking(False)
    assert (signal.set_wakeup_fd(loop.fileno()), signal.set_wakeup_fd(-1)) == (-1, loop.fileno())
    os._exit(status=sys.stdout.flush() or 0)
    """
    assert script(tmp_path, ATTACH + textwrap.dedent(code)).stdout.split() == ["TypeError"] * 3 + ["KeyboardInterrupt"]
    assert len(items_in(tmp_path / "other")) == 1


def test_sigterm_under_gevent_delivers_and_ends_the_process(tmp_path):
    patch = "from gevent import monkey; monkey.patch_all()\n"
    (tmp_path / "sitecustomize.py").write_text(patch)
    code = f"{ATTACH}run(tracer); {SIGTERM_FROM_OUTSIDE}; time.sleep(60)"
    script(tmp_path, code, -signal.SIGTERM, PYTHONPATH=f"{tmp_path}:{ROOT}")
    assert len(items_in(tmp_path / "runs")) == 1


def test_a_dead_sink_delays_the_end_only_so_long_and_the_loss_is_logged(tmp_path):
    code = "otel_runtree.attach(Kept(fault=OSError()), shutdown_timeout=2); run(tracer); os.kill(os.getpid(), 15)"
    assert "shutdown" in script(tmp_path, code + "; time.sleep(60)", -signal.SIGTERM).stderr


def test_the_hooks_can_be_left_out(tmp_path):
    code = "before = os._exit; otel_runtree.attach(grace=3600, exit_hooks=False); assert os._exit is before"
    script(tmp_path, f"import subprocess; {code}; run(tracer); {SIGTERM_FROM_OUTSIDE}; time.sleep(60)", -signal.SIGTERM)
    assert not items_in(tmp_path / "runs")
