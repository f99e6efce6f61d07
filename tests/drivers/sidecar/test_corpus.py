"""Every capture, over each transport and in shuffled pieces, gives the item that `convert` gives."""

import json
import random

import pytest

from otel_runtree import convert
from tests.drivers.live.agents import ROOT, eventually
from tests.drivers.sidecar.running import TRANSPORTS, serving

pytestmark = pytest.mark.slow

CAPTURES = sorted(path.parent for path in ROOT.glob("tests/corpus/captures/*/traces.jsonl"))
KEYS = {"traces": ("resourceSpans", "scopeSpans", "spans"), "logs": ("resourceLogs", "scopeLogs", "logRecords")}


def pieces(file, chance):
    resources, scopes, records = KEYS[file.stem]
    for line in file.read_bytes().splitlines():
        for resource in json.loads(line).get(resources, ()):
            for scope in resource[scopes]:
                left = chance.sample(scope[records], len(scope[records]))
                while left:
                    size = chance.randint(1, 4)
                    yield file.stem, {resources: [resource | {scopes: [scope | {records: left[:size]}]}]}
                    del left[:size]


def without_revision(item):
    return json.dumps(item | {"revision": 1})


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_shuffled_pieces_give_the_item_that_convert_gives(tmp_path, transport):
    chance = random.Random(transport)
    files = [file for capture in CAPTURES for file in sorted(capture.glob("*.jsonl")) if file.stem in KEYS]
    requests = [piece for file in files for piece in pieces(file, chance)]
    requests += chance.sample(requests, len(requests) // 10)
    chance.shuffle(requests)
    with serving(tmp_path, "--idle-timeout", "0.2", "--gap-wait", "0.1") as served:
        for signal, request in requests:
            TRANSPORTS[transport](served, signal, request)
        eventually(lambda: not served.metric("open_traces"))
        assert served.stop() == 0
        items = served.items()
    expected = {item.id: without_revision(item.to_dict()) for item in convert(*files)}
    assert len(expected) >= len(CAPTURES)
    assert {name: without_revision(item) for name, item in items.items()} == expected
