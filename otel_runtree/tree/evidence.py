"""The one table of evidence on whether two things belong together: twin spans, a call and its run, or a delegation.

Evidence ranks: equal ids, then equal content, then nesting, and last time, since clocks belong to different machines
and may be coarse. The best match that holds decides, unless a veto of its own rank or a higher one holds too.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from enum import IntEnum
from typing import Any, Literal, NamedTuple, TypeAlias, get_args

from otel_runtree.dialects.failure import reads_as_failure
from otel_runtree.dialects.message import Call
from otel_runtree.dialects.payload import decoded
from otel_runtree.tree.rules import Rule
from otel_runtree.tree.run import Request, Run, is_above, survivor
from otel_runtree.tree.wording import (
    argument_values,
    arguments_differ,
    is_distinctive,
    name_key,
    quotes,
    same_or_quoted,
    values_differ,
    without_spaces,
)

# Twins are two runs, the outer or earlier one first. A call is a request and a run. The others are a tool and an agent.
Question: TypeAlias = Literal["model_twins", "tool_twins", "agent_twins", "call", "delegation", "handoff"]
Test: TypeAlias = Callable[[Any, Run], object]

# JavaScript SDKs round a span's start to the millisecond, and callbacks fire a little after the fact.
SLACK_NS = 2_000_000
# A longer argument is a task or a document, and not the name of an agent.
_LONGEST_AGENT_NAME = 200
# The start of an id such as `call_Xy7`, `toolu_01A` or `c12`. A UUID has none, and says nothing of who made it.
_ID_PREFIX = re.compile(r"[A-Za-z]+(?:[_-]|(?=\d+$))")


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


def encloses(outer: Run, inner: Run) -> bool:
    return outer.start <= inner.start + SLACK_NS and inner.end <= outer.end + SLACK_NS


def overlap(first: Run, second: Run) -> bool:
    """True if `second`, which starts no earlier, starts before `first` ends. A span made from a log has no duration."""
    is_instant = first.start == first.end or second.start == second.end
    return second.start < first.end or (is_instant and encloses(first, second))


def _is_nested(outer: Run, inner: Run) -> bool:
    return inner.enclosing_run is not None and survivor(inner.enclosing_run) is outer


def _same_recorder(first: Run, second: Run) -> bool:
    return not first.recorders.isdisjoint(second.recorders)


def _same_instrumentation(first: Run, second: Run) -> bool:
    """Like `_same_recorder`, but whatever the spans are named."""
    return not {one for one, _ in first.recorders}.isdisjoint(other for other, _ in second.recorders)


# The tests for two model calls follow.


def response_id_of(run: Run) -> str | None:
    return run.response_id or run.spans[0].fields.response_id()


def are_two_calls(first: Run, second: Run) -> bool:
    """For consecutive model calls inside one model span."""
    if first.end <= second.start or _same_recorder(first, second) or _other_response_ids(first, second):
        return True
    return (_other_replies if _same_response_id(first, second) else _other_model_outputs)(first, second)


def _same_response_id(first: Run, second: Run) -> bool:
    return (response_id := response_id_of(first)) is not None and response_id == response_id_of(second)


def _other_response_ids(first: Run, second: Run) -> bool:
    one, other = response_id_of(first), response_id_of(second)
    return bool(one and other) and one != other


def _reused_response_id(first: Run, second: Run) -> bool:
    """A cache or a test server gives one id to many calls."""
    if not _same_response_id(first, second):
        return False
    if _other_replies(first, second):
        return True
    if _is_nested(first, second) or not _same_instrumentation(first, second):
        return False
    if _other_model_inputs(first, second) or _other_agents(first, second):
        return True
    if first.usage and second.usage and first.usage.input_tokens != second.usage.input_tokens:
        return _same_recorder(first, second) or not overlap(first, second)
    return _same_recorder(first, second) and not overlap(first, second)


def _other_models(first: Run, second: Run) -> bool:
    """One span may name a deployment or a router's alias, so other names count only beside another difference."""
    one, other = (name_key(run.model or "") for run in (first, second))
    if one in other or other in one:
        return False
    if _is_nested(first, second):
        return _other_questions(first, second)
    return (bool(first.usage and second.usage) and not _same_counts(first, second)) or _other_questions(first, second)


