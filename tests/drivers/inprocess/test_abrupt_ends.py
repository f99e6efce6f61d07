"""Processes that end without their exit handlers. `grace` is long, so no item is written by luck before that."""

import signal

import pytest

from otel_runtree.drivers.inprocess import container
from tests.drivers.live.agents import PRELUDE, ROOT, eventually, items_in, script

pytestmark = pytest.mark.slow

ATTACH = "import signal, subprocess\notel_runtree.attach(grace=3600)\n"
SIGTERM_FROM_OUTSIDE = "subprocess.Popen(['sh', '-c', f'kill {os.getpid()}'])"
ENDINGS = [
    ("os._exit(3)", 3),
    ("signal.raise_signal(15)", -signal.SIGTERM),
    (f"{SIGTERM_FROM_OUTSIDE}; time.sleep(60)", -signal.SIGTERM),
]


def outcomes(folder):
    return sorted(item["complete"] for item in items_in(folder / "runs").values())


@pytest.mark.parametrize(("ending", "status"), [*ENDINGS, ("os.kill(os.getpid(), 9)", -signal.SIGKILL)])
def test_everything_is_delivered_and_the_status_is_unchanged(tmp_path, ending, status):
    done = script(tmp_path, f"{ATTACH}run(tracer)\nwith agent(tracer):\n    {ending}", status)
    eventually(lambda: outcomes(tmp_path) == [False, True])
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
    eventually(lambda: outcomes(tmp_path) == [True] * 10)


def test_nothing_is_patched_outside_a_container(tmp_path):
    code = """
    import _signal, signal
    def state():
        handlers = [_signal.getsignal(number) for number in sorted(signal.valid_signals())]
        return dict(vars(os)), dict(vars(signal)), handlers, signal.set_wakeup_fd(-1)
    before = state()
    otel_runtree.attach().force_flush()
    run(tracer)
    print(state() == before)
    """
    assert script(tmp_path, code).stdout == f"{not container._is_in_container()}\n"


def test_sigterm_under_gevent_delivers_and_ends_the_process(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("from gevent import monkey; monkey.patch_all()\n")
    code = f"{ATTACH}run(tracer); {SIGTERM_FROM_OUTSIDE}; time.sleep(60)"
    script(tmp_path, code, -signal.SIGTERM, PYTHONPATH=f"{tmp_path}:{ROOT}")
    eventually(lambda: outcomes(tmp_path) == [True])


@pytest.mark.parametrize("more", ["", "redactor=str"], ids=["helper", "thread"])
def test_an_exit_under_gevent_delivers(tmp_path, more):
    (tmp_path / "sitecustomize.py").write_text("from gevent import monkey; monkey.patch_all()\n")
    done = script(tmp_path, f"otel_runtree.attach({more}); run(tracer)", PYTHONPATH=f"{tmp_path}:{ROOT}")
    assert (outcomes(tmp_path), done.stderr) == ([True], "")
