from pathlib import Path

from otel_runtree.drivers.file_changes import changed, file_versions
from otel_runtree.drivers.offline.inputs import inputs_of
from otel_runtree.drivers.offline.report import Report


def test_the_files_that_are_watched_are_those_that_convert_reads(tmp_path):
    names = ["a.json", "b.JSONL", "c.pb.zst", "d.json.tmp", "e.jsonx", ".f.json", "in/g.jsonl.gz", ".potato/h.json"]
    for name in names:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    watched = set(map(Path, file_versions([str(tmp_path)])))
    assert watched == {found.path for found in inputs_of([tmp_path], Report(print))}
    assert len(watched) == 4


def test_a_file_that_was_named_is_watched_whatever_it_is_called(tmp_path):
    paths = [str(tmp_path / "dump"), str(tmp_path / "absent")]
    (tmp_path / "dump").touch()
    before = file_versions(paths)
    assert changed(before, file_versions(paths)) == []
    (tmp_path / "dump").write_text("{}")
    assert changed(before, file_versions(paths)) == paths[:1]
