"""The skill for coding agents. `integration/test_packaging.py` also gives it to the format's own validator."""

import json
import re

import pytest
import yaml

from tests.analysis.model_server import answering, model_server, run_of
from tests.docs.pages import ROOT, Block, blocks, reader_in
from tests.drivers.live.agents import eventually
from tests.labels.stores import command
from tests.viewer.served import Client

SKILL = ROOT / "otel_runtree/cli/skills/otel-runtree/SKILL.md"
MANUAL = ROOT / "docs/judging.md"
RUNS, DRAWN = 100, 40
# The format advises at most 5,000 tokens, and a token of English has at least three characters.
MOST_CHARACTERS = 15_000


def test_the_manual_saves_the_skill_where_the_format_wants_it(tmp_path):
    [saving] = [block for block in blocks(MANUAL) if "otel-runtree skill" in block.code]
    reader_in(tmp_path).follow(saving)
    [saved] = tmp_path.glob(".agents/skills/*/SKILL.md")
    before, front_matter, body = saved.read_text("utf-8").split("---\n", 2)
    fields = yaml.safe_load(front_matter)

    assert (before, saved.read_bytes()) == ("", SKILL.read_bytes())
    assert fields.keys() == {"name", "description", "license", "compatibility"}
    assert fields["name"] == saved.parent.name == "otel-runtree"
    assert 0 < len(fields["description"]) <= 1024
    assert len(fields["compatibility"]) <= 500
    assert len(body) < MOST_CHARACTERS


@pytest.mark.slow
def test_the_skills_commands_lead_from_the_demo_to_a_corrected_rate(tmp_path):
    [demo] = re.findall(r"`(otel-runtree demo .*?)`", SKILL.read_text("utf-8"))
    reader_in(tmp_path).follow(Block("sh", demo))
    items = [json.loads(path.read_bytes()) for path in (tmp_path / "runs").glob("*.json")]
    failed = [item["id"] for item in items if item["status"] == "error"]

    def label_every_run(block, address):
        client = Client(address)
        eventually(lambda: client.ask("state").json()["runs"] == DRAWN, 60)
        for _ in range(DRAWN):
            item_id = client.ask("next?sort=selected").json()
            assert client.label(item_id, "ada", "failure" if item_id in failed else "success").status == 200

    def too_strict(request):
        return answering("failure" if '"failed": true' in run_of(request) else "success")

    with model_server(too_strict) as (url, requests):
        reader = reader_in(tmp_path, label_every_run, RUN_ID=failed[0], MODEL="gpt-4.1-mini", BASE_URL=url)
        for block in blocks(SKILL):
            reader.follow(block)
            assert "no run matches" not in reader.printed
            assert not ("--dry-run" in block.code and requests)

    # The manual's table is that of this judge.
    [table] = [block for block in blocks(MANUAL) if block.language == "text"]
    reader.follow(Block("sh", "otel-runtree stats runs/ review/"))
    reader.follow(table)

    own = [json.loads(line) for line in (tmp_path / "labels.jsonl").read_text("utf-8").splitlines()]
    assert sorted((row["annotator"], row["store"], row["scheme"]) for row in own) == [
        ("coding-agent", "import", "note"),
        ("coding-agent", "import", "verdict"),
    ]
    rates = json.loads(command("stats", tmp_path / "runs", tmp_path / "review", "--json").stdout)["judges"]["total"]
    [rate] = [rate for rate in rates if (rate["judge"], rate["answer"]) == ("first", "failure")]
    assert (len(requests), rate["runs"], rate["corrected"]["of"]) == (RUNS, RUNS, DRAWN)
    assert rate["corrected"]["low"] <= len(failed) / RUNS <= rate["corrected"]["high"] < rate["raw"]
