"""`annotate` up to the start of Potato. `integration/test_potato.py` goes on from there."""

import json
import signal
import socket

import pytest
import yaml
from click.testing import CliRunner

from otel_runtree.cli import main
from otel_runtree.labels.potato.config import config_questions
from otel_runtree.labels.potato.items import ItemFolder
from otel_runtree.labels.potato.server import lock_project
from otel_runtree.labels.potato.watched import WatchedFolder
from otel_runtree.model.questions import load_questions
from tests.potato_items import OWN_QUESTIONS, TRACE_ID, delegation


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr("shutil.which", lambda *_, **__: None)
    (tmp_path / "item.json").write_bytes(delegation().to_json())
    handler = signal.getsignal(signal.SIGTERM)
    yield tmp_path
    signal.signal(signal.SIGTERM, handler)


def annotate(folder, *flags):
    return CliRunner().invoke(main, ["annotate", str(folder), *flags])


def config(folder):
    return yaml.safe_load((folder / ".potato/config.yaml").read_text("utf-8"))


def served(folder):
    return yaml.safe_load((folder / ".potato/served.yaml").read_text("utf-8"))


def is_closed(folder):
    return served(folder)["require_password"] and not served(folder)["user_config"]["allow_all_users"]


def passwords(folder):
    accounts = map(json.loads, (folder / ".potato/user_config.json").read_text().splitlines())
    return {account["username"]: account["password"] for account in accounts}


def edit_config(folder, old, new):
    annotate(folder)
    path = folder / ".potato/config.yaml"
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def watched_items(folder):
    return [json.loads(path.read_bytes()) for path in sorted((folder / ".potato/inbox").iterdir())]


def lock_out(folder):
    path = folder / ".potato/labels/ann/user_state.json"
    path.parent.mkdir(parents=True)
    answers = {TRACE_ID: [[{"schema": "verdict", "name": "success"}, "success"]]}
    state = {"user_id": "ann", "current_phase_and_page": ["done", None], "instance_id_to_label_to_value": answers}
    path.write_text(json.dumps(state | {"later_key": 1}))
    return path


def test_without_potato_it_says_how_to_install_it(folder):
    result = annotate(folder)
    assert "pip install 'otel-runtree[potato]'" in result.stderr
    assert result.exit_code == 1


def test_the_questions_file_becomes_the_schemes_and_reads_back_the_same(folder):
    (folder / "questions.toml").write_text(OWN_QUESTIONS, "utf-8")
    annotate(folder)
    kinds = [scheme["annotation_type"] for scheme in config(folder)["annotation_schemes"]]
    assert kinds == ["radio", "multiselect", "likert", "text"]
    read_back = [
        (question.name, question.options, question.required, question.turns)
        for question in config_questions(config(folder))
    ]
    assert read_back == [
        (question.name, question.options, question.required, question.turns) for question in load_questions(folder)
    ]


def test_an_edited_config_still_rates_every_sub_agent(folder):
    edit_config(folder, "Agent run review", "Mine")
    annotate(folder)
    assert served(folder)["annotation_schemes"][-1]["turn_binding"].keys() == {"field", "step_types"}
    assert '"subAgentsOnly": ["delegation"]' in served(folder)["custom_footer_html"]


@pytest.mark.parametrize(
    ("new", "message"),
    [
        ("agents: [scuot]", "'scuot', which no turn has so far; did you mean 'scout'?"),
        ("step_types: [anwser]", "did you mean 'answer'?"),
        ("step_types: [answer", "is not valid YAML"),
    ],
)
def test_a_fault_in_an_edited_config_is_named(folder, new, message):
    edit_config(folder, "step_types: [answer]", new)
    assert message in annotate(folder).stderr


def test_a_removed_run_is_emptied_and_its_labels_keep_their_text(folder):
    (folder / ".potato").mkdir()
    (folder / "both.jsonl").write_bytes(b"\n".join(delegation(id=name).to_json() for name in ("a", "b")))
    watched = WatchedFolder(folder / ".potato", ItemFolder(folder, pytest.fail))
    (folder / "item.json").unlink()
    watched.update()
    assert {item["id"] for item in watched_items(folder) if item["conversation"]} == {"a", "b"}
    (folder / "both.jsonl").write_bytes(delegation(id="b").to_json())
    watched.update()
    assert {item["id"] for item in watched_items(folder) if item["conversation"]} == {"b"}
    lock_out(folder)
    for _ in range(2):
        annotate(folder)
    assert [item["id"] for item in watched_items(folder)] == ["b"]
    assert len(list((folder / ".potato/shown").iterdir())) == 1
    row = json.loads(CliRunner().invoke(main, ["labels", str(folder)]).stdout)
    assert (row["missing"], row["task"]) == ("item", "What should I wear?")


