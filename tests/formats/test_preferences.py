"""Every format of people's choices must keep opening. The first has a change, a withdrawal and a cut line."""

import json
from pathlib import Path

from tests.labels.stores import command

SAMPLE = Path(__file__).with_name("preferences-1")


def test_version_1_opens_whole_and_its_digests_still_match():
    result = command("diff", SAMPLE, "--compare", "v1", "v2", "--json", "--summary")
    assert json.loads(result.stdout)["choices"] == {"a_better": 0, "b_better": 1, "equal": 1, "sign_test_p": 1}
    assert result.stderr == ""
