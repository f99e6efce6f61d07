import pytest

from integration import wheel
from integration.browser import chromium
from integration.environments import PUBLIC_DATA

collect_ignore = [] if PUBLIC_DATA.is_dir() else ["public_data"]


def pytest_terminal_summary(terminalreporter):
    if collect_ignore:
        terminalreporter.write_line(
            f"There is no folder {PUBLIC_DATA}, so other projects' recordings were left out: the tests in "
            "integration/public_data, and the public files among the items that test_exports.py validates.",
            yellow=True,
        )


@pytest.fixture(scope="session")
def built_wheel(tmp_path_factory):
    return wheel.build(tmp_path_factory.mktemp("wheel"))


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched
