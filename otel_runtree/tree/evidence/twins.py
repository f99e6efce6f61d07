"""The evidence table's tests of whether two spans record one model call, one tool call or one agent."""

from __future__ import annotations

from otel_runtree.dialects.copies import is_cut_from
from otel_runtree.dialects.failure import reads_as_failure
from otel_runtree.dialects.message import Call
from otel_runtree.dialects.payload import decoded
from otel_runtree.model.item_parts import Usage
from otel_runtree.tree.evidence.basics import encloses, have_other_values, is_same_tool, overlap
from otel_runtree.tree.run import Run, is_above, survivor
from otel_runtree.tree.wording import (
    arguments_differ,
    is_distinctive,
    name_key,
    same_or_quoted,
    without_spaces,
)

# This much of an id, as `msg_` or `chat`, says who made it.
_ID_PREFIX_LENGTH = 4


def is_nested(outer: Run, inner: Run) -> bool:
    return inner.enclosing_run is not None and survivor(inner.enclosing_run) is outer


def same_recorder(first: Run, second: Run) -> bool:
    return not first.recorders.isdisjoint(second.recorders)


def _same_instrumentation(first: Run, second: Run) -> bool:
    """Like `same_recorder`, but whatever the spans are named."""
    instrumentations = {instrumentation for instrumentation, _ in first.recorders}
    return any(instrumentation in instrumentations for instrumentation, _ in second.recorders)


# The tests for two model calls follow.


def response_id_of(run: Run) -> str | None:
    return run.response_id or run.spans[0].fields.response_id()


def are_two_calls(first: Run, second: Run) -> bool:
    """For consecutive model calls inside one model span."""
    if first.end <= second.start or same_recorder(first, second) or other_response_ids(first, second):
        return True
    return (_other_replies if same_response_id(first, second) else other_model_outputs)(first, second)


def same_response_id(first: Run, second: Run) -> bool:
    return (response_id := response_id_of(first)) is not None and response_id == response_id_of(second)


def other_response_ids(first: Run, second: Run) -> bool:
    first_id, second_id = response_id_of(first), response_id_of(second)
    if not (first_id and second_id) or first_id == second_id:
        return False
    # A gateway gives the provider's response an id of its own, in another form.
    is_relabelled = first_id[:_ID_PREFIX_LENGTH] != second_id[:_ID_PREFIX_LENGTH] and _same_counts(first, second)
    return not (is_relabelled and is_nested(first, second))


def reused_response_id(first: Run, second: Run) -> bool:
    """A cache or a test server gives one id to many calls."""
    if not same_response_id(first, second):
        return False
    if _other_replies(first, second):
        return True
    if is_nested(first, second) or not _same_instrumentation(first, second):
        return False
    if other_model_inputs(first, second) or other_agents(first, second):
        return True
    if first.usage and second.usage and first.usage.input_tokens != second.usage.input_tokens:
        return same_recorder(first, second) or not overlap(first, second)
    return same_recorder(first, second) and not overlap(first, second)


def other_models(first: Run, second: Run) -> bool:
    """One span may name a deployment or a router's alias, so other names count only beside another difference."""
    first_model, second_model = (name_key(run.model or "") for run in (first, second))
    if first_model in second_model or second_model in first_model:
        return False
    if is_nested(first, second):
        return _other_questions(first, second)
    return (bool(first.usage and second.usage) and not _same_counts(first, second)) or _other_questions(first, second)


def _same_counts(first: Run, second: Run) -> bool:
    """One of two records of a call may leave the cached tokens out of the input, or give no input for a stream."""
    first_usage, second_usage = first.usage, second.usage
    if not (first_usage and second_usage) or first_usage.output_tokens != second_usage.output_tokens:
        return False
    cached = max(
        (usage.cache_read_tokens or 0) + (usage.cache_write_tokens or 0) for usage in (first_usage, second_usage)
    )
    return not (first_usage.input_tokens and second_usage.input_tokens) or abs(
        first_usage.input_tokens - second_usage.input_tokens
    ) in (0, cached)


