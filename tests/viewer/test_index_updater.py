import json
import shutil
from pathlib import Path

import pytest

from otel_runtree.cli.item_reader import ItemReader
from otel_runtree.viewer.index import ItemIndex
from otel_runtree.viewer.index_updater import IndexUpdater
from tests.display.items import item, save

WITH_LOGS = Path(__file__).parents[1] / "corpus/captures/openai-otel-logs"


class Page:
    """Polls as the real page does, and notes what the updater read and reported."""

    def __init__(self, folder):
        self.index, self.version, self.tasks, self.read, self.said = ItemIndex(), 0, {}, [], []
        self.updater = IndexUpdater([str(folder)], self._read, self.index, self.said.append)

    def _read(self, paths, report):
        self.read += [Path(path).name for path in paths]
        return ItemReader({}).read(paths, report)

    def poll(self):
        self.read.clear()
        self.updater.refresh()
        changes = self.index.changes(self.version)
        self.version = changes.version
        self.tasks = ({} if changes.replace else self.tasks) | {run.id: run.task for run in changes.runs}
        return changes


@pytest.fixture
def page(tmp_path):
    page = Page(save(tmp_path, item("a"), item("b")))
    page.poll()
    return page


def test_nothing_is_read_or_sent_twice(page, tmp_path):
    assert (page.poll().runs, page.read) == ([], [])
    save(tmp_path, item("c"), item("a", revision=2, task_description="Revised"))
    assert len(page.poll().runs) == 2
    assert page.read == ["a.json", "c.json"]
    assert page.tasks == {"a": "Revised", "b": "Task b", "c": "Task c"}


def test_a_deleted_file_takes_its_run_along(page, tmp_path):
    (tmp_path / "a.json").unlink()
    page.poll()
    assert page.tasks == {"b": "Task b"}


def test_logs_that_arrive_later_join_their_spans(page, tmp_path):
    for name in ("traces.jsonl", "logs.jsonl"):
        shutil.copy(WITH_LOGS / name, tmp_path)
        (run,) = page.poll().runs
    assert len(json.loads(bytes(page.index.get(run.id).detail))["turns"]) >= 20


def test_a_torn_file_is_reported_once_and_forgotten_when_whole(page, tmp_path):
    (tmp_path / "c.json").write_bytes(item("c").to_json()[:50])
    page.poll()
    (tmp_path / "a.json").unlink()
    assert page.poll().problems == page.said
    assert len(page.said) == 1
    save(tmp_path, item("c"))
    assert page.poll().problems == []
    assert set(page.tasks) == {"b", "c"}


def test_a_page_that_outlived_its_server_starts_afresh(page):
    assert ItemIndex().changes(page.version).replace
