"""Run an outside program that listens on loopback."""

import os
import socket
import subprocess
from contextlib import contextmanager

from integration.environments import wait_for


@contextmanager
def running(command, folder, ports, env=None):
    """Yield the process once it listens on all `ports`. It works in `folder`, and its output goes to `log` there."""
    folder.mkdir(parents=True, exist_ok=True)
    environment = {"PATH": os.environ["PATH"], "HOME": str(folder), "LANG": "C.UTF-8", **(env or {})}
    with (folder / "log").open("ab") as log:
        process = subprocess.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log)

    def is_up():
        assert process.poll() is None, (folder / "log").read_text("utf-8")
        return all(map(_listens, ports))

    try:
        wait_for(is_up, f"{command[0]} to listen", seconds=300)
        yield process
    finally:
        process.terminate()
        try:
            process.wait(60)
        finally:
            process.kill()


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
