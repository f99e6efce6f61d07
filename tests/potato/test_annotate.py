"""`annotate` up to the start of Potato. `integration/test_potato.py` goes on from there."""

import json
import signal
import socket

import pytest
import yaml
from click.testing import CliRunner

from otel_runtree.cli import main
from otel_runtree.potato.items import ItemFolder, WatchedFolder
from otel_runtree.potato.server import lock_project
from tests.potato_items import TRACE_ID, delegation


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


def bound_agents(folder):
    return config(folder)["annotation_schemes"][-1]["turn_binding"].get("agents")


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


def test_the_delegation_rating_follows_the_sub_agents_whatever_their_names(folder):
    annotate(folder)
    assert bound_agents(folder) == ["scout"]
    item = delegation(id="other")
    item.conversation[6].agent_id = name = 'no: "#1"\n\\ 🕵'
    (folder / "other.json").write_bytes(item.to_json())
    annotate(folder)
    assert bound_agents(folder) == [name, "scout"]


def test_the_key_is_private_and_stays_the_same(folder):
    annotate(folder)
    key = config(folder)["trace_ingestion"]["api_key"]
    assert key not in annotate(folder).output
    assert config(folder)["trace_ingestion"]["api_key"] == (folder / ".potato/api-key").read_text().strip() == key
    assert (folder / ".potato").stat().st_mode & 0o077 == 0


def test_a_team_gets_passwords_and_its_share_of_items(folder):
    annotate(folder)
    assert config(folder)["require_password"] is False
    annotate(folder, "--host", "0.0.0.0", "--annotators-per-item", "2")
    assert (config(folder)["require_password"], config(folder)["num_annotators_per_item"]) == (True, 2)


@pytest.mark.parametrize("name", ["config.yaml", "style.css"])
def test_an_edited_file_is_never_overwritten(folder, name):
    annotate(folder)
    path = folder / ".potato" / name
    path.write_text(edited := path.read_text() + "\n")
    result = annotate(folder, "--annotators-per-item", "2")
    assert path.read_text() == edited
    assert ("num_annotators_per_item" in result.stderr) == (name == "config.yaml")


@pytest.mark.parametrize("line", ["require_no_password: true", "login: {type: url_direct}", "debug: True"])
def test_a_config_that_waives_passwords_is_served_on_loopback_only(folder, line):
    (folder / ".potato").mkdir()
    (folder / ".potato/config.yaml").write_text(line)
    assert "without a password" in annotate(folder, "--host", "0.0.0.0").stderr
    assert "without a password" not in annotate(folder).stderr


def test_reopening_changes_only_the_phase(folder):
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
    watched = WatchedFolder(folder / ".potato", ItemFolder(folder, pytest.fail), ())
    (folder / "item.json").write_bytes(delegation("A hat.", revision=2, started_at="2030-01-01T00:00:00Z").to_json())
    watched.update()
    (folder / "old.json").write_bytes(delegation().to_json())
    watched.update()
    assert [item["revision"] for item in watched_items(folder)] == [2]
