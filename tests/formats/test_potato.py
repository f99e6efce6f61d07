"""Projects that a real Potato wrote must keep opening. Only the files that hold labels and copies are in the samples.

Version 0 records nothing about what was seen, and has a copy in each of its three places: `deleted` in `removed/`,
`kept` in `labelled.jsonl` and `recent` in `inbox/`. In version 1, a run has come back and has been labelled again.
"""

import shutil
from pathlib import Path

import pytest

from otel_runtree.labels.potato.items import ItemFolder
from otel_runtree.labels.potato.watched import WatchedFolder
from tests.labels.stores import labels, rows
from tests.potato_items import ASK, TOOL, TRACE_ID, delegation, with_more, with_renamed_call

CALL = 'forecast(city="Oslo")'


def sample(version, tmp_path):
    return Path(shutil.copytree(Path(__file__).with_name(f"potato-{version}"), tmp_path / "runs"))


@pytest.mark.parametrize("starts", [0, 1, 2])
def test_version_0_opens_whole_and_its_copies_are_what_was_seen(tmp_path, starts):
    folder = sample(0, tmp_path)

    def after_the_starts(*columns):
        for _ in range(starts):
            WatchedFolder(folder / ".potato", ItemFolder(folder, pytest.fail)).close()
        return sorted(rows(labels(folder), "item_id", "value", *columns))

    assert after_the_starts("text", "missing", "stale") == [
        ("deleted", "failure", None, "item", False),
        ("deleted", "unsafe", CALL, "item", False),
        ("kept", "success", None, None, False),
        ("kept", "unsafe", CALL, None, False),
        ("recent", "partial", None, None, False),
        ("recent", "unsafe", CALL, None, False),
    ]
    for name in "kept", "recent":
        (folder / f"{name}.json").write_bytes(with_more(with_renamed_call(delegation(id=name)), "A hat.").to_json())
    assert after_the_starts("turn_id", "stale")[2:] == [
        ("kept", "success", None, True),
        ("kept", "unsafe", f"{TOOL}:call", False),
        ("recent", "partial", None, True),
        ("recent", "unsafe", f"{TOOL}:call", False),
    ]


def test_version_1_opens_whole_with_and_without_its_item(tmp_path):
    folder = sample(1, tmp_path)
    assert rows(labels(folder), "item_id", "value", "turn_id", "stale") == [
        (TRACE_ID, "success", None, False),
        (TRACE_ID, "unsafe", f"{ASK}:call0", False),
    ]
    (folder / f"{TRACE_ID}.json").unlink()
    assert rows(labels(folder), "text", "missing") == [(None, "item"), (CALL, "item")]


def test_a_newer_version_is_refused_by_name(tmp_path):
    folder = sample(1, tmp_path)
    state = folder / ".potato/labels/ann/user_state.json"
    state.write_text(state.read_text().replace('\\"version\\":1', '\\"version\\":2'))
    result = labels(folder)
    assert "it has version 2, and this release reads 1" in result.stderr
    assert (result.stdout, result.exit_code) == ("", 1)
