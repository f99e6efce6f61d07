import gc
import os
import tempfile

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "quick", derandomize=True, database=None, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.register_profile("fuzz", settings.get_profile("quick"), derandomize=False, max_examples=5000)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))


def pytest_collection_finish():
    """The modules and the tests live to the end, so the garbage collector need not look at them again and again."""
    gc.freeze()


@pytest.fixture(scope="session")
def homes(tmp_path_factory):
    """They have a folder of their own, since pytest lists all of its temporary folders whenever it makes one."""
    return tmp_path_factory.mktemp("homes")


@pytest.fixture(autouse=True)
def private_home(monkeypatch, homes):
    """No test sees the real home folder, or the settings of whoever runs it."""
    for name in list(os.environ):
        if name.startswith(("OTEL_", "CLAUDE", "CODEX_", "XDG_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", tempfile.mkdtemp(dir=homes))
