"""What came of each call, where its span does not say: it was rejected, gave nothing back, or was the answer."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from itertools import islice, takewhile
from typing import Any

from otel_runtree.dialects import model_call
from otel_runtree.dialects.discovery import unknown_values
from otel_runtree.dialects.failure import (
    asks_for_approval,
    hints_at_failure,
    opens_with_a_denial,
    reads_as_refusal,
    reads_as_rejection,
)
from otel_runtree.dialects.habits import may_be_output_tool
from otel_runtree.dialects.parameters import definitions_in
from otel_runtree.dialects.payload import decoded
from otel_runtree.dialects.reader import FieldReader
from otel_runtree.dialects.reprs import object_in
from otel_runtree.dialects.values import as_json
from otel_runtree.tree.hierarchy import Tree
from otel_runtree.tree.results import has_a_value, result_of
from otel_runtree.tree.rules import Rule
from otel_runtree.tree.run import Request, Run, ancestors
from otel_runtree.tree.wording import argument_values, is_dump

_TYPE_NAME = re.compile(r"(?:[A-Z][a-z0-9]*)+")
# The repr of an object that has none of its own says nothing of a result.
_ADDRESS = re.compile(r"\[?<[\w.]+ object at 0x\w+>\]?")
# A recorded output is looked for this many spans above a model call, which passes the steps of any agent's loop.
_SPANS_TO_THE_AGENT = 8


def find_outcomes(tree: Tree) -> None:
    tools = tree.of_kind("tool")
    traced: dict[str, bool] = {}
    for run in tools:
        if run.spans and run.request:
            traced[run.request.call.name] = traced.get(run.request.call.name) or has_a_value(run.outcome)
    only_type_name = _only_type_name(tools)
    for run in tools:
        if not run.spans and run.status is None and run.request:
            _take_result_from_the_agent(run, run.request)
        if run.result and run.request and run.request.result and _ADDRESS.fullmatch(run.result.text):
            tree.decisions.drop(Rule.EMPTY, run, run.result)
            run.result = run.request.result
        if run.status == "success" and _was_rejected(run, traced):
            run.status = "error"
            tree.decisions.note("reclassified", Rule.REJECTED_CALL, run)
        run.is_final_answer = _gives_the_answer(run, only_type_name)
    _find_pauses(tree)
    _find_empty_results(tree, tools)
    _find_envelopes(tools)
    if refused := [run for llm in tree.llms if llm.replayed_count for run in _refused_on_resuming(tree, llm)]:
        tree.relink(refused)


def _find_pauses(tree: Tree) -> None:
    """A wait for a person is worth a warning only if the trace ends there, and not if a model was called after it."""
    last_start = max((llm.start for llm in tree.llms), default=0)
    for run in tree.runs:
        if run.end < last_start:
            continue
        asks = run.kind == "tool" and run.result and run.result.failed and asks_for_approval(run.result.text)
        if asks:
            run.status, run.is_paused = None, True
        if asks or (run.is_paused and any(facts.waits_for_a_person for facts in run.spans)):
            run.warn("paused", "The run was interrupted here to wait for a person.")


def _refused_on_resuming(tree: Tree, llm: Run) -> Iterator[Run]:
    """A call that waited for approval in an earlier trace, and was refused in this one, shows only in its result."""
    calls = {call.id: call for message in llm.new_messages for call in message.calls if call.id}
    for result in takewhile(lambda message: message.role == "tool", reversed(llm.inputs)):
        call = calls.get(result.call_id or "")
        is_denied = any(opens_with_a_denial(result.text) or (call and call.name == run.name) for run in llm.resumed)
        is_refused = result.failed or reads_as_refusal(result.text) or is_denied
        if call and is_refused and all(run.call_id != call.id for run in (llm.enclosing_run or tree.root).members):
            run = Run(f"{llm.id}:{call.id}", [], "tool", call.name, llm.start - 1, llm.start - 1, "error")
            run.result, llm.refused = result, {**llm.refused, result.call_id: run}
            tree.decisions.move(None, run, llm.parent)
            tree.decisions.note("made_up", Rule.REJECTED_CALL, run, llm)
            yield run


def _take_result_from_the_agent(run: Run, request: Request) -> None:
    """A result that no model read, as at a limit of steps, may end the messages that the agent gave back."""
    for above in islice(ancestors(run), _SPANS_TO_THE_AGENT):
        has_call = run.name in (above.first(FieldReader.recorded_output) or "")
        messages = above.first(FieldReader.returned_messages) or () if has_call else ()
        calls = next((message.calls for message in reversed(messages) if message.role == "assistant"), ())
        asked = run.name, request.arguments
        ids = {call.id for call in calls if call.id and (call.name, decoded(call.arguments)) == asked}
        if result := next((message for message in messages if message.call_id in ids and message.text), None):
            run.result, run.status = result, "success"
            return


def _only_type_name(tools: Sequence[Run]) -> str | None:
    """The one called tool that is named like a class, if the application names its other tools otherwise."""
    names = {run.name for run in tools if _TYPE_NAME.fullmatch(run.name)}
    llm = next((run.request.llm for run in tools if run.name in names and run.request), None)
    if len(names) != 1 or not llm or llm.stated("messages_are_new"):
        return None
    others = {definition.name for definition in definitions_in(llm.first(FieldReader.offered_tools))} - names
    others |= {run.name for run in tools} - names
    return names.pop() if others and not any(map(_TYPE_NAME.fullmatch, others)) else None


def _was_rejected(run: Run, traced: dict[str, bool]) -> bool:
    """`traced` has the tools that get a span when they run, each with whether its spans hold its results."""
    request, result = run.request, result_of(run)
    # A transcript says of each result whether it is an error.
    if not (request and result) or request.llm.stated("messages_are_new"):
        return False
    is_untraced = not run.spans and request.read_by is not request.llm
    is_blank = bool(run.spans) and not has_a_value(run.outcome)
    if ((is_untraced and traced) or (is_blank and any(traced.values()))) and opens_with_a_denial(result.text):
        return True
    # A tool's own data may hold any word.
    if is_dump(result.text):
        return False
    if reads_as_rejection(result.text):
        return True
    if reads_as_refusal(result.text):
        return is_untraced or is_blank
    if not (is_untraced and hints_at_failure(result.text)):
        return False
    offered = {definition.name for definition in definitions_in(request.llm.first(FieldReader.offered_tools))}
    return request.call.name in traced or (bool(offered) and request.call.name not in offered)


def _gives_the_answer(run: Run, only_type_name: str | None) -> bool:
    """True for the call through which a model ends its loop. An ordinary tool may have the name of such a call."""
    request = run.request
    if run.status == "error" or run.is_paused or run.members or (request and not _ends_the_loop(request)):
        return False
    speaker, name = (request.llm, request.call.name or run.name) if request else (run, run.name)
    if name in (speaker.stated("output_tools") or ()):
        return True
    arguments = request.arguments if request else run.recorded_arguments()
    own = run.result.text if run.result else ""
    is_type = name == only_type_name
    # An output tool that is named after the class of the output may have a result that only confirms that name.
    if run.spans and own and not _is_copy(own, arguments):
        return is_type and name in own
    if may_be_output_tool(name):
        return True
    if not (request and arguments):
        return False
    is_unanswered = not (run.spans or run.result or request.result)
    # A tool for the client may be named like a class too, but an output has several fields.
    if is_unanswered and (_is_forced(request) or (is_type and len(argument_values(arguments)) > 1)):
        return True
    return (is_type and name in own) or any(_is_copy(output, arguments) for output in _outputs_above(request.llm))


def _ends_the_loop(request: Request) -> bool:
    """False if the same agent reads the result and goes on with no new question."""
    reader = request.read_by
    if reader is None or reader.enclosing_run is not request.llm.enclosing_run:
        return True
    return any(message.role == "user" for message in reader.new_messages)


def _is_forced(request: Request) -> bool:
    """A tool that the model had to call, and that nothing runs, is how an application asks for a structured reply."""
    choices = (model_call.parameters(facts.fields).get("tool_choice") for facts in request.llm.spans)
    return any(choice and f'"{request.call.name}"' in as_json(choice) for choice in choices)


def _outputs_above(llm: Run) -> Iterator[Any]:
    """What the spans around a model call recorded as their output, whole and member by member."""
    for above in islice(ancestors(llm), _SPANS_TO_THE_AGENT):
        if above.kind != "chain" or not above.parent:
            for recorded in (above.first(FieldReader.recorded_output), above.first(FieldReader.answer)):
                output = decoded(recorded)
                yield output
                yield from output.values() if type(output) is dict else ()
            if not llm.requests[-1].result:
                unknown = (decoded(value) for facts in above.spans for _, value in unknown_values(facts.fields))
                yield from (value for value in unknown if type(value) is dict)
            if above.request and above.request.result:
                yield decoded(above.request.result.text)


def _is_copy(output: Any, arguments: Any) -> bool:
    """Whether an output is a call's arguments, as JSON or as the object that was built from them, or the only one."""
    values, output = argument_values(arguments), decoded(output)
    if len(values) == 1 and output in (values[0], str(values[0])):
        return True
    is_object = type(output) is str and type(output := object_in(output)) is dict
    if type(output) is not dict:
        return False
    # An object's repr adds its class, and writes the values within lists and objects in its own way.
    filled = {
        key for key, value in output.items() if value not in (None, [], {}) and (key, is_object) != ("type", True)
    }
    return any(
        type(given) is dict
        and bool(given)
        and filled <= given.keys() <= output.keys()
        and all(output[key] == value or (is_object and type(value) in (dict, list)) for key, value in given.items())
        for given in (arguments, *values[:1])
    )


