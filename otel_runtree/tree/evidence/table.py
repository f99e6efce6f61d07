"""The one table of evidence on whether two things belong together: twin spans, a call and its run, or a delegation.

Evidence ranks: equal ids, then equal content, then nesting, and last time, since clocks belong to different machines
and may be coarse. The best match that holds decides, unless a veto of its own rank or a higher one holds too.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from enum import IntEnum
from typing import Any, Literal, NamedTuple, TypeAlias, get_args

from otel_runtree.tree.evidence import calls, twins
from otel_runtree.tree.rules import Rule
from otel_runtree.tree.run import Request, Run

# Twins are two runs, the outer or earlier one first. A call is a request and a run. The others are a tool and an agent.
Question: TypeAlias = Literal["model_twins", "tool_twins", "agent_twins", "call", "delegation", "handoff"]
Test: TypeAlias = Callable[[Any, Run], object]


class Rank(IntEnum):
    ID, CONTENT, NESTING, TIME = range(4)


class Evidence(NamedTuple):
    rank: Rank
    is_match: bool
    rule: Rule
    tests: Mapping[str, Test]
    """The test for each question that the row has something to say on."""


def weigh(question: Question, first: Run | Request, second: Run, down_to: Rank = Rank.TIME) -> Evidence | None:
    """The best match, or the veto that overrules it, or None if nothing speaks for a match.

    The vetoes are tested only once a match holds, because most pairs have none and a veto may have to parse content.
    """
    for match, holds, vetoes in _MATCHES[question]:
        if match.rank <= down_to and holds(first, second):
            for veto, contradicts in vetoes:
                if contradicts(first, second):
                    return veto
            return match
    return None


def _row(rank: Rank, verdict: Literal["veto", "match"], rule: Rule, **tests: Test) -> Evidence:
    return Evidence(rank, verdict == "match", rule, tests)


# fmt: off
_TABLE = (
    _row(Rank.ID, "veto", Rule.CONTAINS_ITS_CAUSE,
         call=calls.contains_the_request, delegation=calls.contains_the_tool, handoff=calls.contains_the_tool),
    _row(Rank.ID, "veto", Rule.OTHER_IDS,
         model_twins=twins.other_response_ids, tool_twins=twins.other_call_ids, call=calls.has_another_calls_id),
    _row(Rank.ID, "veto", Rule.REUSED_ID,
         model_twins=twins.reused_response_id, tool_twins=twins.reused_call_id, call=calls.has_the_id_by_chance),
    _row(Rank.ID, "match", Rule.SAME_ID,
         model_twins=twins.same_response_id, tool_twins=twins.same_call_id, call=calls.has_the_calls_id),

    _row(Rank.CONTENT, "veto", Rule.OTHER_NAMES, tool_twins=twins.other_tool_names),
    _row(Rank.CONTENT, "veto", Rule.OTHER_MODELS, model_twins=twins.other_models),
    _row(Rank.CONTENT, "veto", Rule.OTHER_INPUTS,
         model_twins=twins.other_model_inputs, tool_twins=twins.other_arguments, call=calls.was_given_other_arguments),
    _row(Rank.CONTENT, "veto", Rule.OTHER_OUTPUTS,
         model_twins=twins.other_model_outputs, tool_twins=twins.other_results),
    _row(Rank.CONTENT, "match", Rule.SAME_RESULT, call=calls.gave_the_result),
    _row(Rank.CONTENT, "match", Rule.SAME_ARGUMENTS,
         call=calls.was_given_the_arguments, delegation=calls.opens_with_the_argument),

    _row(Rank.NESTING, "veto", Rule.FAILED_ATTEMPT, model_twins=twins.is_failed_attempt),
    _row(Rank.NESTING, "match", Rule.NESTED,
         model_twins=twins.is_nested, tool_twins=twins.only_wraps_call, agent_twins=twins.only_wraps_agent),
    _row(Rank.NESTING, "match", Rule.SAME_ENCLOSING_RUN, call=calls.is_beside_the_request),

    _row(Rank.TIME, "veto", Rule.SAME_RECORDER, model_twins=twins.is_one_record_each, tool_twins=twins.same_recorder),
    _row(Rank.TIME, "veto", Rule.OTHER_AGENTS, model_twins=twins.other_agents),
    _row(Rank.TIME, "match", Rule.SAME_TIME,
         model_twins=twins.model_calls_coincide, tool_twins=twins.tools_coincide, agent_twins=twins.is_empty_twin,
         call=calls.is_in_time, delegation=calls.ran_the_named_agent, handoff=calls.names_the_agent),
    _row(Rank.TIME, "match", Rule.SAME_ORDER, call=lambda request, run: request.llm.span.trace_id == run.span.trace_id),
)
# fmt: on


def _column(question: Question) -> list[tuple[Evidence, Test, list[tuple[Evidence, Test]]]]:
    """A question's matches, best first, each with the vetoes that stand above it in the table."""
    rows = [(row, row.tests[question]) for row in _TABLE if question in row.tests]
    return [
        (row, test, [pair for pair in rows[:at] if not pair[0].is_match])
        for at, (row, test) in enumerate(rows)
        if row.is_match
    ]


_MATCHES = {question: _column(question) for question in get_args(Question)}
