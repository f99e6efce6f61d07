"""Tests of whether a run carried out a call, and of whether a call started an agent."""

from __future__ import annotations

import re

from otel_runtree.tree.evidence.basics import SLACK_NS, encloses, have_other_values, is_same_tool
from otel_runtree.tree.rules import Rule
from otel_runtree.tree.run import Request, Run, is_above
from otel_runtree.tree.wording import (
    argument_values,
    is_distinctive,
    name_key,
    quotes,
    texts_differ,
    without_spaces,
)

# A longer argument is a task or a document, and not the name of an agent.
_LONGEST_AGENT_NAME = 200
# The start of an id such as `call_Xy7`, `toolu_01A` or `c12`. A UUID has none, and says nothing of who made it.
_ID_PREFIX = re.compile(r"[A-Za-z]+(?:[_-]|(?=\d+$))")


# The tests for a requested call and a run follow. The search offers only runs with the call's id or name.


def has_the_id(request: Request, run: Run) -> bool:
    """An id that several calls share, or that a span had before the model was called, needs the content to agree."""
    if run.call_id is None or run.call_id != request.call.id:
        return False
    if not request.id_is_shared and run.start >= request.llm.start:
        return True
    has_other_name = run.name_is_chosen and request.call.name and not is_same_tool(run.name, request.call.name)
    return not has_other_name and not (request.id_is_shared and was_given_other_arguments(request, run))


def has_another_calls_id(request: Request, run: Run) -> bool:
    """Google's ADK and others give tool spans ids of their own, so only ids of one prefix and length contradict."""
    asked_id, recorded_id = request.call.id, run.call_id
    if not (asked_id and recorded_id) or asked_id == recorded_id or len(asked_id) != len(recorded_id):
        return False
    prefix = _ID_PREFIX.match(asked_id)
    return prefix is not None and recorded_id.startswith(prefix[0])


def contains_the_request(request: Request, run: Run) -> bool:
    llm = request.llm
    # The times are compared first, since they rule most runs out without a walk up the tree.
    return bool(run.children) and (run.start <= llm.start or run.start < llm.end) and is_above(run, llm)


def was_given_other_arguments(request: Request, run: Run) -> bool:
    """Frameworks validate and fill in arguments, so a value must plainly differ, and an equal result outweighs it."""
    if run.kind != "tool" or request.llm.input_is_cut or gave_the_result(request, run):
        return False
    return have_other_values(request.arguments, run.recorded_arguments())


def gave_the_result(request: Request, run: Run) -> bool:
    """A loop passes an exception on inside words of its own, and a framework may write JSON with other spacing."""
    given = request.result.text if request.result else ""
    if not (given and (outcome := run.outcome)):
        return False
    is_equal = given == outcome or without_spaces(given) == without_spaces(outcome)
    return is_equal or (is_distinctive(run.exception) and quotes(given, run.exception))


def gave_another_result(request: Request, run: Run) -> bool:
    """True if the model read something other than what a successful run gave, as it does after a rejected call."""
    given = request.result.text if request.result and run.status == "success" and run.kind == "tool" else ""
    return texts_differ(given, run.outcome)


def was_given_the_arguments(request: Request, run: Run) -> bool:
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


def names_the_agent(tool: Run, agent: Run) -> bool:
    name = name_key(agent.name)
    values = argument_values(tool.request.arguments if tool.request else tool.recorded_arguments())
    return f"_{name}_" in f"_{name_key(tool.name)}_" or any(
        type(value) is str and len(value) < _LONGEST_AGENT_NAME and name_key(value) == name for value in values
    )


def opening_request(agent: Run) -> Request | None:
    """The call whose argument the agent's first model call starts from."""
    return next((run.opened_by for run in agent.members if run.kind == "llm"), None)


def how_it_started(tool: Run, agent: Run) -> Rule | None:
    """The evidence that a tool's call ran an agent whose span is not beneath it.

    An application may also pass a call's text on to an agent by itself, so the name or the time must fit too.
    """
    if is_above(agent, tool):
        return None
    is_opener = tool.request is not None and opening_request(agent) is tool.request
    if is_opener and (encloses(tool, agent) or names_the_agent(tool, agent)):
        return Rule.SAME_ARGUMENTS
    is_running = not tool.members and (encloses(tool, agent) or has_no_end(tool))
    return Rule.SAME_TIME if is_running and names_the_agent(tool, agent) else None


def takes_over(request: Request, agent: Run) -> bool:
    """True if the call names the agent, and that agent carries the conversation on in the caller's place."""
    assert request.run
    if is_above(agent, request.run) or not names_the_agent(request.run, agent):
        return False
    if not request.read_by or request.read_by.enclosing_run is not request.llm.enclosing_run:
        return True
    # Some swarms let the caller read the result and sign off. The next agent is then told what the user asked.
    first = next((run for run in agent.members if run.kind == "llm"), None)
    asked = [message.text for message in request.llm.inputs if message.role == "user"][-1:]
    carried = [*asked, *(value for value in argument_values(request.arguments) if type(value) is str)]
    return not (first and first.inputs) or any(
        (is_distinctive(text) and quotes(message.text, text)) or message.text == text
        for message in first.inputs
        for text in carried
    )


def has_no_end(tool: Run) -> bool:
    """True for a call with no span whose result nobody has read yet."""
    return not tool.spans and tool.status is None