def _find_empty_results(tree: Tree, tools: list[Run]) -> None:
    """A result with no text was empty, unless it is so because the trace records no results or no content at all."""
    blank = []
    for run in tools:
        copies = [result for result in (run.result, run.request and run.request.result) if result]
        if (
            run.status == "success"
            and not any(copy.text for copy in copies)
            and not all(copy.is_hidden for copy in copies)
        ):
            blank.append(run)
    if len(blank) == len(tools) > 1 and not any(run.result for run in blank):
        return
    if any(message.text for llm in tree.llms for message in llm.inputs[:1]):
        for run in blank:
            reader = run.request.read_by if run.request else None
            run.result_is_empty = not (reader and (reader.input_is_cut or reader.span.dropped_attributes))


def _find_envelopes(tools: Sequence[Run]) -> None:
    results = {run: result for run in tools if run.status == "success" and (result := result_of(run)) and result.text}
    wrapped = [run for run, result in results.items() if result.verbatim.startswith("{")]
    keys = {results[run].verbatim.partition(":")[0] for run in wrapped}
    # Frameworks that need an object put only the other results into one.
    are_others_objects = all(result.verbatim or result.text.startswith("{") for result in results.values())
    if len(keys) == 1 and len({run.name for run in wrapped}) > 1 and are_others_objects:
        for run in wrapped:
            run.result_is_wrapped = True
