"""The evidence that two spans record one call, and that they do not."""

from __future__ import annotations

from collections.abc import Hashable

from otel_runtree.dialects.reading import Reading
from otel_runtree.dialects.run import Run
from otel_runtree.dialects.values import as_json
from otel_runtree.tree.hierarchy import is_above
from otel_runtree.tree.wording import alike, argument_values, name_key

# JavaScript SDKs round a span's start to the millisecond, and callbacks fire a little after the fact.
SLACK_NS = 2_000_000
_MOST_READINGS = 16


def encloses(outer: Run, inner: Run) -> bool:
    return outer.start <= inner.start + SLACK_NS and inner.end <= outer.end + SLACK_NS


def overlap(first: Run, second: Run) -> bool:
    """A span made from a log record, or after the fact, has no duration. Any other that starts later is later."""
    is_instant = first.start == first.end or second.start == second.end
    return second.start < first.end or (is_instant and encloses(first, second))


def are_one_call(first: Run, second: Run) -> bool:
    """For model calls that share a response id, an output or a token count."""
    if first.response_id and first.response_id == second.response_id:
        return not (outputs_differ(first, second) or _share_id_by_chance(first, second))
    if not overlap(first, second) or not (encloses(first, second) or encloses(second, first)):
        return False
    same_usage = first.usage and second.usage and first.usage.input_tokens == second.usage.input_tokens
    return bool(same_usage or (first.reply and second.reply)) and not (
        same_recorder(first, second) or outputs_differ(first, second) or _only_coincide(first, second)
    )


def are_two_calls(first: Run, second: Run) -> bool:
    return first.end <= second.start or same_recorder(first, second) or outputs_differ(first, second)


def _share_id_by_chance(first: Run, second: Run) -> bool:
    """A cache or a test server gives one id to many calls."""
    if not same_recorder(first, second, by_name=False):
        return False
    if _inputs_differ(first, second) or _in_other_agents(first, second):
        return True
    if first.usage and second.usage and first.usage.input_tokens != second.usage.input_tokens:
        return same_recorder(first, second) or not overlap(first, second)
    return same_recorder(first, second) and not overlap(first, second)


def _only_coincide(first: Run, second: Run) -> bool:
    """Calls that run side by side may have equal counts and short answers, but another agent or another input."""
    if same_recorder(first, second, by_name=False):
        is_untimed = first.start == first.end and second.start == second.end
        return is_untimed or _inputs_differ(first, second) or _in_other_agents(first, second)
    return bool(
        first.agent and second.agent and first.agent.name != second.agent.name and _in_other_agents(first, second)
    )


def _in_other_agents(first: Run, second: Run) -> bool:
    one, other = first.agent, second.agent
    return bool(one and other and not (is_above(one, other) or is_above(other, one)))


def _inputs_differ(first: Run, second: Run) -> bool:
    if first.instructions and second.instructions and first.instructions != second.instructions:
        return True
    return bool(first.inputs and second.inputs) and not alike(first.inputs[-1].text, second.inputs[-1].text)


def outputs_differ(first: Run, second: Run) -> bool:
    one, other = first.reply, second.reply
    if one and other and not (one.unparsed or other.unparsed):
        if one.text and other.text and not _same_words(one.text, other.text):
            return True
        if one.calls and other.calls and [call.name for call in one.calls] != [call.name for call in other.calls]:
            return True
    ids = _response_id(first), _response_id(second)
    if all(ids):
        return ids[0] != ids[1]
    counts = [run.usage.output_tokens for run in (first, second) if run.usage and run.usage.output_tokens]
    return len(set(counts)) > 1 and not (one and other)


def _same_words(one: str, other: str) -> bool:
    """A framework may parse a structured answer and write it out with other spacing."""
    return alike(one, other) or alike("".join(one.split()), "".join(other.split()))


def _response_id(run: Run) -> str | None:
    return run.response_id or next(
        filter(None, (reading.response_id() for reading in run.readings[:_MOST_READINGS])), None
    )


def is_inner_twin(outer: Run, inner: Run) -> bool:
    if outer.kind == "retriever":
        return True
    # An MCP client's span has the server's name for the tool, without the prefix that the framework added.
    same_name = f"_{name_key(outer.name)}".endswith(f"_{name_key(inner.name)}")
    if outer.named and inner.named and not same_name:
        return False
    if outer.call_id and inner.call_id:
        return outer.call_id == inner.call_id
    return not _arguments_differ(outer, inner) and (same_name or not _results_differ(outer, inner))


def is_distant_twin(first: Run, second: Run) -> bool:
    if not overlap(first, second) or first.kind != second.kind or same_recorder(first, second):
        return False
    if first.call_id and second.call_id:
        return first.call_id == second.call_id
    return encloses(first, second) and not (_results_differ(first, second) or _arguments_differ(first, second))


def _arguments_differ(first: Run, second: Run) -> bool:
    """Either may be inside an envelope, so they differ only if each has a value that the other lacks."""
    one, other = first.recorded_arguments(), second.recorded_arguments()
    return bool(one and other) and one != other and _has_more(one, other) and _has_more(other, one)


def _has_more(arguments: object, other: object) -> bool:
    whole = as_json(other)
    return any(as_json(value).strip('"') not in whole for value in argument_values(arguments))


def _results_differ(first: Run, second: Run) -> bool:
    return bool(first.result and second.result and not alike(first.result.text, second.result.text))


def same_recorder(first: Run, second: Run, *, by_name: bool = True) -> bool:
    """One instrumentation records a piece of work only once."""
    ours, theirs = (
        {_recorder(reading, by_name) for reading in run.readings[:_MOST_READINGS]} for run in (first, second)
    )
    return not ours.isdisjoint(theirs)


def _recorder(reading: Reading, by_name: bool) -> Hashable:
    """Hand-written tracing may use one tracer for all, so the convention counts too."""
    span, kinds = reading.span, reading.plan.sources.get("kind")
    return span.origin.scope_name, kinds[0][0] if kinds else None, by_name and span.name.rstrip("0123456789")
