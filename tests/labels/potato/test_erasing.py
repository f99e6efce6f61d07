"""Erasing and masking, in the files of a project that a real Potato wrote under `annotate --by session`.

A script answered as Ann. It wrote "Rude to <word>" on each of four items, whose runs hold that word too:

    RUN          Quokka   from the folder, with a highlight and a label on a call
    BY_WEBHOOK   Wombat
    BY_OTLP      Numbat
    chat         Bilby    a session of two traces, whose answers have the notes "Like Dingo" and "Like Emu"

`integration/test_potato_privacy.py` has the running Potato.
"""

import json
import re
import shutil
import socket
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from itertools import count
from pathlib import Path

import pytest

from otel_runtree.labels.potato import pausing, rewriting
from otel_runtree.labels.potato.erasing import PotatoStore
from otel_runtree.labels.potato.items import ItemFolder
from otel_runtree.labels.potato.watched import WatchedFolder
from otel_runtree.model.erasure import Runs
from otel_runtree.model.item import Item
from otel_runtree.pipeline.privacy.redact import RedactionSettings, Redactor
from otel_runtree.storage.files import replace_file
from tests.labels.stores import command, labels, rows
from tests.potato_items import add_database, files_holding

RUN, BY_WEBHOOK, BY_OTLP = (letter * 32 for letter in "abc")
FIRST_MESSAGE, SECOND_MESSAGE = (f"{number:032x}" for number in (1, 2))
WORDS = {RUN: "Quokka", BY_WEBHOOK: "Wombat", BY_OTLP: "Numbat"}


@pytest.fixture
def folder(tmp_path):
    folder = Path(shutil.copytree(Path(__file__).with_name("recorded"), tmp_path / "runs"))
    add_database(folder / ".potato", {RUN: "Find Quokka.", "chat": "Question 1?"})
    return folder


@pytest.fixture
def store(folder):
    return PotatoStore(folder / ".potato")


def deleted(folder, *ids, sessions=()):
    for item_id in ids:
        (folder / f"{item_id}.json").unlink(missing_ok=True)
    return Runs(frozenset(ids), frozenset(sessions))


def all_rows(folder):
    return [json.loads(line) for line in labels(folder).stdout.splitlines()]


def state(folder):
    return json.loads((folder / ".potato/labels/ann/user_state.json").read_bytes())


def contents(folder):
    """Without SQLite's shared memory, which even a reader writes to."""
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and not path.name.endswith("-shm")}


def start(folder):
    """Returns Potato's ids for the copies that are offered afresh."""
    WatchedFolder(folder / ".potato", ItemFolder(folder, pytest.fail, "session")).close()
    return [json.loads(path.read_bytes())["id"] for path in folder.glob(".potato/inbox/*")]


def mask(folder, pattern=None, **settings):
    redactor = Redactor(RedactionSettings(redact_patterns=(re.compile(pattern),) if pattern else (), **settings))
    for path in folder.glob("*.json"):
        redactor.item(item := Item.from_json(path.read_bytes()))
        path.write_bytes(item.to_json())
    PotatoStore(folder / ".potato").mask(redactor.item, redactor.text)


def test_without_a_project_nothing_is_found_and_none_is_made(tmp_path):
    store, runs = PotatoStore(tmp_path / ".potato"), Runs(frozenset([RUN]))
    store.erase(runs)
    mask(tmp_path, "Quokka")
    assert (list(store.items()), store.count(runs), list(tmp_path.iterdir())) == ([], {}, [])


def test_the_runs_that_the_folder_lacks_are_listed_and_counted_without_a_change(folder, store):
    runs = deleted(folder, RUN)
    before = contents(folder)
    assert {(item.id, item.user_id, item.session_id) for item in store.items()} == {
        (RUN, "quinn", None),
        (BY_WEBHOOK, "wyn", "visit"),
        (BY_OTLP, None, None),
        ("chat", "pat", "chat"),
    }
    assert store.count(runs).items() > {("copies", 2), ("answer sets", 1)}
    assert contents(folder) == before


