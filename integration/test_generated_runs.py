"""Real frameworks play generated runs against the rig's model server, and each item must be the run that was played."""

import json
import subprocess
import sys

import pytest

import otel_runtree
from integration import wheel
from integration.environments import ROOT, free_port
from integration.frameworks import frameworks, log_emitters
from integration.servers import running
from tests.generated.runs import faults
from tests.generated.script import playable, script

RIG = ROOT / "tests/corpus/rig"
SEEDS = range(20)


def played(bin_folder, agent, runs, folder):
    """The item of each run, by the name of its first agent."""
    (folder / "script.json").write_text(json.dumps(script(runs)), "utf-8")
    model, sink = free_port(), free_port()
    variables = wheel.user_variables(bin_folder, folder) | {
        "SCENARIO": str(folder / "script.json"),
        "OPENAI_BASE_URL": f"http://127.0.0.1:{model}/v1",
        "OPENAI_API_KEY": "unused",
        "GOOGLE_GEMINI_BASE_URL": f"http://127.0.0.1:{model}",
        "GOOGLE_API_KEY": "unused",
        "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{sink}",
        # The exporter's own ten seconds are too few for a large batch on a busy machine.
        "OTEL_EXPORTER_OTLP_TIMEOUT": "120",
    }
    with (
        running([sys.executable, RIG / "model.py", str(model), folder / "script.json"], folder / "model", [model]),
        running([sys.executable, RIG / "sink.py", str(sink), folder], folder / "sink", [sink]),
    ):
        subprocess.run([bin_folder / "python", RIG / "generated" / agent], cwd=folder, env=variables, check=True)
    return {item.session_id: item for item in otel_runtree.convert(*folder.glob("*.jsonl"))}


@pytest.mark.parametrize(
    ("agent", "environment", "handoffs"),
    [
        ("pydantic_ai_native.py", frameworks, False),
        ("langgraph_openinference.py", frameworks, False),
        ("openai_agents_openinference.py", frameworks, True),
        ("strands_native.py", frameworks, False),
        ("google_adk_native.py", log_emitters, False),
    ],
)
def test_every_item_is_the_run_that_was_played(agent, environment, handoffs, tmp_path):
    runs = [playable(seed, handoffs=handoffs) for seed in SEEDS]

    items = played(environment(), agent, runs, tmp_path)

    assert items.keys() == {run.name for run in runs}
    assert [
        (seed, fault) for seed, run in zip(SEEDS, runs, strict=True) for fault in faults(items[run.name], run)
    ] == []
