"""Small inputs with known answers.

In `cases.json`, `situation` says what is going on and `right` what must come out.
"""

import json
from pathlib import Path

import pytest

import otel_runtree
from tests.builders import turns

HERE = Path(__file__).parent
CASES = json.loads((HERE / "cases.json").read_text("utf-8"))


def facts_of(items):
    """The counts are over all items, and the rest describes the first."""
    item, runs = items[0], [run for one in items for run in one.run_tree]
    said = turns(item)
    return {
        "items": len(items),
        "status": item.status,
        "task": item.task_description,
        "duration_ms": item.duration_ms,
        "agents": sorted(agent.id for agent in item.agents),
        "model_calls": sum(run.run_type == "llm" for run in runs),
        "tool_calls": sum(run.run_type == "tool" for run in runs),
        "failed_runs": [run.name for run in runs if run.status == "error"],
        "turns": [list(turn) for turn in said],
        "step_types": [kind for kind, _ in said],
        "last_turn": list(said[-1]) if said else None,
        "user_turns": [text for kind, text in said if kind == "user"],
    } | {
        key: sum(getattr(one.usage, key) or 0 for one in items if one.usage)
        for key in ("input_tokens", "output_tokens", "cost_usd")
    }


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_the_case_comes_out_right(case):
    items = list(otel_runtree.convert(*(HERE / "inputs" / name for name in case["files"])))
    right, found, said = {"items": 1} | case["right"], facts_of(items), turns(items[0])
    # Where the input cannot settle the figure, the warning that names the doubt is the right answer.
    if case.get("or_warning") in {one.code for one in items[0].warnings}:
        return
    for kind, part in right.pop("has", ()):
        assert any(part in text for one, text in said if one == kind), said
    for part in right.pop("lacks", ()):
        assert not any(part in text for _, text in said), said
    for part in right.pop("once", ()):
        assert sum(part in text for _, text in said) == 1, said
    assert not set(right.pop("step_types_lack", ())) & set(found["step_types"])
    if unwanted := right.pop("no_warning_with", None):
        assert unwanted not in repr(items[0].warnings)
    if "cost_usd" in right:
        right["cost_usd"] = pytest.approx(right["cost_usd"], rel=0.005)
    assert {key: found[key] for key in right} == right
