import pytest

from tests.potato_items import delegation


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "runs").mkdir()
    (tmp_path / "runs/item.json").write_bytes(delegation().to_json())
    return tmp_path / "runs"