def _same_counts(first: Run, second: Run) -> bool:
    """One of two records of a call may leave the cached tokens out of the input, or give no input for a stream."""
    one, other = first.usage, second.usage
    if not (one and other) or one.output_tokens != other.output_tokens:
        return False
    cached = max((usage.cache_read_tokens or 0) + (usage.cache_write_tokens or 0) for usage in (one, other))
    return not (one.input_tokens and other.input_tokens) or abs(one.input_tokens - other.input_tokens) in (0, cached)


def _other_model_inputs(first: Run, second: Run) -> bool:
    """A framework may rewrite the prompt on its way to the SDK span inside it, so nested inputs may differ."""
    if _is_nested(first, second):
        return False
    if not _same_instrumentation(first, second):
        # One of them may have masked the prompt or added to it, which equal counts and a long equal answer show.
        answer = first.reply and second.reply and first.reply.text == second.reply.text and first.reply.text
        is_one_exchange = answer and is_distinctive(answer) and _same_counts(first, second)
        return not is_one_exchange and _other_questions(first, second)
    if first.instructions and second.instructions and first.instructions != second.instructions:
        return True
    return bool(first.inputs and second.inputs) and not same_or_quoted(first.inputs[-1].text, second.inputs[-1].text)


def _other_questions(first: Run, second: Run) -> bool:
    """Instrumentations write results and instructions in their own ways, so only the user's messages are compared."""
    one, other = (
        [one.text for one in run.inputs if one.role == "user" and not one.unparsed] for run in (first, second)
    )
    if not (one and other) or first.input_is_cut or second.input_is_cut:
        return False
    # One record may end with a note that the framework added, such as a demand for JSON.
    shorter = min(len(one), len(other)) - 1
    return not (_same_words(one[-1], other[-1]) or _same_words(one[shorter], other[shorter]))


def _other_replies(first: Run, second: Run) -> bool:
    one, other = first.reply, second.reply
    if not (one and other) or one.unparsed or other.unparsed:
        return False
    if one.text and other.text and not _same_words(one.text, other.text):
        return True
    if not (one.calls and other.calls):
        return False
    return len(one.calls) != len(other.calls) or any(map(_are_other_calls, one.calls, other.calls))


def _are_other_calls(one: Call, other: Call) -> bool:
    is_settled = one.arguments == other.arguments or (one.id is not None and one.id == other.id)
    return one.name != other.name or (
        not is_settled and _have_other_values(decoded(one.arguments), decoded(other.arguments))
    )


def _have_other_values(one: Any, other: Any) -> bool:
    are_named = type(one) is dict and type(other) is dict
    return are_named and any(values_differ(one[name], other[name]) for name in one.keys() & other.keys())


def _other_model_outputs(first: Run, second: Run) -> bool:
    if first.reply and second.reply:
        return _other_replies(first, second)
    return len({run.usage.output_tokens for run in (first, second) if run.usage and run.usage.output_tokens}) > 1


def _same_words(one: str, other: str) -> bool:
    """A framework may parse a structured text and write it out with other spacing."""
    return same_or_quoted(one, other) or same_or_quoted(without_spaces(one), without_spaces(other))


def _is_failed_attempt(outer: Run, inner: Run) -> bool:
    return inner.status == "error" and outer.status != "error" and _is_nested(outer, inner)


def _is_one_record_each(first: Run, second: Run) -> bool:
    is_untimed = first.start == first.end and second.start == second.end
    return (_same_instrumentation if is_untimed else _same_recorder)(first, second)


