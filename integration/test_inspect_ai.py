"""`convert` on the logs that the real Inspect AI writes."""

import json
import subprocess

import pytest

from integration.environments import ROOT
from integration.frameworks import inspect_environment
from otel_runtree import convert


@pytest.mark.timeout(600)
def test_an_archive_and_a_json_log_give_the_logs_own_totals(tmp_path):
    command = [inspect_environment() / "python", ROOT / "integration/clients/inspect_eval.py", tmp_path]
    subprocess.run(command, cwd=tmp_path, env={"HOME": str(tmp_path)}, check=True)
    log, items = json.loads((tmp_path / "log.json").read_bytes()), list(convert(tmp_path / "archive"))
    assert list(convert(tmp_path / "log.json")) == items

    [stated] = log["stats"]["model_usage"].values()
    usages = [item.usage for item in items if item.usage]
    assert sum(usage.input_tokens for usage in usages) == stated["input_tokens"] + stated["input_tokens_cache_read"]
    assert sum(usage.input_tokens + usage.output_tokens for usage in usages) == stated["total_tokens"]

    by_sample = {(item.attributes["sample_id"], item.attributes["epoch"]): item for item in items}
    statuses = {(one["id"], one["epoch"]): "error" if one.get("error") else "success" for one in log["samples"]}
    assert {key: item.status for key, item in by_sample.items()} == statuses
    assert (len(items), set(statuses.values())) == (4, {"error", "success"})

    item = by_sample["kettle", 2]
    said = [(turn.step_type, turn.text) for turn in item.conversation if not turn.aside]
    assert [text for kind, text in said if kind != "system" and kind != "thought"] == [
        "Is the blue kettle in stock?",
        'stock(item="piano")',
        "We do not sell a piano.",
        'stock(item="kettle")',
        "4 on shelf 2." + " They are next to the toasters, at the back of the shop." * 3,
        'courier(input="When is the next delivery?")',
        "The van comes on Friday.",
        "Yes, four are left.",
    ]
    assert said[0][1].startswith("You work in a shop.")
    assert [agent.id for agent in item.agents] == ["clerk", "courier"]
    assert {score.name: score.value for score in item.scores} == {"includes": 1, "model_graded_qa": 1}
    assert {warning.code for warning in item.warnings} == {"unpriced_model"}
