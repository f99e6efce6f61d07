"""What `forget` does to each store, also beside writers and after a kill."""

import gzip
import json
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

import otel_runtree
from otel_runtree.analysis import database
from otel_runtree.analysis.index import Index
from otel_runtree.drivers.live.journal.journal import Journal
from otel_runtree.labels.grouping import ModeEditor
from otel_runtree.labels.preferences import PreferenceStore
from otel_runtree.labels.store import Answer, Judged, LabelStore, new_save
from otel_runtree.labels.subjects import Subjects
from otel_runtree.model.modes import NoteId, read_modes
from otel_runtree.model.questions import DEFAULT_QUESTIONS, with_note
from otel_runtree.storage.forgotten import ForgottenInFolder
from tests.erasure.customers import customers, deliver, forget, holds, item, label_rows, numbers, rating, run
from tests.labels.chats import trace_id, write_spans
from tests.labels.stores import backend, command, judge_file, labels, save_answers

QUESTIONS = with_note(DEFAULT_QUESTIONS)
FORMATS = Path(__file__).parents[1] / "formats"


def note_on(runs, labelled, text, turn=None):
    turn_id = None if turn is None else labelled.conversation[turn].turn_id
    save_answers(runs, "ann", labelled, [Answer("note", text, turn_id)], QUESTIONS)


def test_the_receipt_counts_each_store_and_holds_no_text(runs, tmp_path):
    deliver(runs, run(1, "anaword", "ana", "s1"), flags=["--keep-spans"])
    deliver(runs, rating(1, "anaword is cross"), rating(3, "boword is cross"))
    note_on(runs, item(runs, 1), "anaword again")
    command("select", runs, "--to", tmp_path / "picked", "--include-labelled")
    command("export", runs, "--format", "trl", "--out", tmp_path / "train.jsonl")
    result = forget(runs, "--user", "ana", "--yes")
    assert result.output.splitlines() == [
        "Erased 2 runs.",
        "Found in:",
        f"  {runs}: items 2, late scores 1, files of kept spans 1",
        f"  {tmp_path / 'picked'}: items 2",
        f"  {runs / '.labels'}: labels and notes 1",
        f"  {database.cache_folder()}: indexed copies 2",
        "A second look found nothing of them.",
        "Beyond its reach:",
        f"  {tmp_path / 'train.jsonl'} (export)",
        "  backups, the files that runs were converted from, and other targets, accounts and machines",
    ]
    assert not holds("anaword", runs, tmp_path / "picked")
    assert [score.comment for score in item(runs, 3).scores] == ["boword is cross"]


def test_the_receipt_names_a_backend_and_the_next_sending_finds_nothing_to_send(runs):
    save_answers(runs, "ann", item(runs, 1), [Answer("verdict", "failure")])
    with backend() as (address, requests):
        target = f"otlp+{address}"
        command("labels", runs, "--to", target)
        assert f"the labels sent to {target}" in forget(runs, "--user", "ana", "--yes").stdout
        labels(runs, "--to", target)
    assert len(requests) == 1


def test_the_receipt_names_the_other_targets_of_a_journal(runs, tmp_path):
    with closing(Journal(tmp_path / "state")) as journal:
        journal.outbox(str(runs)), journal.outbox("otlp+grpc://tempo:4317")
    said = forget(runs, tmp_path / "state", "--user", "ana", "--yes").stdout
    assert [line for line in said.splitlines() if "another" in line] == [
        "  otlp+grpc://tempo:4317 (another target of the journal)"
    ]


def test_selections_of_selections_are_followed_but_a_conversion_is_only_named(runs, tmp_path):
    command("select", runs, "--to", tmp_path / "picked.jsonl")
    command("select", tmp_path / "picked.jsonl", "--to", f"potato+folder:{tmp_path / 'inbox'}")
    command("convert", runs, "--to", tmp_path / "archive")
    assert f"{tmp_path / 'archive'} (conversion)" in forget(runs, "--user", "ana", "--yes").stdout
    assert [numbers(tmp_path / name) for name in ("picked.jsonl", "inbox", "archive")] == [[3], [3], [1, 2, 3]]


