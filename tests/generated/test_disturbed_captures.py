"""Real recordings, spoiled in ways that keep every word."""

from collections import Counter
from functools import cache

import pytest

from otel_runtree.dialects.payload import decoded
from otel_runtree.model.span import Trace
from tests.builders import CORPUS, builder, captures, codes, recorded
from tests.generated.disturbances import IDS_AND_CLOCKS, MOVED_CONTENT, REMOTE_CLOCKS

CAPTURES = [*captures(), *sorted(about.parent for about in CORPUS.glob("support-desk/*/about.json"))]
BUILDER = builder()
DISTURBANCES = IDS_AND_CLOCKS | MOVED_CONTENT | REMOTE_CLOCKS


def outcome(records):
    """What an annotator would be told, apart from times and the spacing of JSON, and the warnings."""
    item = BUILDER.build(Trace(records[0].trace_id, records)).item
    names = {run.id: run.name for run in item.run_tree}
    turns = [(turn.step_type, turn.agent_id, names[turn.run_id], decoded(turn.text)) for turn in item.conversation]
    runs = Counter((run.name, names.get(run.parent_id), run.status) for run in item.run_tree)
    return (turns, runs, item.usage), codes(item)


@cache
def undisturbed(capture):
    return outcome(recorded(capture)[0])


@pytest.mark.parametrize("name", DISTURBANCES)
def test_no_capture_changes_without_a_new_warning(name):
    changed = []
    for capture in CAPTURES:
        before, known = undisturbed(capture)
        after, warnings = outcome(DISTURBANCES[name](recorded(capture)[0]))
        if after != before:
            changed.append(capture.name)
            assert warnings - known, capture
    assert name in MOVED_CONTENT or len(changed) <= len(CAPTURES) / 10, changed


def test_few_undisturbed_captures_warn():
    assert sum(bool(undisturbed(capture)[1]) for capture in CAPTURES) <= len(CAPTURES) / 10