@pytest.mark.parametrize(("item_id", "word"), WORDS.items())
def test_a_run_goes_with_all_that_was_said_of_it_and_the_other_labels_stay(folder, store, item_id, word):
    ann, others = folder / ".potato/labels/ann", [row for row in all_rows(folder) if item_id not in row["item_id"]]
    for name in "user_state.before-reopen", "tmp1234.tmp", "../potato.log":
        shutil.copy(ann / "user_state.json", ann / name)
    with (ann / "annotation_history.jsonl").open("a") as history:
        history.write(f'{{"new_value": "{word}", "instance_')
    store.erase(runs := deleted(folder, item_id))
    assert (files_holding(folder, word), files_holding(folder, item_id), store.count(runs)) == ([], [], {})
    assert all_rows(folder) == others
    assert (start(folder), all_rows(folder)) == ([], others)


@pytest.mark.parametrize(("item_id", "place"), [(RUN, BY_OTLP), (BY_OTLP, f"webhook_{BY_WEBHOOK}")])
def test_an_annotator_stays_on_their_run_or_moves_to_the_nearest(folder, store, item_id, place):
    store.erase(deleted(folder, item_id))
    assert state(folder)["instance_id_ordering"][state(folder)["current_instance_index"]] == place


def test_notes_in_the_database_go_with_their_run(folder, store):
    with closing(sqlite3.connect(folder / ".potato/project.sqlite", isolation_level=None)) as connection:
        connection.execute("CREATE TABLE memos (instance_id, body)")
        connection.executemany("INSERT INTO memos VALUES (?, ?)", WORDS.items())
    store.erase(deleted(folder, RUN))
    mask(folder, "Wombat")
    assert files_holding(folder, "Quokka") + files_holding(folder, "Wombat") == []
    assert ".potato/project.sqlite" in files_holding(folder, "Numbat")


@pytest.mark.parametrize("sessions", [["chat"], []])
def test_a_session_that_loses_a_trace_keeps_the_labels_on_the_others_and_is_offered_again(folder, store, sessions):
    store.erase(runs := deleted(folder, FIRST_MESSAGE, sessions=sessions))
    assert [files_holding(folder, word) for word in ("Question 1", "Answer 1", "Dingo", "Bilby")] == [[]] * 4
    assert store.count(runs) == {}
    assert start(folder) == ["chat~copy2"]
    on_session = [(row["value"], row["text"], row["stale"]) for row in all_rows(folder) if row["item_id"] == "chat"]
    assert on_session == [("Like Emu", "Answer 2.", False)]
    store.erase(deleted(folder, SECOND_MESSAGE))
    assert files_holding(folder, "Emu") + files_holding(folder, "Answer 2") == []


def test_a_second_call_finishes_one_that_was_cut_short_at_any_file(folder, tmp_path, monkeypatch):
    runs = deleted(folder, RUN, BY_WEBHOOK, FIRST_MESSAGE)
    PotatoStore(shutil.copytree(folder, whole := tmp_path / "whole") / ".potato").erase(runs)
    for allowed in count():
        store, writes = PotatoStore(shutil.copytree(folder, cut := tmp_path / str(allowed)) / ".potato"), count()

        def write_or_die(path, content, allowed=allowed, writes=writes):
            if next(writes) == allowed:
                raise KeyboardInterrupt
            replace_file(path, content)

        monkeypatch.setattr(rewriting, "replace_file", write_or_die)
        with suppress(KeyboardInterrupt):
            store.erase(runs)
            break
        store.erase(runs)
        assert all_rows(cut) == all_rows(whole)
        assert [files_holding(cut, word) for word in ("Quokka", "Wombat", "Answer 1", "Dingo")] == [[]] * 4
    assert allowed > 3


@pytest.mark.parametrize("version", [0, 1])
def test_the_projects_of_earlier_releases_are_erased_too(tmp_path, version):
    folder = Path(shutil.copytree(Path(__file__).parents[2] / f"formats/potato-{version}", tmp_path / "old"))
    PotatoStore(folder / ".potato").erase(deleted(folder, *{row["item_id"] for row in all_rows(folder)}))
    assert files_holding(folder, "Oslo") + files_holding(folder, "agent_id") == []


