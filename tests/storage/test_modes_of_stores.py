"""Who can read a store."""

import os
import shutil

import pytest

from otel_runtree.labels.store import Answer
from otel_runtree.model.finished import FinishedTrace
from otel_runtree.sinks.folder import FolderSink
from tests.builders import build
from tests.erasure.customers import customers, deliver, item, rating, run
from tests.labels.stores import command, save_answers


@pytest.fixture(autouse=True)
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


def fill(target, folder):
    deliver(target, *customers(), flags=["--keep-spans"])
    deliver(target, rating(1, "Bad"))
    save_answers(folder, "ann", item(target, 1), [Answer("verdict", "failure")])


def open_to_others(top):
    def can_be_read(path):
        return path == top or (path.stat().st_mode & 0o044 and can_be_read(path.parent))

    return {file: bool(can_be_read(file)) for file in top.rglob("*") if file.is_file() and file.stat().st_size}


@pytest.mark.parametrize(("name", "folder"), [("runs", "runs"), ("all.jsonl", ".")])
def test_a_new_store_is_private_with_all_that_lies_beside_it(tmp_path, name, folder):
    fill(tmp_path / name, tmp_path / folder)
    command("select", tmp_path / name, "--to", tmp_path / "picked")
    assert set(open_to_others(tmp_path).values()) == {False}


def test_a_folder_that_exists_is_shared_as_its_owner_made_it(tmp_path):
    (tmp_path / "runs").mkdir(0o755)
    fill(tmp_path / "runs", tmp_path / "runs")
    assert set(open_to_others(tmp_path).values()) == {True}


def test_a_file_that_exists_is_too(tmp_path):
    (tmp_path / "all.jsonl").touch(0o644)
    fill(tmp_path / "all.jsonl", tmp_path)
    assert set(open_to_others(tmp_path).values()) == {True}


def test_a_folder_that_is_deleted_under_a_sink_is_private_again(tmp_path):
    sink = FolderSink(tmp_path / "runs")
    shutil.rmtree(tmp_path / "runs")
    sink.write(FinishedTrace(build(*run(1, "x"))))
    assert list(open_to_others(tmp_path).values()) == [False]