def test_the_key_is_private_and_stays_the_same(folder):
    annotate(folder)
    key = config(folder)["trace_ingestion"]["api_key"]
    assert key not in annotate(folder).output
    assert config(folder)["trace_ingestion"]["api_key"] == (folder / ".potato/api-key").read_text().strip() == key
    assert (folder / ".potato").stat().st_mode & 0o077 == 0


def test_a_team_gets_its_share_of_items(folder):
    annotate(folder, "--annotators-per-item", "2")
    assert config(folder)["num_annotators_per_item"] == 2


def test_beyond_loopback_nobody_can_register(folder):
    annotate(folder)
    assert served(folder)["require_password"] is False
    assert "--invite NAME" in annotate(folder, "--host", "0.0.0.0").stderr
    assert is_closed(folder)


def test_an_invitation_is_private_stays_the_same_and_closes_the_project_on_loopback_too(folder):
    printed = annotate(folder, "--invite", "ann", "--invite", "bo").stdout
    first = passwords(folder)
    assert all(f"Invited {name}, whose password is {first[name]}\n" in printed for name in ("ann", "bo"))
    assert first["ann"] != first["bo"]
    assert (folder / ".potato/user_config.json").stat().st_mode & 0o077 == 0
    assert first["ann"] in annotate(folder, "--invite", "ann").stdout
    assert first["ann"] not in annotate(folder).output
    assert passwords(folder) == first
    assert is_closed(folder)


def test_removing_the_last_person_leaves_the_project_closed_until_it_is_opened_on_purpose(folder):
    annotate(folder, "--invite", "ann")
    (folder / ".potato/user_config.json").write_text("")
    assert "nobody can sign in" in annotate(folder).stderr
    assert is_closed(folder)
    (folder / ".potato/user_config.json").unlink()
    annotate(folder)
    assert is_closed(folder)
    (folder / ".potato/invited-only").unlink()
    annotate(folder)
    assert served(folder)["require_password"] is False


def test_whoever_had_a_password_keeps_it_and_a_name_without_one_gets_one(folder):
    (folder / ".potato").mkdir()
    accounts = [{"username": "ann", "password": "salt$digest"}, {"username": "bo", "password": ""}]
    (folder / ".potato/user_config.json").write_text("\n".join(map(json.dumps, accounts)))
    printed = annotate(folder, "--invite", "ann", "--invite", "bo").stdout
    assert "ann keeps their password" in printed
    assert passwords(folder)["ann"] == "salt$digest"
    assert f"Invited bo, whose password is {passwords(folder)['bo']}\n" in printed


@pytest.mark.parametrize("name", ["", ".ann", "a/b", "two\nlines", "BO", "ann,cy"])
def test_a_name_that_potato_cannot_store_is_refused(folder, name):
    assert "cannot invite" in annotate(folder, "--invite", "bo", "--invite", name).stderr
    assert not (folder / ".potato/user_config.json").exists()


@pytest.mark.parametrize("required", ["true", "false"])
def test_the_names_that_an_edited_config_lists_get_accounts_before_a_stranger_can_take_them(folder, required):
    settings = f"require_password: {required}\n" + "user_config: {users: [ann, {username: bo}]}"
    edit_config(folder, "require_password: false", settings)
    assert "Invited bo" in annotate(folder).stdout
    assert list(passwords(folder)) == ["ann", "bo"]
    assert is_closed(folder)


def test_an_edited_config_opens_registration_only_by_saying_so(folder):
    edit_config(folder, "Agent run review", "Mine")
    annotate(folder, "--host", "0.0.0.0")
    assert is_closed(folder)
    edit_config(folder, "task_dir: .", "task_dir: .\nuser_config: {allow_all_users: true}")
    assert "anyone who reaches Potato can register" in annotate(folder, "--host", "0.0.0.0").stderr
    assert (served(folder)["require_password"], served(folder)["user_config"]) == (True, {"allow_all_users": True})