def test_an_age_takes_from_a_selection_only_the_runs_of_the_named_folder(runs, tmp_path):
    deliver(tmp_path / "other", run(4, "x"))
    command("select", runs, tmp_path / "other", "--to", tmp_path / "picked")
    forget(runs, "--older-than", "1d", "--yes")
    assert numbers(tmp_path / "picked") == numbers(tmp_path / "other") == [4]


def test_a_file_loses_every_revision_and_keeps_its_other_bytes_and_its_mode(tmp_path):
    deliver(file := tmp_path / "all.jsonl", *customers())
    deliver(file, run(1, "anaword", "ana", "s1"))
    lines = file.read_bytes().splitlines(keepends=True)
    file.write_bytes(b"".join([*lines[:2], b"not JSON\r\n", *lines[2:], lines[0][:400]]))
    file.chmod(0o640)
    assert "items 4" in forget(file, "--user", "ana", "--yes").stdout
    assert (file.read_bytes(), file.stat().st_mode & 0o777) == (b"not JSON\r\n" + lines[2], 0o640)


@pytest.mark.parametrize("saved", [lambda text: json.dumps(json.loads(text), indent=2), lambda text: "\ufeff" + text])
def test_an_item_that_an_editor_has_saved_goes_too(runs, saved):
    for file in runs.iterdir():
        file.write_text(saved(file.read_text()), "utf-8", newline="\r\n")
    assert forget(runs, "--user", "ana", "--yes").exit_code == 0
    assert numbers(runs) == [3]


def test_files_that_it_cannot_change_are_named_and_fail_the_command(runs):
    write_spans(runs / "traces.jsonl", *customers())
    (runs / "old.jsonl.gz").write_bytes(gzip.compress((runs / f"{trace_id(1)}.json").read_bytes()))
    result = forget(runs, "--user", "ana", "--yes")
    assert result.exit_code == 1
    assert f"compressed files: {runs / 'old.jsonl.gz'}, {runs / 'traces.jsonl'}" in result.stderr
    assert "found nothing" not in result.stdout
    assert not holds("anaword")


def test_a_file_of_other_peoples_traces_is_no_problem(runs):
    write_spans(runs / "traces.jsonl", run(4, "x", "bo"))
    (file := runs / f"{trace_id(1)}.json").write_text(json.dumps(json.loads(file.read_text()), indent=2))
    assert forget(runs, "--user", "ana", "--yes").exit_code == 0


def test_items_that_share_a_line_stay_and_are_named(tmp_path):
    deliver(file := tmp_path / "all.jsonl", *customers())
    file.write_bytes(file.read_bytes().replace(b"\n", b""))
    result = forget(file, "--user", "ana", "--yes")
    assert (result.exit_code, numbers(file), str(file) in result.stderr) == (1, [1, 2, 3], True)


def test_what_cannot_be_read_fails_the_command_and_the_rest_is_erased(runs, monkeypatch):
    deliver(runs / "old", run(4, "anaword", "ana"))
    deliver(runs, rating(1, "Bad"))

    # Root can read whatever the modes say, so the refusal is made here.
    def refusing(listing):
        def refuse(path="."):
            if Path(os.fsdecode(path)).name in ("old", "late-scores"):
                raise PermissionError(13, "Permission denied", os.fspath(path))
            return listing(path)

        return refuse

    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", refusing(os.scandir))
        patch.setattr(os, "listdir", refusing(os.listdir))
        result = forget(runs, "--user", "ana", "--yes")
    assert (result.exit_code, numbers(runs)) == (1, [3, 4])
    assert f"{runs / 'old'}: Permission denied" in result.stderr
    assert "late-scores" in result.stderr


def test_a_selection_has_no_subfolders_and_its_name_may_be_used_again(runs, tmp_path):
    command("select", runs, "--to", tmp_path / "team", "--to", tmp_path / "reused")
    shutil.rmtree(tmp_path / "reused")
    command("convert", runs, "--to", tmp_path / "team/archive", "--to", tmp_path / "reused")
    forget(runs, "--older-than", "1d", "--yes")
    assert not list(tmp_path.glob("team/*.json"))
    assert numbers(tmp_path / "team/archive") == numbers(tmp_path / "reused") == [1, 2, 3]