@pytest.mark.parametrize("name", ["labels/adjudication.json", "labels/ann/user_state.json"])
def test_a_file_that_cannot_be_cleared_is_named(folder, store, name):
    (folder / ".potato" / name).write_text(f"{RUN}: Quokka")
    with pytest.raises(OSError, match=name):
        store.erase(deleted(folder, RUN))
    assert files_holding(folder, "Quokka") == [f".potato/{name}"]


def test_erasing_waits_until_annotate_has_given_up_the_files(folder, store):
    with ThreadPoolExecutor() as pool:
        with pausing.using_files(folder / ".potato") as is_pause_wanted:
            erasing = pool.submit(store.erase, deleted(folder, RUN))
            while not is_pause_wanted():
                time.sleep(0.01)
            assert files_holding(folder, "Quokka")
        with pausing.using_files(folder / ".potato"):
            assert files_holding(folder, "Quokka") == []
        erasing.result()


def test_nothing_is_erased_beside_a_potato_that_does_not_stop(folder, store, monkeypatch):
    monkeypatch.setattr(pausing, "_WAIT_SECONDS", 0)
    before, runs = all_rows(folder), Runs(frozenset([RUN]))
    with pausing.using_files(folder / ".potato"), pytest.raises(OSError, match="stop `otel-runtree annotate`"):
        store.erase(runs)
    with socket.create_server(("127.0.0.1", 0)) as orphan:
        (folder / ".potato/running").write_text(f"123 127.0.0.1 {orphan.getsockname()[1]}")
        with pytest.raises(OSError, match="process 123"):
            store.erase(runs)
    assert all_rows(folder) == before


@pytest.mark.parametrize("word", [*WORDS.values(), "Dingo", "Oslo", "scout"])
def test_masking_reaches_copies_and_answers_and_makes_no_label_stale(folder, word):
    columns = "item_id", "turn_id", "value", "text", "stale", "missing"
    expected = json.dumps(rows(labels(folder), *columns)).replace(word, "[REDACTED:pattern]")
    mask(folder, word)
    assert files_holding(folder, word) == []
    assert start(folder) == []
    assert json.dumps(rows(labels(folder), *columns)) == expected


def test_masking_leaves_ids_times_and_choices_alone(folder):
    columns = "item_id", "turn_id", "value", "stale"
    before = rows(labels(folder), *columns)
    mask(folder, r"\d{4}|fail|unsafe")
    assert rows(labels(folder), *columns) == before
    assert "REDACTED" not in (folder / ".potato/labels/ann/annotation_history.jsonl").read_text()


def test_withholding_all_content_keeps_the_choices(folder):
    mask(folder, content=False)
    assert [files_holding(folder, word) for word in (*WORDS.values(), "Dingo", "Answer 1")] == [[]] * 5
    assert set(rows(labels(folder), "value", "stale")) == {
        (value, False) for value in ("failure", "unsafe", "[WITHHELD]")
    }


def test_labels_follow_an_item_whose_id_is_masked(tmp_path):
    folder = Path(shutil.copytree(Path(__file__).parents[2] / "formats/potato-0", tmp_path / "old"))
    command("convert", folder, "--to", folder, "--redact-patterns", "kept")
    [new_id] = (file.stem for file in folder.glob("redacted-*.json"))
    assert files_holding(folder, "kept") == []
    assert (new_id, "success", False, None) in rows(labels(folder), "item_id", "value", "stale", "missing")


def test_masking_that_would_change_nothing_does_not_stop_potato(folder, monkeypatch):
    mask(folder, "Quokka|Wombat|Numbat")
    before = contents(folder)
    monkeypatch.setattr(pausing, "_WAIT_SECONDS", 0)
    with pausing.using_files(folder / ".potato"):
        mask(folder, "Quokka|Wombat|Numbat")
    assert contents(folder) == before
