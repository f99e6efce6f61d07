import pytest

from otel_runtree.storage.files import replace_file, replacing


def test_a_write_that_fails_leaves_the_old_file_and_nothing_else(tmp_path):
    path = tmp_path / "runs" / "a.json"
    replace_file(path, b"old")
    with pytest.raises(OSError, match="full"), replacing(path) as file:
        file.write(b"half of the n")
        raise OSError("the disk is full")
    assert {file.name: file.read_bytes() for file in path.parent.iterdir()} == {"a.json": b"old"}
