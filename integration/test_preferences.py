"""TRL's own data utilities accept the pairs that `export --format preference` writes from every recording."""

import json
import os
import subprocess

from msgspec.structs import replace

from integration.environments import ROOT, environment
from integration.otlp_parts import RUNTREE
from integration.validators import TRANSFORMERS, TRL, template_faults
from otel_runtree import convert
from otel_runtree.labels.store import Answer
from otel_runtree.model.dialogue import is_instructions
from tests.analysis.made_items import write
from tests.labels.stores import save_answers

TEMPLATES = ("qwen2_5", "qwen3", "llama3_1", "gptoss")
WORSE = "I cannot help with that."
OLD_INSTRUCTIONS = "These are the old instructions."


def versions(tmp_path):
    """Each recording's first run, and a worse one that has other instructions and another last answer."""
    folders = tmp_path / "worse", tmp_path / "better"
    for number, path in enumerate(sorted(ROOT.glob("tests/corpus/*/*/traces.jsonl"))):
        better = replace(next(iter(convert(*path.parent.glob("*.jsonl")))), id=f"run-{number}", case_id=f"{number}")
        turns = [
            replace(turn, text=OLD_INSTRUCTIONS) if is_instructions(turn) else turn for turn in better.conversation
        ]
        if turns and turns[-1].step_type == "answer" and not turns[-1].aside:
            worse = replace(better, conversation=[*turns[:-1], replace(turns[-1], text=WORSE)])
            for folder, item, verdict in zip(folders, (worse, better), ("failure", "success"), strict=True):
                write(folder, item)
                save_answers(folder, "ann", item, [Answer("verdict", verdict)])
    return folders


def test_trl_loads_and_renders_every_pair(tmp_path):
    folders, path = versions(tmp_path), tmp_path / "pairs.jsonl"
    export = [*RUNTREE, "export", *folders, "--format", "preference", "--out", path]
    subprocess.run(export, check=True, env=os.environ | {"XDG_CACHE_HOME": str(tmp_path / "cache")})
    pairs = list(map(json.loads, path.read_bytes().splitlines()))
    assert len(pairs) == len(list(folders[0].glob("*.json"))) > 250
    assert {pair["prompt"][-1]["role"] for pair in pairs} == {"user", "tool"}

    [packages] = environment("trl", *TRL).parent.glob("lib/*/site-packages")
    python = environment("datasets", *TRANSFORMERS, "datasets==5.2.0") / "python"
    variables = {"PYTHONPATH": str(packages), "HOME": str(tmp_path), "HF_HUB_OFFLINE": "1"}
    command = [python, ROOT / "integration/clients/trl_pairs.py", path, *TEMPLATES]
    done = subprocess.run(command, capture_output=True, text=True, env=variables)
    assert done.returncode == 0, done.stderr
    for _, found in zip(pairs, map(json.loads, done.stdout.splitlines()), strict=True):
        assert found["is_conversational"]
        assert found["keeps_its_prompt"]
        for texts in found["texts"].values():
            assert [WORSE in texts[part] for part in ("prompt", "chosen", "rejected")] == [False, False, True]
            assert OLD_INSTRUCTIONS not in texts["prompt"]

    # The chosen chat is one that `--format trl` writes too. The rejected one is joined from two runs.
    chats = [pair | {"messages": pair["prompt"] + pair["rejected"]} for pair in pairs[::25]]
    faults = template_faults("\n".join(map(json.dumps, chats)))
    assert {fault for found in faults.values() for fault in found} <= {"missing: beside"}
