import json

from click.testing import CliRunner

from otel_runtree.cli import main
from otel_runtree.labels.store import Answer
from tests.labels.stores import potato_state, save_answers
from tests.potato_items import TRACE_ID, delegation


def test_the_runs_that_two_people_passed_are_one_export(folder, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    other = delegation("Passed by one.", id="other")
    (folder / "other.json").write_bytes(other.to_json())
    for item in delegation(), other:
        save_answers(folder, "ann", item, [Answer("verdict", "success")])
    potato_state(folder, "bo", f"webhook_{TRACE_ID}", "success")
    command = ["export", str(folder), "--format", "openai-chat", "--where", "votes('verdict', 'success') >= 2"]
    endings = [json.loads(line)["messages"][-1] for line in CliRunner().invoke(main, command).stdout.splitlines()]
    assert {message["content"] for message in endings} - {"It snows."} == {"Take a coat."}
