import pytest

from integration import wheel


@pytest.fixture(scope="session")
def built_wheel(tmp_path_factory):
    return wheel.build(tmp_path_factory.mktemp("wheel"))
