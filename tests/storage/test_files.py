import os
import resource
import stat
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from otel_runtree.storage.files import locked_file, open_output, replace_file, replacing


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


def test_a_file_of_our_own_takes_the_place_of_a_link(tmp_path):
    (stored := tmp_path / "stored").write_bytes(b"old")
    (link := tmp_path / "item.json").symlink_to("stored")
    replace_file(link, b"new")
    assert (link.read_bytes(), stored.read_bytes()) == (b"new", b"old")


@pytest.mark.parametrize("content", [b"", b"new", b"much longer"])
@pytest.mark.parametrize("obstacle", ["a second name", "a read-only folder", "another owner"])
def test_an_output_that_cannot_be_replaced_is_written_in_place(tmp_path, monkeypatch, obstacle, content):
    (path := tmp_path / "out").write_bytes(b"older")
    if obstacle == "a second name":
        os.link(path, tmp_path / "second")
    elif obstacle == "another owner":
        monkeypatch.setattr(os, "geteuid", lambda: path.stat().st_uid + 1)
    else:
        # The tests may run as root, for whom no folder is read-only.
        monkeypatch.setattr(os, "access", lambda name, mode: name != tmp_path)
    before = path.stat().st_ino
    with open_output(path) as file:
        file.write(content)
        assert path.read_bytes() == b"older"
    assert (path.read_bytes(), path.stat().st_ino) == (content, before)


def test_a_file_that_has_no_room_to_grow_in_place_stays_as_it_was(tmp_path):
    (path := tmp_path / "out").write_bytes(b"old")
    os.link(path, tmp_path / "second")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    try:
        with pytest.raises(OSError, match="too large"), open_output(path) as file:
            file.write(b"much longer")
            file.flush()
            resource.setrlimit(resource.RLIMIT_FSIZE, (5, limits[1]))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert path.read_bytes() == b"old"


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


def test_threads_take_turns_at_a_locked_file(tmp_path):
    def add_one(_):
        with locked_file(tmp_path / "counts", creates=True) as file:
            count = len(file.readall().split())
            time.sleep(0.001)
            file.write(b"%d\n" % count)

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(add_one, range(20)))
    assert (tmp_path / "counts").read_text().split() == list(map(str, range(20)))
