import json
import multiprocessing
import resource
import shutil
import signal

import pytest

from otel_runtree.model.finished import FinishedTrace
from otel_runtree.model.item import Item
from otel_runtree.sinks.base import Unavailable
from otel_runtree.sinks.folder import FolderSink
from otel_runtree.sinks.lines import LinesSink
from otel_runtree.sinks.otlp.sink import MemoryNotes

FORK = multiprocessing.get_context("fork")


def finished(item_id="a", task="", revision=1):
    empty = {"metadata_table": [], "conversation": [], "run_tree": []}
    return FinishedTrace(
        Item(schema_version=1, id=item_id, revision=revision, complete=True, task_description=task, **empty)
    )


def in_processes(work, count=1, status=0):
    processes = [FORK.Process(target=work, args=(number,)) for number in range(count)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    assert [process.exitcode for process in processes] == [status] * count


def test_a_file_is_one_ascii_line_and_a_revision_replaces_it(tmp_path):
    sink = FolderSink(tmp_path / "new" / "runs")
    sink.write(finished())
    sink.write(finished(task="one\u2028two\n雪", revision=2))
    [path] = (tmp_path / "new" / "runs").iterdir()
    [line] = path.read_text("ascii").splitlines()
    assert (path.name, json.loads(line)["task_description"]) == ("a.json", "one\u2028two\n雪")


def test_ids_cannot_steer_the_path_or_share_a_file(tmp_path):
    ids = ["../up", "/etc/up", "..", ".hidden", "a/b", "a_b", "a\\b", "a\0b", "", "雪", "x" * 300, "x" * 301, "a\n"]
    sink = FolderSink(tmp_path / "runs")
    for item_id in ids:
        sink.write(finished(item_id))
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert {(path.parent.name, path.suffix, path.name[0].isalnum()) for path in files} == {("runs", ".json", True)}
    assert sorted(json.loads(path.read_bytes())["id"] for path in files) == sorted(ids)


def test_a_folder_that_was_deleted_is_made_again(tmp_path):
    sink = FolderSink(tmp_path / "runs")
    shutil.rmtree(tmp_path / "runs")
    sink.write(finished())
    assert (tmp_path / "runs/a.json").exists()


def test_processes_can_share_a_folder_and_a_file(tmp_path):
    sinks = FolderSink(tmp_path / "runs"), LinesSink(tmp_path / "all.jsonl")

    def write(number):
        for _ in range(40):
            for sink in sinks:
                sink.write(finished(task=str(number) * 100_000))
            assert len(set(json.loads((tmp_path / "runs/a.json").read_bytes())["task_description"])) == 1

    in_processes(write, 3)
    assert [path.name for path in (tmp_path / "runs").iterdir()] == ["a.json"]
    assert len([json.loads(line) for line in (tmp_path / "all.jsonl").read_bytes().splitlines()]) == 120


def test_a_write_that_does_not_fit_leaves_no_part_behind(tmp_path):
    def write(_):
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
        for sink in FolderSink(tmp_path), LinesSink(tmp_path / "all.jsonl"):
            sink.write(finished())
            with pytest.raises(Unavailable, match="cannot write to"):
                sink.write(finished(task="x" * 2000))

    in_processes(write)
    whole = finished().item.to_json() + b"\n"
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"a.json": whole, "all.jsonl": whole}


@pytest.mark.parametrize("is_live", [False, True])
@pytest.mark.parametrize("written_bytes", [5, 100_000])
def test_what_a_killed_writer_left_of_a_line_is_removed(tmp_path, caplog, written_bytes, is_live):
    file, first, second = tmp_path / "all.jsonl", finished("a"), finished("b", task="x" * 200_000)
    sink = LinesSink(file, MemoryNotes() if is_live else None)
    sink.write(first)
    size = file.stat().st_size + written_bytes

    def die_while_writing(_):
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))
        sink.write(second)

    in_processes(die_while_writing, status=-signal.SIGXFSZ)
    assert file.stat().st_size == size
    sink.write(second)
    assert file.read_bytes().splitlines() == [first.item.to_json(), second.item.to_json()]
    assert "That part is removed" in caplog.text


@pytest.mark.parametrize("last", [b'{"id": "old"}', b"a note", finished("old").item.to_json()])
def test_a_line_is_not_joined_to_one_that_lacks_its_end(tmp_path, last):
    (tmp_path / "all.jsonl").write_bytes(last)
    LinesSink(tmp_path / "all.jsonl").write(finished())
    assert (tmp_path / "all.jsonl").read_bytes().splitlines() == [last, finished().item.to_json()]


def test_memory_forgets_what_was_noted_longest_ago():
    memory = MemoryNotes(max_bytes=2500)
    for item_id in "abac":
        memory[item_id] = b"x" * 1000
    assert [memory.get(item_id) is not None for item_id in "abc"] == [True, False, True]