def test_nobody_can_be_invited_to_a_project_with_single_sign_on(folder):
    edit_config(folder, "task_dir: .", "task_dir: .\nauthentication: {method: oauth}")
    assert "--invite cannot be used" in annotate(folder, "--invite", "ann").stderr


@pytest.mark.parametrize("name", ["config.yaml", "style.css"])
def test_an_edited_file_is_never_overwritten(folder, name):
    annotate(folder)
    path = folder / ".potato" / name
    path.write_text(edited := path.read_text() + "\n")
    result = annotate(folder, "--annotators-per-item", "2")
    assert path.read_text() == edited
    assert ("num_annotators_per_item" in result.stderr) == (name == "config.yaml")


@pytest.mark.parametrize(
    "line", ["require_no_password: true", "login: {type: url_direct}", "debug: 1", "crowdsourcing: {provider: mturk}"]
)
def test_a_config_that_waives_passwords_is_served_on_loopback_only(folder, line):
    (folder / ".potato").mkdir()
    (folder / ".potato/config.yaml").write_text(line)
    assert "without a password" in annotate(folder, "--host", "0.0.0.0").stderr
    assert "without a password" in annotate(folder, "--invite", "ann").stderr
    assert "without a password" not in annotate(folder).stderr


def test_whoever_was_locked_out_is_let_back_in(folder):
    path = lock_out(folder)
    assert "Reopened the queue for ann" in annotate(folder).stdout
    assert json.loads(path.read_text())["current_phase_and_page"] == ["annotation", None]


def test_a_study_with_its_own_phases_is_reopened_only_on_request(folder):
    edit_config(folder, "task_dir: .", "task_dir: .\nphases: {order: [consent, annotation]}")
    path = lock_out(folder)
    before = json.loads(path.read_text())
    assert "--reopen" in annotate(folder).stderr
    assert json.loads(path.read_text()) == before
    annotate(folder, "--reopen")
    assert json.loads(path.read_text()) == before | {"current_phase_and_page": ["annotation", None]}
    assert json.loads(path.with_name("user_state.before-reopen").read_text()) == before


def test_nothing_is_reopened_while_potato_runs(folder):
    path = lock_out(folder)
    with lock_project(folder / ".potato"):
        assert "already serving" in annotate(folder, "--reopen").stderr
    with socket.create_server(("127.0.0.1", 0)) as orphan:
        (folder / ".potato/running").write_text(f"123 127.0.0.1 {orphan.getsockname()[1]}")
        assert "process 123" in annotate(folder, "--reopen").stderr
    assert "done" in path.read_text()


def test_labelled_items_load_before_their_annotators(folder):
    lock_out(folder)
    annotate(folder)
    assert json.loads((folder / ".potato/labelled.jsonl").read_text())["id"] == TRACE_ID
    assert watched_items(folder) == []


def test_a_hand_written_item_is_mended_on_its_way_to_potato(folder):
    turns = [{"speaker": "User", "text": "half \ud83d", "step_type": None}]
    written = {"id": "mine", "conversation": turns, "run_tree": [{"id": "a", "parent_id": "a", "name": "a"}]}
    (folder / "item.json").write_text(json.dumps(written, indent=2))
    (folder / "broken.json").write_text("{")
    assert "broken.json" in annotate(folder).stderr
    [item] = watched_items(folder)
    assert (item["metadata_table"], item["run_tree"][0]["parent_id"]) == ([], None)
    assert item["conversation"][0]["text"] == "half \ufffd"
    assert item["conversation"][0]["step_type"]


def test_a_revision_replaces_the_copy_and_an_older_one_does_not(folder):
    (folder / ".potato").mkdir()
    watched = WatchedFolder(folder / ".potato", ItemFolder(folder, pytest.fail))
    (folder / "item.json").write_bytes(delegation("A hat.", revision=2, started_at="2030-01-01T00:00:00Z").to_json())
    watched.update()
    (folder / "old.json").write_bytes(delegation().to_json())
    watched.update()
    assert [item["revision"] for item in watched_items(folder)] == [2]