def _other_agents(first: Run, second: Run) -> bool:
    """Two instrumentations may each make a span for one agent, so across them the agents' names must differ too."""
    one, other = first.agent, second.agent
    if not (one and other) or is_above(one, other) or is_above(other, one):
        return False
    return one.name != other.name or _same_instrumentation(first, second)


def _model_calls_coincide(first: Run, second: Run) -> bool:
    same_input = first.usage and second.usage and first.usage.input_tokens == second.usage.input_tokens
    have_replies, same_counts = bool(first.reply and second.reply), _same_counts(first, second)
    # A framework's span around a stream may start after the SDK's own, and end after it too.
    times_fit = encloses(first, second) or encloses(second, first) or (have_replies and same_counts)
    is_shown = same_input or have_replies or same_counts or _are_halves(first, second) or _are_halves(second, first)
    return bool(is_shown) and overlap(first, second) and times_fit


def _are_halves(words: Run, counts: Run) -> bool:
    """With nothing else to compare, the two must name one model and last about as long."""
    if words.usage or counts.reply or not (words.reply and counts.usage and words.model and counts.model):
        return False
    shorter, longer = sorted(run.end - run.start for run in (words, counts))
    return 2 * shorter > longer and (words.model in counts.model or counts.model in words.model)


# The tests for two tool or retriever spans follow.


def _same_call_id(first: Run, second: Run) -> bool:
    return first.call_id is not None and first.call_id == second.call_id


def _other_call_ids(first: Run, second: Run) -> bool:
    return bool(first.call_id and second.call_id) and first.call_id != second.call_id


def _reused_call_id(first: Run, second: Run) -> bool:
    """A retry keeps its call's id, and some providers number the calls of every reply from zero."""
    if not _same_call_id(first, second):
        return False
    if _other_tool_names(first, second):
        return True
    if _only_wraps_call(first, second):
        return False
    differences = _other_arguments(first, second), _other_results(first, second)
    return _same_recorder(first, second) or (all if overlap(first, second) else any)(differences)


def _is_same_tool(name: str, other: str) -> bool:
    """An MCP client's span has the server's name for the tool, without the prefix that the framework added."""
    one, other = f"_{name_key(name)}", f"_{name_key(other)}"
    return one.endswith(other) or other.endswith(one)


def _other_tool_names(first: Run, second: Run) -> bool:
    return first.name_is_chosen and second.name_is_chosen and not _is_same_tool(first.name, second.name)


def _other_arguments(first: Run, second: Run) -> bool:
    """A retriever may rewrite its query for the one search that it wraps."""
    may_differ = first.kind == "retriever" and _only_wraps_call(first, second)
    return not may_differ and arguments_differ(first.recorded_arguments(), second.recorded_arguments())


def _other_results(first: Run, second: Run) -> bool:
    """A framework's span may reformat the result of the same tool's span inside it."""
    if first.result and second.result:
        if same_or_quoted(first.result.text, second.result.text):
            return False
    elif not any(
        one.status == "error" and other.result and not _reports_failure(other)
        for one, other in ((first, second), (second, first))
    ):
        return False
    return not (_only_wraps_call(first, second) and _is_same_tool(first.name, second.name))


def _reports_failure(run: Run) -> bool:
    return run.status == "error" or bool(run.result and (run.result.failed or reads_as_failure(run.result.text)))


def _only_wraps_call(outer: Run, inner: Run) -> bool:
    return inner.enclosing_run is not None and len(inner.enclosing_run.members) == 1 and _is_nested(outer, inner)


def _tools_coincide(first: Run, second: Run) -> bool:
    return first.name == second.name and overlap(first, second) and encloses(first, second)


# The tests for two agent spans follow.