def test_a_link_in_the_folder_goes_and_its_target_is_named(runs, tmp_path):
    (links := tmp_path / "links").mkdir()
    (links / "one.json").symlink_to(runs / f"{trace_id(1)}.json")
    assert f"link targets of {links / 'one.json'}" in forget(links, "--user", "ana", "--yes").stdout
    assert (numbers(links), numbers(runs)) == ([], [1, 2, 3])


def test_subfolders_are_reached_with_their_labels_and_their_writers(tmp_path):
    (tmp_path / "all").mkdir()
    deliver(day := tmp_path / "all/monday", *customers())
    note_on(day, item(day, 1), "anaword")
    forget(tmp_path / "all", "--user", "ana", "--yes")
    deliver(day, *customers())
    assert not holds("anaword", tmp_path)


def test_what_a_killed_writer_left_goes(runs):
    for number, name in ((1, ".0123456789ab.tmp"), (3, ".ba9876543210.tmp")):
        (runs / name).write_bytes((runs / f"{trace_id(number)}.json").read_bytes()[:500])
    forget(runs, "--user", "ana", "--yes")
    assert [file.name for file in runs.glob("*.tmp")] == [".ba9876543210.tmp"]


@pytest.mark.parametrize("name", ["runs", "all.jsonl"])
def test_a_forgotten_run_and_its_scores_are_not_written_again_but_the_user_may_return(tmp_path, name):
    deliver(target := tmp_path / name, *customers())
    forget(target, "--user", "ana", "--yes")
    said = deliver(target, *customers(), run(4, "newword", "ana", "s1")).stderr
    deliver(target, rating(1, "anaword"))
    assert "left out 2 runs that `forget` has erased" in said
    assert numbers(target) == [3, 4]
    assert not holds("anaword", tmp_path)


@pytest.mark.parametrize("session", ["s1", "ab" * 16, trace_id(1)])
def test_a_forgotten_session_may_go_on_with_new_traces(tmp_path, session):
    deliver(sessions := tmp_path / "sessions", old := run(1, "x", "ana", session), flags=["--by", "session"])
    forget(sessions, "--session", session, "--yes")
    assert "left out 1 run" in deliver(sessions, old, flags=["--by", "session"]).stderr
    deliver(sessions, run(4, "newword", "ana", session), flags=["--by", "session"])
    assert [found.id for found in otel_runtree.load(sessions)] == [session]


def test_a_stored_session_goes_whole_for_one_of_its_traces_and_says_so(runs, tmp_path):
    command("convert", runs, "--by", "session", "--to", tmp_path / "sessions")
    said = forget(runs, tmp_path / "sessions", "--id", trace_id(1), "--yes").stdout
    assert "items that join a match with other runs, and go whole: 1" in said
    assert (numbers(runs), [found.id for found in otel_runtree.load(tmp_path / "sessions")]) == ([2, 3], ["s2"])


