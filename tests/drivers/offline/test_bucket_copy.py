"""The files that stand for a bucket's keys. Amazon keeps keys that the integration tests' server cannot hold."""

from otel_runtree.drivers.offline.bucket_copy import _files_for
from otel_runtree.drivers.offline.bucket_readers import StoredObject
from otel_runtree.drivers.offline.inputs import INPUT_NAME


def test_each_key_gets_a_file_of_its_own_inside_the_folder(tmp_path):
    keys = ["a/b.json", "a//b.json", "a/./b.json", "a/../../b.json", "/a/b.json", "a/%/b.json", "a/B.json"]
    keys += ["a.json", "a.json/b.json", f"{'雪' * 300}.json", f"x{'雪' * 300}.json", f"{'雪' * 300}/b.json"]
    listed = [StoredObject(key, 1, None, None) for key in (*keys, f".{'雪' * 300}.json")]
    for file, stored in _files_for(listed, tmp_path, lambda path: bool(INPUT_NAME.fullmatch(path.name))).items():
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(stored.key, "utf-8")
    files = [file for file in tmp_path.rglob("*.json") if file.is_file()]
    assert sorted(file.read_text("utf-8") for file in files) == sorted(keys)
    assert len({str(file).lower() for file in files}) == len(keys)