def _only_wraps_agent(first: Run, inner: Run) -> bool:
    # The span directly around the inner one is compared, even if it has been merged into `first` by now.
    outer = inner.enclosing_run
    if not outer or not _is_nested(first, inner):
        return False
    if len(outer.members) > 1:
        # Each of two instrumentations may hang some of the calls under its own span.
        is_double = outer.name == inner.name and not _same_instrumentation(outer, inner)
        return is_double and all(run.kind != "agent" or run is inner for run in outer.members)
    is_nameless = not outer.name_is_chosen or (outer.is_wrapper and not outer.agent_name and bool(inner.agent_name))
    return outer.name == inner.name or is_nameless or not inner.name_is_chosen


def _is_empty_twin(first: Run, second: Run) -> bool:
    empty = [run for run in (first, second) if not run.members]
    if not empty or (first.name != second.name and empty[0].name_is_chosen) or second.start > first.end:
        return False
    # A second run of the same agent would have calls too, or else words or a failure of its own.
    is_blank = len(empty) == 1 and empty[0].status == "success" and not empty[0].spans[0].fields.has_content()
    return not _is_nested(first, second) and (
        (is_blank and overlap(first, second)) or not _same_recorder(first, second)
    )


# The tests for a requested call and a run follow. The search offers only runs with the call's id or name.


def _has_the_calls_id(request: Request, run: Run) -> bool:
    return run.call_id is not None and run.call_id == request.call.id


def _has_another_calls_id(request: Request, run: Run) -> bool:
    """Google's ADK and others give tool spans ids of their own, so only ids of one prefix and length contradict."""
    one, other = request.call.id, run.call_id
    prefix = _ID_PREFIX.match(one or "")
    return bool(prefix and one and other and one != other and len(one) == len(other) and other.startswith(prefix[0]))


def _has_the_id_by_chance(request: Request, run: Run) -> bool:
    """An id that several calls share, or that a span had before the model was called, needs the content to agree."""
    if not _has_the_calls_id(request, run) or not (request.id_is_shared or run.start < request.llm.start):
        return False
    has_other_name = run.name_is_chosen and request.call.name and not _is_same_tool(run.name, request.call.name)
    return bool(has_other_name) or (request.id_is_shared and _was_given_other_arguments(request, run))


def _contains_the_request(request: Request, run: Run) -> bool:
    llm = request.llm
    # The times spare most runs the walk up the tree.
    return bool(run.children) and (run.start <= llm.start or run.start < llm.end) and is_above(run, llm)


def _was_given_other_arguments(request: Request, run: Run) -> bool:
    """Frameworks validate and fill in arguments, so a value must plainly differ, and an equal result outweighs it."""
    if run.kind != "tool" or request.llm.input_is_cut or gave_the_result(request, run):
        return False
    return _have_other_values(request.arguments, run.recorded_arguments())


def gave_the_result(request: Request, run: Run) -> bool:
    """A loop passes an exception on inside words of its own, and a framework may write JSON with other spacing."""
    given = request.result.text if request.result else ""
    if not (given and run.outcome):
        return False
    is_equal = given == run.outcome or without_spaces(given) == without_spaces(run.outcome)
    return is_equal or (is_distinctive(run.exception) and quotes(given, run.exception))


def _was_given_the_arguments(request: Request, run: Run) -> bool:
    if run.opened_by:
        return run.opened_by is request
    asked, given = request.arguments, run.recorded_arguments()
    if type(given) is dict and asked and asked in given.values():
        return True
    if type(asked) is dict and type(given) is dict and asked.keys() <= given.keys():
        return all(given[name] == value for name, value in asked.items())
    values = argument_values(given)
    return bool(values) and all(value in values for value in argument_values(asked))


def is_beside_the_request(request: Request, run: Run) -> bool:
    return run.enclosing_run is request.llm.enclosing_run


def is_in_time(request: Request, run: Run) -> bool:
    """True if the run started after the request and before its result was read."""
    llm, reader = request.llm, request.read_by
    return llm.start <= run.start and (reader is None or reader is llm or run.start <= reader.start + SLACK_NS)


# The tests for a tool and an agent follow.


