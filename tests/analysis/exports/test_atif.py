"""An exported trajectory, read back, is the run that went in."""

from collections import Counter

import pytest
from msgspec.structs import replace

from otel_runtree import convert
from otel_runtree.analysis.exports.atif import trajectory
from otel_runtree.analysis.exports.runs import add_missing_keys, agent_runs
from otel_runtree.model.dialogue import with_sent_texts
from tests.sources.examples import CAPTURES, CORPUS, items_of

RECORDINGS = [*CAPTURES, *sorted(path.parent for path in CORPUS.glob("support-desk/*/traces.jsonl"))]


def essentials(item):
    agents = agent_runs(item)
    return {
        "turns": [
            (turn.step_type, turn.agent_id, turn.text, turn.context) for turn in with_sent_texts(item.conversation)
        ],
        "agents": {(run.name, getattr(agents.get(run.parent_id), "name", None)) for run in item.run_tree if run.kind},
        "usage": item.usage and replace(item.usage, unpriced_calls=None, cost_usd=round(item.usage.cost_usd or 0, 8)),
        "status": item.status == "error",
    }


@pytest.mark.parametrize("recording", RECORDINGS, ids=lambda path: f"{path.parent.name}-{path.name}")
def test_reading_back_gives_the_same_turns_agents_and_totals(recording, tmp_path):
    for item in convert(*recording.glob("*.jsonl")):
        [back] = items_of(tmp_path, trajectory(item, Counter()))
        assert essentials(back) == essentials(item)
        assert (back.id, back.session_id) == (item.id, item.session_id)


def test_an_item_without_the_newer_keys_gives_the_same_trajectory(tmp_path):
    [item] = convert(CORPUS / "captures/pydantic-ai")
    expected = essentials(item)
    for run in item.run_tree:
        run.kind = None
    for turn in item.conversation:
        turn.call_id = turn.arguments = turn.requested_by = None
    add_missing_keys(item)
    exported = trajectory(item, Counter())
    assert max(len(step.get("tool_calls", ())) for step in exported["subagent_trajectories"][0]["steps"]) == 2
    assert essentials(items_of(tmp_path, exported)[0]) == expected
