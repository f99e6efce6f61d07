"""Which runs `forget` takes, and what it says of those that it leaves."""

import json
import os

import pytest

import otel_runtree
from otel_runtree.labels.store import Answer
from otel_runtree.model.questions import DEFAULT_QUESTIONS, with_note
from tests.erasure.customers import deliver, forget, holds, item, label_rows, numbers, rating, run
from tests.labels.chats import trace_id
from tests.labels.stores import command, save_answers


@pytest.mark.parametrize(
    ("flags", "left"),
    [
        (["--user", "ana"], [3]),
        (["--user", "ana", "--user", "bo"], []),
        (["--session", "s2"], [1, 2]),
        (["--id", trace_id(2)], [1, 3]),
        (["--id", "s1"], [3]),
        (["--where", "user = 'bo' OR task LIKE '%nobody%'"], [1, 2]),
        (["--older-than", "1d"], []),
    ],
)
def test_each_way_of_choosing(runs, flags, left):
    assert forget(runs, *flags, "--yes").exit_code == 0
    assert numbers(runs) == left


def test_an_age_takes_only_the_runs_before_it(runs):
    assert forget(runs, "--older-than", item(runs, 3).started_at, "--yes").exit_code == 0
    assert numbers(runs) == [3]


def test_a_run_without_a_time_is_as_old_as_its_file(runs):
    for number in (1, 3):
        stored = json.loads((file := runs / f"{trace_id(number)}.json").read_text())
        del stored["started_at"]
        file.write_text(json.dumps(stored, separators=(",", ":")) + "\n")
    os.utime(file, (1, 1))
    forget(runs, "--older-than", "1d", "--yes")
    assert numbers(runs) == [1]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "by one of"),
        (["--user", "ana", "--session", "s2"], "by one of"),
        (["--older-than", "6m"], "minutes or months"),
        (["--older-than", "30"], "no date"),
        (["--where", "usr = 'ana'"], "no such column"),
        (["--id", "0" * 8], "3 runs have an id that starts with"),
    ],
)
def test_an_unclear_choice_erases_nothing(runs, flags, message):
    result = forget(runs, *flags, "--yes")
    assert (result.exit_code, numbers(runs)) == (2, [1, 2, 3])
    assert message in result.output


def test_a_missing_path_erases_nothing_in_the_others(runs):
    result = forget(runs, runs / "typo", "--user", "ana", "--yes")
    assert (result.exit_code, numbers(runs)) == (2, [1, 2, 3])


@pytest.mark.parametrize("flags", [["--user", "an"], ["--user", ""], ["--id", "s"], ["--user", "x' OR 1 --"]])
def test_it_says_when_nothing_matches(runs, flags):
    result = forget(runs, *flags, "--yes")
    assert (result.exit_code, result.output) == (0, "No run matches, so nothing was erased.\n")
    assert sorted(file.name for file in runs.iterdir()) == [f"{trace_id(number)}.json" for number in (1, 2, 3)]


@pytest.mark.parametrize(("flags", "typed", "code"), [(["--dry-run", "--yes"], "", 0), ([], "n\n", 1), ([], "", 1)])
def test_it_shows_the_matches_and_changes_nothing_without_a_yes(runs, flags, typed, code):
    before = sorted(runs.rglob("*"))
    result = forget(runs, "--user", "ana", *flags, input=typed)
    assert (result.exit_code, sorted(runs.rglob("*"))) == (code, before)
    assert f"Found 2 runs:\n  {trace_id(1)}" in result.stdout
    assert f"{runs}: items 2" in result.stdout


def test_a_typed_yes_erases(runs):
    assert "A second look found nothing" in forget(runs, "--user", "ana", input="y\n").stdout
    assert numbers(runs) == [3]


