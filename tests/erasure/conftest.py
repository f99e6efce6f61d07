import pytest

from tests.erasure.customers import customers, deliver


@pytest.fixture
def runs(tmp_path):
    deliver(tmp_path / "runs", *customers())
    return tmp_path / "runs"
