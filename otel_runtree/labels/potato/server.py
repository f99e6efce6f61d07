"""Potato as a child process."""

from __future__ import annotations

import ipaddress
import os
import re
import shutil
import socket
import subprocess
import sysconfig
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from otel_runtree.labels.potato.project import CONFIG, LOG, SERVED_CONFIG, ProjectError
from otel_runtree.storage.files import replace_file

# This file has the process id, host and port of the Potato that is running.
_PID_FILE = "running"
# How often to check whether Potato is listening yet. It takes seconds to start, so this delay is not noticed.
_START_POLL_SECONDS = 0.1
# Potato is killed if it has not ended this long after it was asked to.
_STOP_SECONDS = 15
# This is enough for the end of a traceback, where Potato's reason for stopping is.
_LOG_LINES_SHOWN = 12
# The last line of the traceback with which Potato refuses a config, and the indented lines of its message.
_CONFIG_ERROR = re.compile(r"^[\w.]*Config\w*Error: (.*(?:\n[ \t].*)*)", re.MULTILINE)


@dataclass(frozen=True)
class Endpoint:
    host: str
    port: int

    @staticmethod
    def free_on_loopback() -> Endpoint:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            return Endpoint(*probe.getsockname())

    @property
    def is_loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"

    @property
    def url(self) -> str:
        return f"http://[{self.host}]:{self.port}" if ":" in self.host else f"http://{self.host}:{self.port}"

    def is_listening(self) -> bool:
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(self.host, self.host)
        with suppress(OSError), socket.create_connection((host, self.port), timeout=1):
            return True
        return False

    def require_free(self) -> None:
        family = socket.AF_INET6 if ":" in self.host else socket.AF_INET
        try:
            socket.create_server((self.host, self.port), family=family).close()
        except OSError as error:
            raise ProjectError(
                f"cannot listen at {self.url}: {error.strerror}. Try another --port or --host."
            ) from None


@contextmanager
def lock_project(project: Path) -> Iterator[None]:
    """Lock the project, and check that no Potato is serving it, since two would overwrite each other's labels."""
    try:
        lock = FileLock(project / "lock").acquire(blocking=False)
    except Timeout:
        raise ProjectError(f"`otel-runtree annotate` is already serving {project.parent}; stop it first") from None
    with lock:
        require_no_potato(project)
        yield


def require_no_potato(project: Path) -> None:
    """If an earlier command was killed, its locks are gone, but its Potato may still be running."""
    if (pid_file := project / _PID_FILE).exists():
        pid, host, port = pid_file.read_text("utf-8").split()
        if (address := Endpoint(host, int(port))).is_listening():
            raise ProjectError(
                f"the Potato of an earlier run (process {pid}) still answers at {address.url}; stop it first. "
                f"If that is another program, delete {pid_file}."
            )


def find_potato(project: Path) -> Path:
    search_path = os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])
    if not (program := shutil.which("potato", path=search_path)):
        raise ProjectError(
            f"wrote the project in {project}, but Potato is not installed. Install it with "
            "`pip install 'otel-runtree[potato]'`, or on its own with `pipx install 'potato-annotation[auth]'`."
        )
    return Path(program).absolute()


class PotatoServer:
    def __init__(self, program: Path, project: Path, address: Endpoint, session_key: str) -> None:
        """`session_key` signs the cookies, so people stay signed in for as long as it is the same."""
        self._project, self._address = project, address
        command = [str(program), "start", SERVED_CONFIG, "--host", address.host, "--port", str(address.port)]
        # By default the page is written into Potato's install folder, where another project's would replace it.
        variables = {"POTATO_SECRET_KEY": session_key, **os.environ, "POTATO_GENERATED_TEMPLATES_DIR": "templates"}
        with (project / LOG).open("wb") as log:
            self._process = subprocess.Popen(
                command, cwd=project, env=variables, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        replace_file(project / _PID_FILE, f"{self._process.pid} {address.host} {address.port}\n".encode())

    def wait_until_ready(self) -> None:
        while not self._address.is_listening():
            self.sleep_and_check(_START_POLL_SECONDS)

    def sleep_and_check(self, seconds: float) -> None:
        """Sleep, then raise ProjectError if Potato has ended."""
        time.sleep(seconds)
        if (status := self._process.poll()) is not None:
            log = self._project / LOG
            output = log.read_text("utf-8", "replace")
            if causes := _CONFIG_ERROR.findall(output):
                raise ProjectError(f"Potato cannot use {self._project / CONFIG}: {causes[-1].strip()}")
            log_tail = "\n".join(output.splitlines()[-_LOG_LINES_SHOWN:])
            raise ProjectError(f"Potato ended with status {status}. The end of {log}:\n{log_tail}")

    def close(self) -> None:
        self._process.terminate()
        try:
            self._process.wait(timeout=_STOP_SECONDS)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
        (self._project / _PID_FILE).unlink(missing_ok=True)