def test_variables_that_sample_or_mask_hide_no_run(runs, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("OTEL_RUNTREE_SAMPLE_RATE", "0")
        patch.setenv("OTEL_RUNTREE_REDACT_PATTERNS", "ana")
        forget(runs, "--user", "ana", "--yes")
    assert numbers(runs) == [3]


def test_a_user_brings_along_the_nameless_runs_that_are_plainly_theirs(runs):
    own = run(4, "anaword", session="s1"), run(5, "anaword", links=[1]), run(6, "anaword", links=[5])
    shared = run(7, "x", "ana", "room"), run(8, "x", "bo", "room"), run(9, "x", session="room")
    deliver(runs, *own, *shared, run(10, "batch", links=[1, 3]))
    said = forget(runs, "--user", "ana", "--yes").stdout
    assert numbers(runs) == [3, 8, 9, 10]
    assert "link only to matches: 3" in said
    assert "in the same sessions stay, and may repeat what was said (see --session): 2" in said
    assert "linked with these stay, and may repeat what was said (see --id): 1" in said


def test_an_age_follows_no_link(runs):
    deliver(runs, run(4, "worker", links=[1]))
    forget(runs, "--older-than", item(runs, 2).started_at, "--yes")
    assert numbers(runs) == [2, 3, 4]


def test_a_masked_user_id_is_named_as_the_reason(tmp_path):
    deliver(tmp_path / "runs", run(1, "x", "ana@example.com"), flags=["--redact-emails"])
    said = forget(tmp_path / "runs", "--user", "ana@example.com", "--yes").stdout
    assert "No run matches" in said
    assert "user id is masked cannot be found by it (see --where and --id): 1" in said


def test_the_parts_of_a_trace_go_with_it(runs):
    part = json.loads((runs / f"{trace_id(3)}.json").read_text())
    part |= {"id": f"{trace_id(3)}-{'a' * 16}", "trace_id": trace_id(3), "user_id": None, "session_id": None}
    (runs / f"{part['id']}.json").write_text(json.dumps(part, separators=(",", ":")) + "\n")
    forget(runs, "--user", "bo", "--yes")
    assert numbers(runs) == [1, 2]


@pytest.mark.parametrize(
    "flags", [["--user", "bo"], ["--session", "s2"], ["--id", trace_id(3)], ["--older-than", "1d"]]
)
def test_labels_lead_to_a_run_whose_file_was_deleted(runs, flags):
    save_answers(runs, "ann", item(runs, 3), [Answer("verdict", "failure")])
    (runs / f"{trace_id(3)}.json").unlink()
    assert holds("boword", runs)
    forget(runs, *flags, "--yes")
    assert not holds("boword", runs)


def test_kept_spans_lead_to_a_run_whose_file_was_deleted(runs):
    deliver(runs, run(4, "cyword", "cy"), flags=["--keep-spans"])
    (runs / f"{trace_id(4)}.json").unlink()
    assert "files of kept spans 1" in forget(runs, "--user", "cy", "--yes").stdout
    assert not holds("cyword", runs)


def test_a_score_without_its_run_ages_too(runs):
    deliver(runs, rating(9, "lostword"))
    assert "could not be tested" in forget(runs, "--user", "cy", "--yes").stdout
    os.utime(runs / "late-scores" / trace_id(9), (1, 1))
    forget(runs, "--older-than", "1d", "--yes")
    assert not holds("lostword", runs)


def test_a_condition_is_not_tested_on_what_is_left_of_a_run(runs):
    save_answers(runs, "ann", item(runs, 3), [Answer("verdict", "failure")])
    assert "No run matches" in forget(runs, "--where", "turns = 0", "--yes").stdout


def test_a_condition_on_labels_needs_them_all(runs):
    save_answers(runs, "ann", item(runs, 3), [Answer("verdict", "failure")])
    log = runs / ".labels/labels.log"
    whole = log.read_bytes()
    log.write_bytes(whole[:40] + b"\n")
    assert forget(runs, "--where", "label('verdict') IS NULL", "--yes").exit_code == 2
    log.write_bytes(whole)
    forget(runs, "--where", "label('verdict') IS NULL", "--yes")
    assert numbers(runs) == [3]


def test_an_id_that_two_users_have_is_refused(tmp_path):
    for name in ("ana", "bo"):
        (tmp_path / name).mkdir()
        stored = {"schema_version": 1, "id": "case-1", "revision": 1, "complete": True, "user_id": name}
        stored |= {"task_description": "Hi", "metadata_table": [], "conversation": [], "run_tree": []}
        (tmp_path / name / "case-1.json").write_text(json.dumps(stored, separators=(",", ":")) + "\n")
    both = tmp_path / "ana", tmp_path / "bo", "--yes"
    assert "a run with the id case-1" in forget(*both, "--user", "ana").output
    said = [forget(*both, "--where", f"user = '{name}'").output for name in ("ana", "bo")]
    assert ("only one was tested: 1" in said[0], "a run with the id case-1" in said[1]) == (True, True)
    command("forget", tmp_path / "ana", "--user", "ana", "--yes")
    assert [file.parent.name for file in tmp_path.glob("*/case-1.json")] == ["bo"]


def test_two_applications_sessions_of_one_name_are_refused(tmp_path):
    for number, name in enumerate(["ana", "bo"], 1):
        deliver(tmp_path / name, run(number, "x", name, "s1"), flags=["--by", "session"])
    assert forget(tmp_path, "--user", "ana", "--yes").exit_code == 2
    assert len(list(tmp_path.glob("*/s1.json"))) == 2


@pytest.mark.parametrize("joined_from", ["spans", "items"])
def test_a_group_chat_goes_with_any_of_its_users_and_the_others_own_runs_stay(tmp_path, joined_from):
    chat, runs, own = (run(1, "anaword", "ana", "s"), run(2, "boword", "bo", "s")), tmp_path / "runs", tmp_path / "own"
    deliver(own, *chat)
    if joined_from == "spans":
        deliver(runs, *chat, flags=["--by", "session"])
    else:
        command("convert", own, "--to", runs, "--by", "session")
    (own / f"{trace_id(2)}.json").unlink()
    [session] = otel_runtree.load(runs)
    notes = [Answer("note", "Hm.", turn.turn_id) for turn in session.conversation if turn.step_type == "user"]
    save_answers(runs, "ann", session, notes, with_note(DEFAULT_QUESTIONS))
    assert "first user" not in forget(runs, own, "--user", "cy", "--yes").stdout
    assert forget(runs, own, "--user", "bo", "--yes").exit_code == 0
    assert not holds("boword", tmp_path)
    assert (numbers(own), [row["text"] for row in label_rows(runs)]) == ([1], ["I am anaword today"])


@pytest.mark.parametrize(
    ("flag", "name"), [("--redact-emails", "bo@example.com"), ("--no-content", "Bo of the Old Mill")]
)
def test_every_user_of_a_group_chat_is_masked(tmp_path, flag, name):
    deliver(tmp_path / "runs", run(1, "x", "ana", "s"), run(2, "x", name, "s"), flags=["--by", "session"])
    command("convert", tmp_path / "runs", "--to", tmp_path / "masked", flag)
    assert name not in (tmp_path / "masked/s.json").read_text()
    assert "user id is masked" in forget(tmp_path / "masked", "--user", name, "--yes").stdout


def test_it_says_that_a_session_of_an_earlier_release_names_only_its_first_user(tmp_path):
    deliver(tmp_path / "runs", run(1, "x", "ana", "s"), run(2, "x", "bo", "s"), flags=["--by", "session"])
    [session] = otel_runtree.load(tmp_path / "runs")
    for node in session.run_tree:
        node.user_id = None
    (tmp_path / "runs/s.json").write_bytes(session.to_json())
    assert "only by their first user (see --session): 1" in forget(tmp_path / "runs", "--user", "bo", "--yes").stdout


def test_an_age_on_one_file_leaves_what_belongs_to_the_file_beside_it(tmp_path):
    deliver(tmp_path / "all.jsonl", run(1, "x"))
    deliver(gold := tmp_path / "gold.jsonl", run(2, "x"))
    deliver(gold, rating(2, "Bad"))
    os.utime(tmp_path / "late-scores" / trace_id(2), (1, 1))
    save_answers(tmp_path, "ann", item(gold, 2), [Answer("verdict", "failure")])
    said = forget(tmp_path / "all.jsonl", "--older-than", "1d", "--yes").stdout
    assert ("Erased 1 run." in said, f"{gold}, though" in said) == (True, True)
    assert (len(item(gold, 2).scores), len(label_rows(tmp_path))) == (1, 1)
