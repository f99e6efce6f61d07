import json
import tempfile
from pathlib import Path

import msgspec
from hypothesis import given
from hypothesis import strategies as st

from otel_runtree.model.settings import resolve
from otel_runtree.model.span import Span, Trace
from otel_runtree.pipeline.build import ItemBuilder, ItemSettings, Skipped
from otel_runtree.sources import transcripts
from tests import transcript_lines as lines

CLAUDE = [
    lines.user("Go."),
    lines.assistant(
        "m1", "Yes.", lines.tool_use("t1", "Agent", prompt="Look."), usage={"iterations": [{"type": "compaction"}]}
    ),
    lines.user("Look.", isSidechain=True, agentId="a1"),
    {"type": "progress", "parentToolUseID": "t1", "data": {"agentId": "a1", "message": lines.assistant("s1", "Seen.")}},
    lines.tool_result("t1", [{"type": "text", "text": "Seen."}], toolUseResult={"agentId": "a1"}),
]
CODEX = [
    lines.meta("t1", parent="t0", forked_from_id="t0"),
    *lines.turn("a", "Go."),
    lines.codex("response_item", type="function_call", call_id="c", name="spawn_agent", arguments="{}"),
    lines.codex("response_item", type="function_call_output", call_id="c", output='{"agent_id": "t1"}'),
    lines.usage_record("r", (5, 1)),
    lines.token_count((5, 1)),
]
WRONG = [None, True, -1, 1.5, 10**30, "", ".", "..", "a\0b", "t1", "\ud83d", [], [[1]], {}, {"type": []}, "x" * 300]


def damaged(value, draw):
    if isinstance(value, dict | list) and value and draw(st.integers(0, 4)):
        key = draw(st.sampled_from(list(value) if isinstance(value, dict) else range(len(value))))
        value = value.copy()
        value[key] = damaged(value[key], draw)
        return value
    return draw(st.sampled_from(WRONG))


@given(st.sampled_from([CLAUDE, CODEX]), st.data())
def test_wrong_types_repeats_and_cuts_give_an_item_or_a_named_line(rows, data):
    rows = [*rows, *data.draw(st.lists(st.sampled_from(rows), max_size=3))]
    for at in data.draw(st.lists(st.integers(0, len(rows) - 1), min_size=1, max_size=4)):
        rows[at] = damaged(rows[at], data.draw)
    text = "".join(json.dumps(row) + "\n" for row in rows)
    with tempfile.TemporaryDirectory() as folder:
        path = lines.append(Path(folder, "session.jsonl"), text[: len(text) - data.draw(st.integers(0, 50))])
        records = list(transcripts.read([path]))
    spans = [record for record in records if isinstance(record, Span)]
    assert all(str(path.name) in record.place for record in records if not isinstance(record, Span))
    built = ItemBuilder(resolve(ItemSettings, {})).build(Trace("0" * 32, spans))
    assert isinstance(built, Skipped) or msgspec.json.decode(built.item.to_json())["run_tree"]
