import pytest

from integration import wheel
from integration.browser import chromium


@pytest.fixture(scope="session")
def built_wheel(tmp_path_factory):
    return wheel.build(tmp_path_factory.mktemp("wheel"))


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched
