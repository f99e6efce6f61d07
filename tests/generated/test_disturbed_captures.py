"""Real recordings, spoiled in ways that keep every word, and read without the dialects that were written for them."""

from collections import Counter
from functools import cache

import pytest

from otel_runtree.dialects.audit import dialect_names
from otel_runtree.dialects.conventions import DIALECTS
from otel_runtree.dialects.index import DialectSet
from otel_runtree.dialects.payload import decoded
from otel_runtree.dialects.records import spans_of
from otel_runtree.model.item_parts import Usage
from otel_runtree.model.span import Trace
from otel_runtree.pipeline.build import Skipped
from tests.builders import CORPUS, builder, captures, codes, recorded
from tests.generated.disturbances import IDS_AND_CLOCKS, MOVED_CONTENT, REMOTE_CLOCKS
from tests.slow import mostly_slow

CAPTURES = [*captures(), *sorted(about.parent for about in CORPUS.glob("support-desk/*/about.json"))]
BUILDER = builder()
DISTURBANCES = IDS_AND_CLOCKS | MOVED_CONTENT | REMOTE_CLOCKS
OF_CLOCKS = {"uncertain_order", "uncertain_pairing", "doubled_call"}
TRUE_WARNINGS = {
    "no_call_ids": {"uncertain_pairing", "unpaired_call"},
    **dict.fromkeys(("tools_behind", "tools_ahead", *REMOTE_CLOCKS), OF_CLOCKS),
    # A call that is taken for the earlier of two shows the other's reply again, as history.
    "coarse_clock": OF_CLOCKS | {"repeated_turn"},
    **dict.fromkeys(MOVED_CONTENT, frozenset({"unread_content", "unshown_content"})),
}
# Every capture builds on these two, so they are no capture's own.
STANDARDS = {"genai", "plain"}
OF_UNKNOWN_KEYS = {
    *("unread_content", "unshown_content", "raw_turn", "uncertain_speaker", "unpaired_result"),
    *("missing_usage", "usage_from_parent", "usage_mismatch", "cost_incomplete", "unpriced_model"),
}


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


@pytest.mark.parametrize("name", mostly_slow(DISTURBANCES))
def test_no_capture_changes_without_a_new_warning(name):
    changed = []
    for capture in CAPTURES:
        before, known = undisturbed(capture)
        after, warnings = outcome(DISTURBANCES[name](recorded(capture)[0]))
        if after != before:
            changed.append(capture.name)
            assert (warnings - known) & TRUE_WARNINGS[name], capture
    assert name in MOVED_CONTENT or len(changed) <= len(CAPTURES) / 10, changed


def test_few_undisturbed_captures_warn():
    assert sum(bool(undisturbed(capture)[1]) for capture in CAPTURES) <= len(CAPTURES) / 10


def reading(reader, records):
    """The conversation, the calls and the totals. Without its dialect, a framework's own steps are not folded."""
    built = reader.build(Trace(records[0].trace_id, records))
    if isinstance(built, Skipped):
        return built.reason, set()
    item, usage = built.item, built.item.usage or Usage()
    turns = [(turn.step_type, turn.aside, decoded(turn.text)) for turn in item.conversation]
    calls = Counter((run.run_type, run.status) for run in item.run_tree if run.run_type != "chain")
    return (turns, calls, usage.input_tokens, usage.output_tokens, usage.cost_usd), codes(item)


@cache
def without(name):
    reader = builder()
    reader.dialects = DialectSet(built_in=[dialect for dialect in DIALECTS if dialect.name != name])
    return reader


@pytest.mark.parametrize("capture", mostly_slow(CAPTURES), ids=lambda path: path.name)
def test_without_its_own_dialect_a_capture_reads_the_same_or_says_that_it_does_not(capture):
    records = recorded(capture)[0]
    before, known = reading(BUILDER, records)
    for name in {name for span in spans_of(records) for name in dialect_names(span)} - STANDARDS:
        after, warnings = reading(without(name), records)
        # A trace in which no work is recognised gives no item, and `convert` says that it was skipped.
        assert after in (before, "no_agent_work") or (warnings - known) & OF_UNKNOWN_KEYS, name
