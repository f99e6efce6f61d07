import os
import stat
from pathlib import Path

import pytest

from otel_runtree.storage.files import open_output, replace_file, replacing


def test_a_write_that_fails_leaves_the_old_file_and_nothing_else(tmp_path):
    path = tmp_path / "runs" / "a.json"
    replace_file(path, b"old")
    with pytest.raises(OSError, match="full"), replacing(path) as file:
        file.write(b"half of the n")
        raise OSError("the disk is full")
    assert {file.name: file.read_bytes() for file in path.parent.iterdir()} == {"a.json": b"old"}


def test_a_link_stays_and_its_file_keeps_its_mode(tmp_path):
    (real := tmp_path / "real").write_bytes(b"old")
    real.chmod(0o640)
    (link := tmp_path / "link").symlink_to("real")
    with open_output(link) as file:
        file.write(b"new")
    assert (link.is_symlink(), real.read_bytes(), stat.S_IMODE(real.stat().st_mode)) == (True, b"new", 0o640)


def test_a_pipe_is_written_to_and_stays_a_pipe(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        with open_output(pipe) as file:
            file.write(b"new")
        assert (reader.read(), pipe.is_fifo()) == (b"new", True)


def test_a_stream_that_leads_to_a_file_is_appended_to(tmp_path):
    (log := tmp_path / "log").write_bytes(b"old ")
    with log.open("ab") as stream, open_output(Path(f"/dev/fd/{stream.fileno()}")) as file:
        file.write(b"new")
    assert log.read_bytes() == b"old new"


def test_an_error_names_the_file_and_not_its_hidden_copy(tmp_path):
    (tmp_path / "taken").mkdir()
    with pytest.raises(IsADirectoryError) as raised, replacing(tmp_path / "taken"):
        pass
    assert str(raised.value).endswith(f": '{tmp_path / 'taken'}'")
