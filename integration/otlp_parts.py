"""A running sidecar, and corpus captures to send over OTLP."""

import json
import re
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import urllib3

from integration.environments import ROOT, free_port, wait_for
from integration.servers import running

RUNTREE = [sys.executable, "-m", "otel_runtree"]
CAPTURES = {path.parent.name: path.parent for path in sorted(ROOT.glob("tests/corpus/captures/*/traces.jsonl"))}


@dataclass
class Sidecar:
    folder: Path
    grpc_port: int
    http_port: int
    process: subprocess.Popen = None

    def open_traces(self):
        page = urllib3.request("GET", f"http://127.0.0.1:{self.http_port}/metrics", timeout=60).data.decode()
        return float(re.search(r"^otel_runtree_open_traces (.*)", page, re.MULTILINE)[1])

    def items(self):
        return {path.stem: json.loads(path.read_bytes()) for path in self.folder.glob("runs/[!.]*.json")}

    def wait_for_item(self, wanted):
        """A slow machine may deliver a trace in pieces, so any revision will do."""

        def has_arrived():
            return self.items().get(wanted["id"], {}) | {"revision": wanted["revision"]} == wanted

        wait_for(has_arrived, f"item {wanted['id']} in {self.folder}")


@contextmanager
def running_sidecar(folder, *flags, grpc_port=None, env=None):
    sidecar = Sidecar(folder, grpc_port or free_port(), free_port())
    addresses = ["--grpc", f"127.0.0.1:{sidecar.grpc_port}", "--http", f"127.0.0.1:{sidecar.http_port}"]
    command = [*RUNTREE, "serve", "--to", "runs/", "--state", "state", "--grace", "0.3", *addresses, *flags]
    with running(command, folder, [sidecar.grpc_port, sidecar.http_port], env) as sidecar.process:
        yield sidecar


def files_of(capture):
    return sorted(CAPTURES[capture].glob("*.jsonl"))


def convert(*arguments):
    done = subprocess.run([*RUNTREE, "convert", *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


def replay(capture, http_port):
    """Send a capture's requests as they were recorded, logs first."""
    for file in files_of(capture):
        for line in file.read_bytes().splitlines():
            url, headers = f"http://127.0.0.1:{http_port}/v1/{file.stem}", {"Content-Type": "application/json"}
            assert urllib3.request("POST", url, body=line, headers=headers, timeout=60).status == 200
