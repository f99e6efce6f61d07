import json

import pytest

from otel_runtree import tasks
from tests.transcript_lines import HAIKU, OPUS, agent_file, append, assistant, tool_result, tool_use, user


def stages(item):
    root, *runs = item.run_tree
    return {run.name: run for run in runs if run.parent_id == root.id}


def texts(item, stage):
    first, last = stages(item)[stage].turn_range
    return [turn.text for turn in item.conversation[first : last + 1]]


def work_through_two_stages(transcript, home):
    tasks.create("login", "plan")
    append(transcript, assistant("m1", "I will patch the form.", output=1))
    tasks.move("login", "build")
    delegation = tool_use("t1", "Agent", subagent_type="Explore", prompt="Find the form.")
    append(transcript, assistant("m1", output=10), user("Go ahead."), assistant("m2", delegation))
    append(agent_file(home, "a1"), assistant("s1", "In login.html.", model=HAIKU, isSidechain=True))
    append(
        transcript, tool_result("t1", "In login.html.", toolUseResult={"agentId": "a1"}), assistant("m3", "Patched.")
    )
    tasks.move("login", "done")
    append(transcript, user("Something else."), assistant("m4", "Not this task."))


def test_each_stage_is_a_run_that_holds_its_work_and_the_ledgers_figures(transcript, home):
    work_through_two_stages(transcript, home)
    item, task = tasks.export("login"), tasks.show("login")
    assert list(stages(item)) == ["plan", "build", "done"]
    assert stages(item)["plan"].started_at == item.started_at == task.events[0].time
    assert texts(item, "plan") == ["Fix the login bug.", "I will patch the form."]
    assert texts(item, "build")[::2] == ["Go ahead.", "In login.html."]
    for event in task.events[1:]:
        usage = stages(item)[event.from_stage].usage
        assert (usage.input_tokens, usage.output_tokens, usage.cost_usd) == (
            event.tokens_in,
            event.tokens_out,
            event.cost,
        )
    assert (item.task_description, item.usage.cost_usd, item.warnings) == ("Fix the login bug.", task.totals.cost, [])


def test_a_later_export_is_a_revision_with_the_same_turn_ids(transcript, home, tmp_path, command):
    work_through_two_stages(transcript, home)
    first = tasks.export("login", tmp_path / "runs")
    tasks.move("login", "reopened")
    command("export", "login", "--to", tmp_path / "runs")
    (written,) = (json.loads(path.read_text()) for path in (tmp_path / "runs").glob("*.json"))
    assert written["revision"] == first.revision + 1
    assert {turn.turn_id for turn in first.conversation} < {turn["turn_id"] for turn in written["conversation"]}


def test_a_stage_whose_transcript_is_gone_keeps_its_usage(transcript, home):
    work_through_two_stages(transcript, home)
    transcript.unlink()
    item = tasks.export("login")
    assert (item.usage.cost_usd, item.warnings[0].code) == (tasks.show("login").totals.cost, "transcript_missing")


def test_overridden_figures_are_the_stages(transcript):
    tasks.create("login", "plan")
    append(transcript, assistant("m1", "Planned."))
    tasks.move("login", "done", cost=2)
    usage = tasks.export("login").usage
    assert (usage.input_tokens, usage.cost_usd, usage.unpriced_calls) == (100, 2, None)


def test_a_stage_without_calls_raises_no_warning(transcript):
    tasks.create("login", "plan")
    tasks.move("login", "done")
    assert tasks.export("login").warnings == []


def test_an_export_keeps_the_cost_that_the_move_froze(transcript, tmp_path, monkeypatch, command):
    tasks.create("login")
    append(transcript, assistant("m1", "Planned."))
    frozen = tasks.move("login", "done").cost
    prices = append(tmp_path / "prices.json", {OPUS: {"input": 10_000, "output": 0}})
    monkeypatch.setenv("OTEL_RUNTREE_PRICES", str(prices))
    assert tasks.export("login").usage.cost_usd == frozen
    assert "No such option" in command("export", "login", "--prices", prices, status=2)
    with pytest.raises(TypeError, match="frozen"):
        tasks.export("login", prices=prices)


def test_a_target_that_fails_does_not_keep_the_item_from_the_next(tmp_path, monkeypatch):
    class Full:
        def write(self, trace):
            raise OSError("no room")

    monkeypatch.setattr("otel_runtree.sinks.retry.COMMAND_ATTEMPTS", 2)
    tasks.create("login")
    with pytest.raises(tasks.TaskError, match="no room"):
        tasks.export("login", Full(), tmp_path / "runs")
    assert len(list((tmp_path / "runs").glob("*.json"))) == 1


def test_the_command_takes_targets_from_the_environment_and_writes_to_each_once(tmp_path, monkeypatch, command):
    tasks.create("login")
    monkeypatch.setenv("OTEL_RUNTREE_TO", f"{tmp_path}/items.jsonl,{tmp_path}/items.jsonl")
    assert (command("export", "login"), (tmp_path / "items.jsonl").read_text().count("\n")) == ("", 1)


def test_a_task_without_a_transcript_is_its_stages(command):
    tasks.create("login", "plan")
    tasks.move("login", "done", tokens_in=5)
    item = json.loads(command("export", "login"))
    assert ({run["run_type"] for run in item["run_tree"]}, item["usage"]) == ({"chain"}, {"input_tokens": 5})
    assert ([run["name"] for run in item["run_tree"]], item["task_description"]) == (["login", "plan", "done"], "login")


def test_secrets_are_masked(transcript):
    tasks.create("login")
    append(transcript, assistant("m1", "The key is sk-ant-api03-" + "aB3" * 30))
    tasks.move("login", "done")
    assert b"aB3aB3" not in tasks.export("login").to_json()
