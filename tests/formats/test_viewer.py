"""Every format of the viewer's tokens and leases must keep opening."""

from pathlib import Path

from otel_runtree.analysis.index import Index
from otel_runtree.labels.store import LabelStore
from otel_runtree.storage.files import replace_file
from otel_runtree.viewer.assignments import Assignments
from otel_runtree.viewer.tokens import kept_tokens, tokens_file

SAMPLE = Path(__file__).with_name("viewer-1")


def test_the_tokens_of_version_1_stay():
    replace_file(tokens_file(), (SAMPLE / "tokens.json").read_bytes())
    tokens = kept_tokens(Path("/srv/runs"), ["Zoë"])
    assert tokens == ("the-sample-token-of-the-owner-000", {"Zoë": "the-sample-token-of-a-person-0000"})


def test_the_leases_of_version_1_hold(tmp_path):
    replace_file(tmp_path / ".labels/leases.json", (SAMPLE / "leases.json").read_bytes())
    assignments = Assignments(Index([]), tmp_path, LabelStore(tmp_path), 1, lambda: 1_790_000_000)
    assert (assignments.closed_to("bo"), assignments.closed_to("Zoë")) == ({"a"}, set())
