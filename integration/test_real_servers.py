"""Real Celery, Uvicorn and Gunicorn lose no run when they stop, with nothing but `attach()` in the application."""

import os
import signal
import subprocess
from urllib.request import ProxyHandler, build_opener

import psutil
import pytest

from integration.environments import ROOT, environment, free_port, wait_for
from integration.servers import running
from tests.drivers.live.agents import PRELUDE, items_in

# With so long a wait for late spans, no item can be written by luck before the process ends.
VARIABLES = {"PYTHONPATH": f"{ROOT}:.", "OTEL_RUNTREE_GRACE": "3600"}
AGENT = """
from pathlib import Path
import otel_runtree
from opentelemetry import trace
from tests.drivers.live.agents import run

otel_runtree.attach("runs/")
tracer = trace.get_tracer("test")
"""
CELERY = """
from celery import Celery

folders = {name: "broker" for name in ("data_folder_in", "data_folder_out")}
app = Celery(broker="filesystem://", broker_transport_options={**folders, "polling_interval": 0.05})

@app.task
def work():
    Path("done", run(tracer)).touch()
"""
WEB = """
async def asgi(scope, receive, send):
    if scope["type"] == "lifespan":
        await receive()
        await send({"type": "lifespan.startup.complete"})
        await receive()
        Path("stopped").touch()
        await send({"type": "lifespan.shutdown.complete"})
    else:
        await send({"type": "http.response.start", "status": 200})
        await send({"type": "http.response.body", "body": run(tracer).encode()})

def wsgi(environ, start_response):
    start_response("200 OK", [])
    return [run(tracer).encode()]
"""
WEB_SERVERS = {
    "uvicorn": ["uvicorn", "app:asgi", "--port={port}"],
    "uvicorn-workers": ["uvicorn", "app:asgi", "--port={port}", "--workers=2"],
    "uvicorn-from-code": ["python", "-c", "import app, uvicorn; uvicorn.run(app.asgi, port={port})"],
    "gunicorn-preload": ["gunicorn", "app:wsgi", "--bind=127.0.0.1:{port}", "--preload", "--max-requests=15"],
}
# When the first process of a PID namespace ends, the kernel kills the helper, as in a container.
CONTAINER = ["unshare", "--user", "--map-root-user", "--pid", "--fork", "--mount-proc", "--kill-child"]


@pytest.fixture(scope="module")
def programs():
    return environment("servers", "celery==5.7.0", "uvicorn==0.58.0", "gunicorn==27.0.1", with_project=True)


def complete_runs(folder):
    return {name for name, item in items_in(folder / "runs").items() if item["complete"]}


def celery_worker(programs, folder):
    """Queue ten tasks, and return the command of a worker."""
    (folder / "app.py").write_text(AGENT + CELERY)
    for name in ("broker", "done"):
        (folder / name).mkdir()
    send = [programs / "python", "-c", "import app; [app.work.delay() for _ in range(10)]"]
    subprocess.run(send, cwd=folder, env=VARIABLES, check=True)
    options = ["--pool=prefork", "--concurrency=2", "--without-mingle", "--prefetch-multiplier=10"]
    return [programs / "celery", "-A", "app", "worker", *options]


def done_tasks(folder):
    return {path.name for path in (folder / "done").iterdir()}


@pytest.mark.parametrize("recycling", [["--max-tasks-per-child=1"], []], ids=["one-task-per-child", "lasting"])
def test_celery_prefork_delivers_every_task(programs, tmp_path, recycling):
    with running([*celery_worker(programs, tmp_path), *recycling], tmp_path, [], VARIABLES) as process:
        wait_for(lambda: len(done_tasks(tmp_path)) == 10, "ten tasks")

    assert process.returncode == 0
    wait_for(lambda: complete_runs(tmp_path) == done_tasks(tmp_path), "the items")