def other_model_inputs(first: Run, second: Run) -> bool:
    """A framework may rewrite the prompt on its way to the SDK span inside it, so nested inputs may differ."""
    if is_nested(first, second):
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
    first_asked, second_asked = (
        [message.text for message in run.inputs if message.role == "user" and not message.unparsed]
        for run in (first, second)
    )
    if not (first_asked and second_asked) or first.input_is_cut or second.input_is_cut:
        return False
    # One record may end with a note that the framework added, such as a demand for JSON.
    shorter = min(len(first_asked), len(second_asked)) - 1
    return not (
        _same_words(first_asked[-1], second_asked[-1]) or _same_words(first_asked[shorter], second_asked[shorter])
    )


def _other_replies(first: Run, second: Run) -> bool:
    first_reply, second_reply = first.reply, second.reply
    if not (first_reply and second_reply) or first_reply.unparsed or second_reply.unparsed:
        return False
    if first_reply.text and second_reply.text and not _same_words(first_reply.text, second_reply.text):
        return True
    if not (first_reply.calls and second_reply.calls):
        return False
    return len(first_reply.calls) != len(second_reply.calls) or any(
        map(_are_other_calls, first_reply.calls, second_reply.calls)
    )


def _are_other_calls(first: Call, second: Call) -> bool:
    is_settled = first.arguments == second.arguments or (first.id is not None and first.id == second.id)
    return first.name != second.name or (
        not is_settled and have_other_values(decoded(first.arguments), decoded(second.arguments))
    )


def other_model_outputs(first: Run, second: Run) -> bool:
    if first.reply and second.reply:
        return _other_replies(first, second)
    if first.usage and second.usage and is_multiple(first.usage, second.usage) and is_nested(first, second):
        return False
    return len({run.usage.output_tokens for run in (first, second) if run.usage and run.usage.output_tokens}) > 1


def is_multiple(outer: Usage, inner: Usage) -> bool:
    """A framework may add up the chunks of a stream, of which each states the whole call's counts."""
    if not (inner.input_tokens and inner.output_tokens and outer.input_tokens):
        return False
    times, rest = divmod(outer.input_tokens, inner.input_tokens)
    return times > 1 and not rest and (outer.output_tokens or 0) > inner.output_tokens


def _same_words(first: str, second: str) -> bool:
    """A framework may parse a structured text and write it out with other spacing."""
    return _same_text(first, second) or same_or_quoted(without_spaces(first), without_spaces(second))


def _same_text(first: str, second: str) -> bool:
    return same_or_quoted(first, second) or is_cut_from(first, second) or is_cut_from(second, first)


def is_failed_attempt(outer: Run, inner: Run) -> bool:
    return inner.status == "error" and outer.status != "error" and is_nested(outer, inner)


def is_one_record_each(first: Run, second: Run) -> bool:
    is_untimed = first.start == first.end and second.start == second.end
    return (_same_instrumentation if is_untimed else same_recorder)(first, second)


def other_agents(first: Run, second: Run) -> bool:
    """Two instrumentations may each make a span for one agent, so across them the agents' names must differ too."""
    first_agent, second_agent = first.agent, second.agent
    if not (first_agent and second_agent) or is_above(first_agent, second_agent) or is_above(second_agent, first_agent):
        return False
    return first_agent.name != second_agent.name or _same_instrumentation(first, second)


def model_calls_coincide(first: Run, second: Run) -> bool:
    same_input = first.usage and second.usage and first.usage.input_tokens == second.usage.input_tokens
    have_replies, same_counts = bool(first.reply and second.reply), _same_counts(first, second)
    # A framework's span around a stream may start after the SDK's own, and end after it too.
    times_fit = encloses(first, second) or encloses(second, first) or (have_replies and same_counts)
    is_shown = same_input or have_replies or same_counts or _are_halves(first, second) or _are_halves(second, first)
    is_shown = is_shown or (first.status == second.status == "error" and first.model == second.model)
    return overlap(first, second) and ((bool(is_shown) and times_fit) or _is_a_chunk(second, first))


