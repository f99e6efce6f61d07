"""An earlier release of this project, as a peer. It needs a clone with the history."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from integration.environments import ROOT

COMMIT = "4c579c8"
PEER = f"release {COMMIT}"


@contextmanager
def released_source() -> Iterator[Path]:
    """The folder that holds its package. Both versions run on this environment's dependencies."""
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", COMMIT, "otel_runtree"], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        subprocess.run([sys.executable, "-m", "compileall", "-q", folder, ROOT / "otel_runtree"], check=True)
        yield Path(folder)
