"""The real OpenTelemetry Collector, built from its Go modules."""

import hashlib
import shutil
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from integration.environments import CACHE, ROOT, free_port
from integration.servers import running

SOURCE = Path(__file__).parent / "collector_build"
CONFIG = ROOT / "collector-config.yaml"


@dataclass
class Collector:
    process: subprocess.Popen
    grpc_port: int
    http_port: int


def collector_binary():
    """The cached binary. The first call builds it, which takes minutes."""
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sorted(SOURCE.iterdir()))).hexdigest()
    folder = CACHE / "collector" / digest[:12]
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if not (folder / "otelcol").exists():
            shutil.copytree(SOURCE, folder, dirs_exist_ok=True)
            # An unoptimised build is much quicker, and no test times the Collector.
            flags = ["-mod=mod", "-trimpath", "-buildvcs=false", "-gcflags=all=-N -l -dwarf=false", "-ldflags=-s -w"]
            subprocess.run(["go", "build", *flags, "-o", "otelcol.new", "."], cwd=folder, check=True)
            (folder / "otelcol.new").rename(folder / "otelcol")
    return folder / "otelcol"


@contextmanager
def running_collector(folder, *configs, env=None):
    """Run the merged configs, which take their addresses from COLLECTOR_GRPC and COLLECTOR_HTTP."""
    grpc_port, http_port = free_port(), free_port()
    addresses = {"COLLECTOR_GRPC": f"127.0.0.1:{grpc_port}", "COLLECTOR_HTTP": f"127.0.0.1:{http_port}"}
    # Its own metrics would take a fixed port.
    configs = [*configs, "yaml:service::telemetry::metrics::level: none"]
    command = [collector_binary(), *(f"--config={config}" for config in configs)]
    with running(command, folder, [grpc_port, http_port], addresses | (env or {})) as process:
        yield Collector(process, grpc_port, http_port)
