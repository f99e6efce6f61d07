"""The table of evidence on whether two spans are twins: records of one model call, one tool call or one agent.

Evidence ranks: equal ids, then equal content, then nesting, and last time, since clocks belong to different machines
and may be coarse. The best match that holds decides, unless a veto of its own rank or a higher one holds too.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Literal, NamedTuple, TypeAlias, get_args

from otel_runtree.tree.evidence import twins
from otel_runtree.tree.rules import Rule
from otel_runtree.tree.run import Run

Question: TypeAlias = Literal["model_twins", "tool_twins", "agent_twins"]
# The outer or earlier run comes first.
Test: TypeAlias = Callable[[Run, Run], object]


class Evidence(NamedTuple):
    is_match: bool
    rule: Rule
    tests: Mapping[str, Test]
    """The test for each question that the row has something to say on."""


def weigh(question: Question, first: Run, second: Run) -> Evidence | None:
    """The best match, or the veto that overrules it, or None if nothing speaks for a match.

    The vetoes are tested only once a match holds, because most pairs have none and a veto may have to parse content.
    """
    for match, holds, vetoes in _MATCHES[question]:
        if holds(first, second):
            for veto, contradicts in vetoes:
                if contradicts(first, second):
                    return veto
            return match
    return None


def _row(verdict: Literal["veto", "match"], rule: Rule, **tests: Test) -> Evidence:
    return Evidence(verdict == "match", rule, tests)


_TABLE = (
    # These rows compare ids.
    _row("veto", Rule.OTHER_IDS, model_twins=twins.other_response_ids, tool_twins=twins.other_call_ids),
    _row("veto", Rule.REUSED_ID, model_twins=twins.reused_response_id, tool_twins=twins.reused_call_id),
    _row("match", Rule.SAME_ID, model_twins=twins.same_response_id, tool_twins=twins.same_call_id),
    # These compare content.
    _row("veto", Rule.OTHER_NAMES, tool_twins=twins.other_tool_names),
    _row("veto", Rule.OTHER_MODELS, model_twins=twins.other_models),
    _row("veto", Rule.OTHER_INPUTS, model_twins=twins.other_model_inputs, tool_twins=twins.other_arguments),
    _row("veto", Rule.OTHER_OUTPUTS, model_twins=twins.other_model_outputs, tool_twins=twins.other_results),
    # These go by nesting.
    _row("veto", Rule.FAILED_ATTEMPT, model_twins=twins.is_failed_attempt),
    _row("match", Rule.NESTED, model_twins=twins.is_nested, tool_twins=twins.only_wraps_call),
    _row("match", Rule.NESTED, agent_twins=twins.only_wraps_agent),
    # These go by the clocks.
    _row("veto", Rule.SAME_RECORDER, model_twins=twins.is_one_record_each, tool_twins=twins.same_recorder),
    _row("veto", Rule.OTHER_AGENTS, model_twins=twins.other_agents),
    _row("match", Rule.SAME_TIME, model_twins=twins.model_calls_coincide, tool_twins=twins.tools_coincide),
    _row("match", Rule.SAME_TIME, agent_twins=twins.is_empty_twin),
)


def _column(question: Question) -> list[tuple[Evidence, Test, list[tuple[Evidence, Test]]]]:
    """A question's matches, best first, each with the vetoes that stand above it in the table."""
    rows = [(row, row.tests[question]) for row in _TABLE if question in row.tests]
    return [
        (row, test, [pair for pair in rows[:at] if not pair[0].is_match])
        for at, (row, test) in enumerate(rows)
        if row.is_match
    ]


_MATCHES = {question: _column(question) for question in get_args(Question)}
