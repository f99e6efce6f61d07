"""Inspect AI loads exported cases as they are, and its log of them pairs with the runs that they came from."""

import json
import os
import subprocess
from pathlib import Path

from integration.frameworks import inspect_environment
from otel_runtree.labels.store import Answer
from tests.analysis.made_items import answer, item_of, user, write
from tests.labels.stores import command, save_answers

_EVALUATE = """
import json
from inspect_ai import Task, eval
from inspect_ai.dataset import json_dataset
from inspect_ai.model import ModelOutput, ModelUsage, get_model
from inspect_ai.scorer import includes

samples = json_dataset("cases.jsonl")
print(json.dumps([sample.model_dump(mode="json") for sample in samples]))
reply = ModelOutput.from_content("mockllm/model", "It is lost.")
reply.usage = ModelUsage(input_tokens=9, output_tokens=4, total_tokens=13)
model = get_model("mockllm/model", custom_outputs=[reply.model_copy(deep=True) for _ in samples])
[log] = eval(Task(samples, scorer=includes()), model=model, log_dir="logs", display="none")
assert log.status == "success", log.error
"""


def test_inspect_plays_the_cases_and_diff_reads_its_log(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    approved = item_of(user("Où est ma commande ?"), answer("It arrives on Friday."), id="1")
    chat = item_of(user("Hello"), answer("Hello."), user("Refund it"), answer("No."), id="2")
    runs = Path(write(tmp_path / "runs", approved, chat))
    save_answers(runs, "reader", approved, [Answer("verdict", "success")])
    command("export", runs, "--format", "cases", "--out", tmp_path / "cases.jsonl")

    variables = {"PATH": os.defpath, "HOME": str(tmp_path)}
    program = [inspect_environment() / "python", "-c", _EVALUATE]
    first, second = json.loads(subprocess.check_output(program, cwd=tmp_path, env=variables).splitlines()[0])
    assert (first["input"], first["target"]) == ("Où est ma commande ?", "It arrives on Friday.")
    assert first["metadata"]["source"]["ids"] == ["1"]
    assert ([message["content"] for message in second["input"]], second["target"]) == (["Hello", "Refund it"], "")

    lines = command("diff", runs, tmp_path / "logs", "--json").stdout.splitlines()
    found = {row["case_id"]: (row["paired_by"], row["outcome"]) for row in map(json.loads, lines)}
    assert found == {first["id"]: ("case_id", "broken"), second["id"]: ("case_id", "unknown")}