def _is_a_chunk(piece: Run, call: Run) -> bool:
    """Some frameworks make a model span for each piece of a stream, beside the call's own."""
    return piece.parent is call.parent and bool(call.usage) and not (piece.usage or piece.model or piece.inputs)


def _are_halves(words: Run, counts: Run) -> bool:
    """With nothing else to compare, the two must name one model and last about as long."""
    if words.usage or counts.reply or not (words.reply and counts.usage and words.model and counts.model):
        return False
    shorter, longer = sorted(run.end - run.start for run in (words, counts))
    return 2 * shorter > longer and (words.model in counts.model or counts.model in words.model)


# The tests for two tool or retriever spans follow.


def same_call_id(first: Run, second: Run) -> bool:
    return first.call_id is not None and first.call_id == second.call_id


def other_call_ids(first: Run, second: Run) -> bool:
    return bool(first.call_id and second.call_id) and first.call_id != second.call_id


def reused_call_id(first: Run, second: Run) -> bool:
    """A retry keeps its call's id, and some providers number the calls of every reply from zero."""
    if not same_call_id(first, second):
        return False
    if other_tool_names(first, second):
        return True
    if only_wraps_call(first, second):
        return False
    differences = other_arguments(first, second), other_results(first, second)
    return same_recorder(first, second) or (all if overlap(first, second) else any)(differences)


def other_tool_names(first: Run, second: Run) -> bool:
    return first.name_is_chosen and second.name_is_chosen and not is_same_tool(first.name, second.name)


def other_arguments(first: Run, second: Run) -> bool:
    """A retriever may rewrite its query for the one search that it wraps."""
    may_differ = first.kind == "retriever" and only_wraps_call(first, second)
    return not may_differ and arguments_differ(first.recorded_arguments(), second.recorded_arguments())


def other_results(first: Run, second: Run) -> bool:
    """A framework's span may reformat the result of the same tool's span inside it."""
    if first.result and second.result:
        if _same_text(first.result.text, second.result.text):
            return False
    elif not any(
        run.status == "error" and other.result and not _reports_failure(other)
        for run, other in ((first, second), (second, first))
    ):
        return False
    return not (only_wraps_call(first, second) and is_same_tool(first.name, second.name))


def _reports_failure(run: Run) -> bool:
    return run.status == "error" or bool(run.result and (run.result.failed or reads_as_failure(run.result.text)))


def only_wraps_call(outer: Run, inner: Run) -> bool:
    return inner.enclosing_run is not None and len(inner.enclosing_run.members) == 1 and is_nested(outer, inner)


def tools_coincide(first: Run, second: Run) -> bool:
    return first.name == second.name and overlap(first, second) and encloses(first, second)


# The tests for two agent spans follow.


def only_wraps_agent(first: Run, inner: Run) -> bool:
    # The span directly around the inner one is compared, even if it has been merged into `first` by now.
    outer = inner.enclosing_run
    if not outer or not is_nested(first, inner):
        return False
    if len(outer.members) > 1:
        # Each of two instrumentations may hang some of the calls under its own span.
        is_double = outer.name == inner.name and not _same_instrumentation(outer, inner)
        return is_double and all(run.kind != "agent" or run is inner for run in outer.members)
    is_nameless = not outer.name_is_chosen or (outer.is_wrapper and not outer.agent_name and bool(inner.agent_name))
    return outer.name == inner.name or is_nameless or not inner.name_is_chosen


def is_empty_twin(first: Run, second: Run) -> bool:
    empty = [run for run in (first, second) if not run.members]
    if not empty or (first.name != second.name and empty[0].name_is_chosen) or second.start > first.end:
        return False
    # A second run of the same agent would have calls too, or else words or a failure of its own.
    is_blank = len(empty) == 1 and empty[0].status == "success" and not empty[0].spans[0].fields.has_content()
    return not is_nested(first, second) and ((is_blank and overlap(first, second)) or not same_recorder(first, second))
