"""Virtual environments and free ports for the outside parts."""

import hashlib
import os
import random
import shutil
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

ROOT = Path(__file__).parent.parent
# Other projects' trace files and transcripts, which are not ours to commit.
PUBLIC_DATA = ROOT.parent / "shared"
CACHE = Path(os.environ.get("INTEGRATION_CACHE") or ROOT / ".cache")
# A server may bind its port many seconds after we chose it. So the ports lie below those that the system hands out
# meanwhile, and each of xdist's workers has its own.
_WORKER = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
_OWN_PORTS = range(20_000 + _WORKER, 32_768, int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", "1")))
_unused_ports = iter(random.sample(_OWN_PORTS, len(_OWN_PORTS)))


def environment(name, *requirements, with_project=False, python=sys.executable):
    """The `bin` folder of a cached virtual environment. `with_project` adds this checkout, as an editable install."""
    arguments = [*requirements, *(["--editable", str(ROOT)] if with_project else [])]
    recipe = repr(arguments) + ((ROOT / "pyproject.toml").read_text("utf-8") if with_project else "")
    digest = hashlib.sha256(recipe.encode()).hexdigest()
    folder = CACHE / "environments" / name
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        stamp = folder / "recipe"
        if not stamp.exists() or stamp.read_text("ascii") != digest:
            if not with_project:
                shutil.rmtree(folder, ignore_errors=True)
            subprocess.run([python, "-m", "venv", folder], check=True)
            # uv installs the large outside parts many times faster than pip does.
            install = [sys.executable, "-m", "uv", "pip", "install", "--quiet", "--python", folder]
            subprocess.run([*install, *arguments], check=True)
            stamp.write_text(digest, "ascii")
    return folder / "bin"


def free_port():
    for port in _unused_ports:
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port
    raise AssertionError("no port is left")


def wait_for(condition, what, seconds=120):
    """Poll until `condition` returns something true, and return that."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.1)
    return result


def conda_environment(name, package):
    """The `bin` folder of a cached environment with a package from conda-forge. `name` must change with `package`."""
    folder = CACHE / "conda" / name
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if not (folder / "bin").exists():
            create = ["micromamba", "create", "--quiet", "--yes", "--prefix", folder, "--channel", "conda-forge"]
            subprocess.run([*create, package], check=True)
    return folder / "bin"


def interpreter(version):
    """A Python from conda-forge, for a part that needs a newer one than this project does."""
    return conda_environment(f"python-{version}", f"python={version}") / "python"