def _names_the_agent(tool: Run, agent: Run) -> bool:
    name = name_key(agent.name)
    values = argument_values(tool.request.arguments if tool.request else tool.recorded_arguments())
    return f"_{name}_" in f"_{name_key(tool.name)}_" or any(
        type(value) is str and len(value) < _LONGEST_AGENT_NAME and name_key(value) == name for value in values
    )


def opening_request(agent: Run) -> Request | None:
    """The call whose argument the agent's first model call starts from."""
    return next((run.opened_by for run in agent.members if run.kind == "llm"), None)


def _opens_with_the_argument(tool: Run, agent: Run) -> bool:
    """An application may also pass a call's text on to an agent by itself, so the name or the time must fit too."""
    is_opener = tool.request is not None and opening_request(agent) is tool.request
    return is_opener and (encloses(tool, agent) or _names_the_agent(tool, agent))


def _ran_the_named_agent(tool: Run, agent: Run) -> bool:
    return not tool.members and (encloses(tool, agent) or has_no_end(tool)) and _names_the_agent(tool, agent)


def has_no_end(tool: Run) -> bool:
    """True for a call with no span whose result nobody has read yet."""
    return not tool.spans and tool.status is None


def _contains_the_tool(tool: Run, agent: Run) -> bool:
    return is_above(agent, tool)


def _row(rank: Rank, verdict: Literal["veto", "match"], rule: Rule, **tests: Test) -> Evidence:
    return Evidence(rank, verdict == "match", rule, tests)


# fmt: off
_TABLE = (
    _row(Rank.ID, "veto", Rule.CONTAINS_ITS_CAUSE,
         call=_contains_the_request, delegation=_contains_the_tool, handoff=_contains_the_tool),
    _row(Rank.ID, "veto", Rule.OTHER_IDS,
         model_twins=_other_response_ids, tool_twins=_other_call_ids, call=_has_another_calls_id),
    _row(Rank.ID, "veto", Rule.REUSED_ID,
         model_twins=_reused_response_id, tool_twins=_reused_call_id, call=_has_the_id_by_chance),
    _row(Rank.ID, "match", Rule.SAME_ID,
         model_twins=_same_response_id, tool_twins=_same_call_id, call=_has_the_calls_id),

    _row(Rank.CONTENT, "veto", Rule.OTHER_NAMES, tool_twins=_other_tool_names),
    _row(Rank.CONTENT, "veto", Rule.OTHER_MODELS, model_twins=_other_models),
    _row(Rank.CONTENT, "veto", Rule.OTHER_INPUTS,
         model_twins=_other_model_inputs, tool_twins=_other_arguments, call=_was_given_other_arguments),
    _row(Rank.CONTENT, "veto", Rule.OTHER_OUTPUTS, model_twins=_other_model_outputs, tool_twins=_other_results),
    _row(Rank.CONTENT, "match", Rule.SAME_RESULT, call=gave_the_result),
    _row(Rank.CONTENT, "match", Rule.SAME_ARGUMENTS,
         call=_was_given_the_arguments, delegation=_opens_with_the_argument),

    _row(Rank.NESTING, "veto", Rule.FAILED_ATTEMPT, model_twins=_is_failed_attempt),
    _row(Rank.NESTING, "match", Rule.NESTED,
         model_twins=_is_nested, tool_twins=_only_wraps_call, agent_twins=_only_wraps_agent),
    _row(Rank.NESTING, "match", Rule.SAME_ENCLOSING_RUN, call=is_beside_the_request),

    _row(Rank.TIME, "veto", Rule.SAME_RECORDER, model_twins=_is_one_record_each, tool_twins=_same_recorder),
    _row(Rank.TIME, "veto", Rule.OTHER_AGENTS, model_twins=_other_agents),
    _row(Rank.TIME, "match", Rule.SAME_TIME,
         model_twins=_model_calls_coincide, tool_twins=_tools_coincide, agent_twins=_is_empty_twin,
         call=is_in_time, delegation=_ran_the_named_agent, handoff=_names_the_agent),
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