@pytest.mark.slow
def test_lines_that_are_appended_meanwhile_are_not_lost(tmp_path):
    deliver(file := tmp_path / "all.jsonl", *(run(number, "x", f"u{number}") for number in range(1, 9)))
    program = """
import itertools, select, sys, otel_runtree
from pathlib import Path
from otel_runtree.sinks.lines import LinesSink
sink, item = LinesSink(Path(sys.argv[1])), next(otel_runtree.load(sys.argv[1]))
item.user_id = None
item.metadata_table = item.run_tree = item.conversation = []
print(flush=True)
for number in itertools.count(100):
    item.id = f"{number:032x}"
    sink.write(otel_runtree.FinishedTrace(item))
    if select.select([sys.stdin], [], [], 0.001)[0]:
        sys.exit(print(number))
"""
    with subprocess.Popen(
        [sys.executable, "-c", program, file], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as writer:
        writer.stdout.readline()
        for number in range(1, 5):
            forget(file, "--user", f"u{number}", "--yes")
        last = int(writer.communicate()[0])
    assert numbers(file) == [5, 6, 7, 8, *range(100, last + 1)]


def test_everyone_elses_labels_keep_their_bytes_and_an_open_store_follows(runs):
    store = LabelStore(runs)
    for number in (1, 3, 2, 3):
        note_on(runs, item(runs, number), f"note {len(store.label_sets())}", turn=0)
    others = [line for line in store.path.read_bytes().splitlines() if trace_id(3).encode() in line]
    with store.path.open("ab") as log:
        log.write(store.path.read_bytes().splitlines()[0][:-20])
    forget(runs, "--user", "ana", "--yes")
    assert store.path.read_bytes().splitlines() == others
    assert [found.item_id for found in store.label_sets()] == [trace_id(3)]


def test_a_session_keeps_the_labels_on_the_turns_of_its_other_traces(tmp_path):
    deliver(runs := tmp_path / "runs", run(1, "firstword", session="s"), run(2, "secondword", session="s"))
    session = next(otel_runtree.load(runs, by="session"))
    for text, turn in (("on firstword", 0), ("all of firstword", None), ("on the second", -1)):
        note_on(runs, session, text, turn)
    forget(runs, "--id", trace_id(1), "--yes")
    assert [(row["value"], row["stale"], row["missing"]) for row in label_rows(runs)] == [
        ("on the second", False, None)
    ]
    assert not holds("firstword", runs)
    forget(runs, "--older-than", "1d", "--yes")
    assert (runs / ".labels/labels.log").read_bytes() == b""


def test_modes_choices_and_examples_lose_the_run(runs):
    first, other = item(runs, 1), item(runs, 3)
    store, choices = LabelStore(runs), PreferenceStore([runs], print)
    modes = ModeEditor(runs, store, QUESTIONS)
    notes = [NoteId("viewer", "ann", labelled.id, "note") for labelled in (first, other)]
    modes.group(modes.create("Rude", "It is rude."), "ann", notes, [Subjects(first), Subjects(other)])
    choices.choose("ann", [first], [other], "first")
    judged = Judged("request", "model", "prompt", examples=[first.id])
    store.append([new_save("import", "judge", other.id, Subjects(other), [Answer("rude", "no", judged=judged)])])
    forget(runs, "--user", "ana", "--yes")
    assert [entry.note for entry in read_modes(runs).modes[0].notes] == notes[1:]
    assert sorted(row["value"] for row in label_rows(runs)) == ["no", "yes"]
    assert not holds(first.id, runs / ".labels")


def test_an_answer_that_comes_afterwards_is_not_stored(runs, tmp_path):
    first, problems = item(runs, 1), []
    forget(runs, "--user", "ana", "--yes")
    LabelStore(runs, problems.append).append([new_save("import", "j", first.id, Subjects(first), [Answer("q", "a")])])
    labels(runs, "--import", judge_file(tmp_path, {"item_id": first.id, "verdict": "failure", "comment": "anaword"}))
    assert "labels on forgotten runs were not stored" in str(problems[0])
    assert not holds("anaword", runs)


def test_every_index_is_cleared_while_one_is_open(runs):
    for flags in ([], ["--by", "session"], ["--redact-emails"]):
        command("stats", runs, *flags)
    command("stats", *runs.glob("*.json"))
    script = "import sys; from otel_runtree.analysis.index import Index; i = Index(sys.argv[1:]); i.update()"
    script += "; print(flush=True); input(); i.update(); print(i.query('SELECT user FROM items'))"
    with subprocess.Popen(
        [sys.executable, "-c", script, runs], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as reader:
        reader.stdout.readline()
        forget(runs, "--user", "ana", "--yes")
        assert not holds("anaword", runs)
        assert reader.communicate(b"\n")[0] == b"[('bo',)]\n"
    assert json.loads(command("stats", runs, "--by", "session", "--json").stdout)["total"]["runs"] == 1


def test_the_index_of_a_folder_that_was_not_named_is_right_afterwards(runs, tmp_path):
    deliver(other := tmp_path / "other.jsonl", *customers())
    command("stats", other)
    forget(runs, "--user", "ana", "--yes")
    assert not holds("anaword")
    assert json.loads(command("stats", other, "--json").stdout)["total"]["runs"] == 3


def test_an_index_of_another_release_is_deleted(runs):
    command("stats", runs)
    with closing(sqlite3.connect(database.cache_folder() / "older-release.sqlite")) as older:
        older.executescript(
            "CREATE TABLE files (path); CREATE TABLE texts (text); INSERT INTO texts VALUES ('anaword')"
        )
    forget(runs, "--user", "ana", "--yes")
    assert not holds("anaword")


_KILLED_AT = """
import os, sys
from otel_runtree.cli import main
left = int(sys.argv.pop(1))
def count(event, arguments):
    global left
    if event in ("os.rename", "os.remove", "os.rmdir") and (left := left - 1) == 0:
        os._exit(9)
sys.addaudithook(count)
main()
"""


@pytest.mark.slow
@pytest.mark.parametrize("changes", [2, 3, 4, 6, 7, 8])
def test_the_next_forget_finishes_one_that_was_killed(runs, changes):
    deliver(runs, rating(1, "anaword"))
    deliver(runs / "more.jsonl", run(4, "anaword", "ana"), run(5, "boword", "bo"))
    for number in (1, 3):
        note_on(runs, item(runs, number), "a note")
    command("stats", runs), command("stats", runs)
    killed = [sys.executable, "-c", _KILLED_AT, str(changes), "forget", runs, "--where", "user = 'ana'", "--yes"]
    assert subprocess.run(killed).returncode == 9
    assert ForgottenInFolder(runs).read().unfinished.ids
    assert forget(runs, "--user", "nobody", "--yes").exit_code == 0
    assert (numbers(runs), len(label_rows(runs))) == ([3, 5], 1)
    assert not holds("anaword", runs)
    assert not ForgottenInFolder(runs).read().unfinished.ids


def test_a_store_that_fails_leaves_the_work_unfinished_and_the_others_clear(runs):
    note_on(runs, item(runs, 1), "anaword")
    (runs / ".labels/modes.json").write_text("{")
    result = forget(runs, "--user", "ana", "--yes")
    assert (result.exit_code, numbers(runs)) == (1, [3])
    assert "modes.json" in result.stderr
    assert ForgottenInFolder(runs).read().unfinished.ids


def test_the_record_of_version_1_is_read_and_a_newer_one_refused(tmp_path):
    (runs := tmp_path / "runs").mkdir()
    shutil.copy(FORMATS / "forgotten-1", runs / ".forgotten")
    deliver(runs, *customers())
    assert numbers(runs) == [3]
    (runs / ".forgotten").write_text('{"forgotten_version":2}\n')
    with pytest.raises(OSError, match="it has version 2"):
        ForgottenInFolder(runs).read()


class TestDeletingByHand:
    @pytest.fixture(autouse=True)
    def indexes(self, runs):
        command("stats", runs), command("stats", runs, "--by", "session"), command("show", runs)
        assert holds("boword")

    @pytest.mark.parametrize("next_command", ["stats", "show", "convert"])
    def test_the_next_command_clears_every_index(self, runs, next_command):
        (runs / f"{trace_id(3)}.json").unlink()
        command(next_command, runs)
        assert not holds("boword")
        assert json.loads(command("stats", runs, "--by", "session", "--json").stdout)["total"]["runs"] == 1

    def test_a_command_on_other_files_clears_those_of_a_deleted_folder(self, runs, tmp_path):
        shutil.rmtree(runs)
        deliver(tmp_path / "other", run(9, "x"))
        assert not holds("boword")

    def test_a_running_viewer_clears_the_others(self, runs):
        with closing(Index([str(runs)])) as index:
            index.update()
            (runs / f"{trace_id(3)}.json").unlink()
            index.update()
            assert not any(b"boword" in file.read_bytes() for file in database.cache_folder().iterdir())


@pytest.mark.parametrize("by", ["trace", "session"])
def test_a_line_that_is_deleted_by_hand_leaves_every_index(tmp_path, by):
    deliver(file := tmp_path / "all.jsonl", run(1, "firstword", session="s"), run(2, "secondword", session="s"))
    command("stats", file), command("stats", file, "--by", "session")
    file.write_bytes(file.read_bytes().splitlines(keepends=True)[0])
    command("stats", file, "--by", by)
    assert not holds("secondword")