@pytest.mark.parametrize("server", WEB_SERVERS)
def test_a_web_server_that_is_stopped_delivers_every_request(programs, tmp_path, server):
    (tmp_path / "app.py").write_text(AGENT + WEB)
    port, client = free_port(), build_opener(ProxyHandler({}))
    program, *arguments = (word.format(port=port) for word in WEB_SERVERS[server])

    with running([programs / program, *arguments], tmp_path, [port], VARIABLES) as process:
        names = {client.open(f"http://127.0.0.1:{port}", timeout=60).read().decode() for _ in range(40)}

    # Uvicorn ends by a signal, and so does not wait for the helper.
    wait_for(lambda: complete_runs(tmp_path) == names, "the items", seconds=0 if "gunicorn" in server else 60)
    assert len(names) == 40
    assert process.returncode == (-signal.SIGTERM if server in ("uvicorn", "uvicorn-from-code") else 0)
    # Uvicorn's own handler ran, since it shut the application down.
    assert (tmp_path / "stopped").exists() == server.startswith("uvicorn")


def stop_container(process):
    """As `docker stop` does, this signals the first process only."""
    (first,) = psutil.Process(process.pid).children()
    first.terminate()
    process.wait(60)


@pytest.mark.parametrize("server", WEB_SERVERS)
def test_in_a_container_a_web_server_delivers_before_it_ends(programs, tmp_path, server):
    (tmp_path / "app.py").write_text(AGENT + WEB)
    port, client = free_port(), build_opener(ProxyHandler({}))
    program, *arguments = (word.format(port=port) for word in WEB_SERVERS[server])

    with running([*CONTAINER, programs / program, *arguments], tmp_path, [port], VARIABLES) as process:
        names = {client.open(f"http://127.0.0.1:{port}", timeout=60).read().decode() for _ in range(40)}
        stop_container(process)

    assert (len(names), complete_runs(tmp_path)) == (40, names)


def test_in_a_container_celery_delivers_before_it_ends(programs, tmp_path):
    with running(
        [*CONTAINER, *celery_worker(programs, tmp_path), "--max-tasks-per-child=3"], tmp_path, [], VARIABLES
    ) as process:
        wait_for(lambda: len(done_tasks(tmp_path)) == 10, "ten tasks")
        stop_container(process)

    assert complete_runs(tmp_path) == done_tasks(tmp_path)


POOL = "import multiprocessing\nwith multiprocessing.get_context({!r}).Pool(2) as pool: pool.map(job.work, range(3))"


@pytest.mark.parametrize("init", [[], ["sh", "-c", '"$@"; exit $?', "sh"] * 2], ids=["first", "under-two-shells"])
@pytest.mark.parametrize(
    "ending",
    [
        "[*map(job.work, range(3))]; os._exit(0)",
        "[*map(job.work, range(3))]; os.kill(os.getpid(), 15)",
        "[*map(job.work, range(3))]; import signal; signal.signal(15, signal.SIG_DFL); signal.raise_signal(15)",
        POOL.format("fork"),
        POOL.format("spawn"),
    ],
    ids=["os._exit", "SIGTERM", "raised-again", "forked-pool", "spawned-pool"],
)
def test_in_a_container_a_script_delivers_before_it_ends(programs, tmp_path, init, ending):
    (tmp_path / "job.py").write_text(f"{AGENT}def work(number):\n    run(tracer)")
    command = [*CONTAINER, *init, programs / "python", "-c", f"import job, os\n{ending}"]
    subprocess.run(command, cwd=tmp_path, env=VARIABLES | {"PATH": os.defpath}, timeout=120)

    assert len(complete_runs(tmp_path)) == 3


def test_a_full_disk_costs_only_the_spans_that_do_not_fit(programs, tmp_path):
    code = """
processor = otel_runtree.attach(grace=0.05)
assert processor.force_flush()
filler = Path(os.environ["TMPDIR"], "filler")
from contextlib import suppress
with suppress(OSError):
    filler.write_bytes(bytes(32 << 20))
for _ in range(50):
    run(tracer, "while full")
filler.unlink()
last = run(tracer, "afterwards")
assert processor.force_flush()
print(last, processor.stats()["dropped.spool_full"])
"""
    (tmp_path / "small").mkdir()
    mount = ["sh", "-c", 'mount -t tmpfs -o size=16m tmpfs small && exec "$@"', "sh"]
    command = [*CONTAINER, *mount, programs / "python", "-c", PRELUDE + code]
    variables = VARIABLES | {"PATH": os.defpath, "TMPDIR": str(tmp_path / "small")}
    done = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True, timeout=120)

    assert (done.returncode, "Traceback" in done.stderr) == (0, False), done.stderr
    last, dropped = done.stdout.split()
    assert (last in complete_runs(tmp_path), int(dropped) > 0, "nearly full" in done.stderr) == (True, True, True)
