"""The guide's steps that need no other server. `integration/test_guide.py` has them all, with Chromium and Phoenix."""

import csv
import json
import os
import sysconfig

import pytest

from tests.docs.pages import GUIDE, PHOENIX, READERS_VERDICTS, Reader, blocks
from tests.drivers.live.agents import eventually
from tests.viewer.served import Client


def use_viewer(block, address):
    client, is_labelling = Client(address), "--annotator" in block.code
    eventually(lambda: client.ask("state").json()["runs"] == (10 if is_labelling else 100), 60)
    for verdict in READERS_VERDICTS if is_labelling else ():
        assert client.label(client.ask("next?sort=selected").json(), "ada", verdict).status == 200


@pytest.mark.slow
def test_the_guide_leads_from_the_demo_to_a_data_set(tmp_path):
    variables = os.environ | {"PATH": sysconfig.get_path("scripts") + os.pathsep + os.defpath}
    reader = Reader(tmp_path, variables, use_viewer)
    for block in blocks(GUIDE):
        if PHOENIX not in block.code:
            reader.follow(block)

    labels = csv.DictReader((tmp_path / "labels.csv").read_text("utf-8-sig").splitlines())
    assert sorted(row["value"] for row in labels) == sorted(READERS_VERDICTS)
    chats = [json.loads(line) for line in (tmp_path / "train.jsonl").read_text("utf-8").splitlines()]
    agents_in_a_run = 3
    assert len(chats) == agents_in_a_run * READERS_VERDICTS.count("success")
