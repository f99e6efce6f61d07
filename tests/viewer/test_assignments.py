import json
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from otel_runtree.analysis.index import Index
from otel_runtree.labels.store import LabelStore
from otel_runtree.model.questions import DEFAULT_QUESTIONS
from otel_runtree.viewer.assignments import Assignments
from otel_runtree.viewer.catalog import Catalog
from otel_runtree.viewer.labelling import Labelling
from otel_runtree.viewer.routes import Routes
from otel_runtree.viewer.watcher import IndexWatcher
from tests.analysis.display.items import item, save, turn
from tests.labels.stores import command, current_labels


class Team:
    """A viewer of the folder, whose clock the test puts forward by `minutes`."""

    def __init__(self, folder, places):
        self.minutes, self._folder, self._store = 0, folder, LabelStore(folder)
        self._catalog = Catalog(index := Index([str(folder)]))
        self.watcher = IndexWatcher(index, print)
        self._assignments = Assignments(index, folder, self._store, places, lambda: time.time() + 60 * self.minutes)
        self.watcher.refresh()

    def routes(self, name):
        labelling = Labelling(self._catalog.index, self._folder, self._store, name, DEFAULT_QUESTIONS)
        return Routes(self._catalog, self.watcher, labelling, self._assignments)

    def next(self, name):
        return self.routes(name).next({})

    def hold(self, name, *ids, released=(), tab=""):
        self.routes(name).hold({"tab": tab}, json.dumps({"ids": ids, "released": released}).encode())

    def label(self, name, item_id):
        body = {"id": item_id, "annotator": name, "answers": [{"question": "verdict", "value": "success"}]}
        state = self.routes(name).save_labels(json.dumps(body).encode())
        self.hold(name, released=[item_id])
        return state

    def is_closed(self, name, item_id):
        return self.routes(name).run({"id": item_id}).labels.is_closed


@pytest.fixture
def team(tmp_path):
    return Team(save(tmp_path, item("a")), 1)


def test_open_and_finished_runs_both_take_places_also_after_a_restart(tmp_path):
    team = Team(save(tmp_path, item("a"), item("b")), 2)
    assert [team.next(name) for name in ("ann", "bo", "ann", "cy")] == ["a", "a", "a", "b"]
    assert team.label("ann", "a")["complete"] == 0
    team = Team(tmp_path, 2)
    assert [team.next(name) for name in ("di", "ed", "bo")] == ["b", None, "a"]
    assert team.label("bo", "a")["complete"] == 1


def test_a_run_that_was_walked_away_from_goes_on_and_a_late_label_is_kept(team, tmp_path):
    bo = team.routes("bo")
    assert team.next("ann") == "a"
    team.minutes = 20
    team.hold("ann", "a")
    team.minutes = 49
    # A page that is left open goes on reading its run, which must not renew the lease.
    assert (team.is_closed("ann", "a"), team.next("bo")) == (False, None)
    waiting = bo.state()["version"]
    team.minutes = 51
    assert bo.state()["version"] != waiting
    assert (team.next("bo"), team.is_closed("ann", "a")) == ("a", True)
    team.label("ann", "a")
    assert [label.annotator for label in current_labels(tmp_path)] == ["ann"]


def test_a_run_is_free_once_each_tab_has_left_it(team):
    team.hold("ann", "a", tab="first")
    team.hold("ann", "a", tab="second")
    team.hold("bo", "a")
    team.hold("ann", released=["a"], tab="first")
    assert (team.next("bo"), team.is_closed("bo", "a")) == (None, True)
    team.hold("ann", released=["a"], tab="second")
    assert team.next("cy") == "a"


def test_an_undone_run_stays_with_its_annotator(team):
    undoing = {"id": "a", "annotator": "ann", "time": team.label("ann", "a")["saved"]["time"]}
    assert team.routes("ann").undo({}, json.dumps(undoing).encode())["undone"]
    assert (team.next("bo"), team.next("ann")) == (None, "a")


def test_a_new_mode_goes_to_the_same_person_and_a_changed_run_to_anyone(team, tmp_path):
    team.label("ann", "a")
    mode = {"action": "create", "annotator": "bo", "title": "Rude", "definition": "It is rude."}
    team.routes("bo").edit_modes(json.dumps(mode).encode())
    assert (team.next("bo"), team.next("ann")) == (None, "a")
    team.minutes = 60
    save(tmp_path, item("a", turns=[turn("Something else")], revision=2))
    team.watcher.refresh()
    assert (team.next("bo"), team.next("ann")) == ("a", None)


def test_a_damaged_file_of_leases_does_not_stop_the_work(team, tmp_path):
    team.next("ann")
    (tmp_path / ".labels/leases.json").write_bytes(b"\0" * 40)
    assert (team.next("bo"), team.next("ann")) == ("a", None)


def test_a_forgotten_run_leaves_the_leases_and_the_others_stay_held(tmp_path):
    team = Team(save(tmp_path, item("chat-of-kim"), item("other")), 1)
    assert (team.next("ann"), team.next("bo")) == ("chat-of-kim", "other")
    assert "leases 1" in command("forget", tmp_path, "--id", "chat-of-kim", "--yes").stdout
    team.watcher.refresh()
    team.hold("ann", "chat-of-kim")
    assert "kim" not in (tmp_path / ".labels/leases.json").read_text()
    assert team.next("cy") is None


def test_people_who_race_through_two_viewers_give_each_run_exactly_its_labels(tmp_path):
    ids = [f"run-{number:02}" for number in range(15)]
    viewers, start = [Team(save(tmp_path, *map(item, ids)), 2), Team(tmp_path, 2)], threading.Barrier(6)

    def work(number):
        team, name = viewers[number % 2], f"person {number}"
        start.wait()
        while item_id := team.next(name):
            team.label(name, item_id)

    with ThreadPoolExecutor(start.parties) as pool:
        list(pool.map(work, range(start.parties)))
    assert Counter(label.item_id for label in current_labels(tmp_path)) == dict.fromkeys(ids, 2)
