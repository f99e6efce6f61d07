"""Real Celery, Uvicorn and Gunicorn lose no run when they stop, with nothing but `attach()` in the application."""

import signal
import subprocess
from urllib.request import ProxyHandler, build_opener

import pytest

from integration.environments import ROOT, environment, free_port, wait_for
from integration.servers import running
from tests.drivers.live.agents import items_in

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


@pytest.fixture(scope="module")
def programs():
    return environment("servers", "celery==5.7.0", "uvicorn==0.58.0", "gunicorn==27.0.1", with_project=True)


def complete_runs(folder):
    return {name for name, item in items_in(folder / "runs").items() if item["complete"]}


@pytest.mark.parametrize("recycling", [["--max-tasks-per-child=1"], []], ids=["one-task-per-child", "lasting"])
def test_celery_prefork_delivers_every_task(programs, tmp_path, recycling):
    (tmp_path / "app.py").write_text(AGENT + CELERY)
    for name in ("broker", "done"):
        (tmp_path / name).mkdir()
    send = [programs / "python", "-c", "import app; [app.work.delay() for _ in range(10)]"]
    subprocess.run(send, cwd=tmp_path, env=VARIABLES, check=True)
    worker = [programs / "celery", "-A", "app", "worker", "--pool=prefork", "--concurrency=2", "--without-mingle"]

    with running([*worker, "--prefetch-multiplier=10", *recycling], tmp_path, [], VARIABLES) as process:
        wait_for(lambda: len(list((tmp_path / "done").iterdir())) == 10, "ten tasks")

    assert process.returncode == 0
    assert complete_runs(tmp_path) == {path.name for path in (tmp_path / "done").iterdir()}


@pytest.mark.parametrize("server", WEB_SERVERS)
def test_a_web_server_that_is_stopped_delivers_every_request(programs, tmp_path, server):
    (tmp_path / "app.py").write_text(AGENT + WEB)
    port, client = free_port(), build_opener(ProxyHandler({}))
    program, *arguments = (word.format(port=port) for word in WEB_SERVERS[server])

    with running([programs / program, *arguments], tmp_path, [port], VARIABLES) as process:
        names = {client.open(f"http://127.0.0.1:{port}", timeout=60).read().decode() for _ in range(40)}

    assert (len(names), complete_runs(tmp_path)) == (40, names)
    assert process.returncode == (-signal.SIGTERM if server in ("uvicorn", "uvicorn-from-code") else 0)
    # Uvicorn's own handler ran, since it shut the application down.
    assert (tmp_path / "stopped").exists() == server.startswith("uvicorn")
