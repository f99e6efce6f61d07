"""The evidence table's tests of whether a run carried out a call, and whether a call started an agent."""

from __future__ import annotations

import re

from otel_runtree.tree.evidence.basics import SLACK_NS, encloses, have_other_values, is_same_tool
from otel_runtree.tree.run import Request, Run, is_above
from otel_runtree.tree.wording import (
    argument_values,
    is_distinctive,
    name_key,
    quotes,
    without_spaces,
)

# A longer argument is a task or a document, and not the name of an agent.
_LONGEST_AGENT_NAME = 200
# The start of an id such as `call_Xy7`, `toolu_01A` or `c12`. A UUID has none, and says nothing of who made it.
_ID_PREFIX = re.compile(r"[A-Za-z]+(?:[_-]|(?=\d+$))")


# The tests for a requested call and a run follow. The search offers only runs with the call's id or name.


def has_the_calls_id(request: Request, run: Run) -> bool:
    return run.call_id is not None and run.call_id == request.call.id


def has_another_calls_id(request: Request, run: Run) -> bool:
    """Google's ADK and others give tool spans ids of their own, so only ids of one prefix and length contradict."""
    asked_id, recorded_id = request.call.id, run.call_id
    prefix = _ID_PREFIX.match(asked_id or "")
    return bool(
        prefix
        and asked_id
        and recorded_id
        and asked_id != recorded_id
        and len(asked_id) == len(recorded_id)
        and recorded_id.startswith(prefix[0])
    )


def has_the_id_by_chance(request: Request, run: Run) -> bool:
    """An id that several calls share, or that a span had before the model was called, needs the content to agree."""
    if not has_the_calls_id(request, run) or not (request.id_is_shared or run.start < request.llm.start):
        return False
    has_other_name = run.name_is_chosen and request.call.name and not is_same_tool(run.name, request.call.name)
    return bool(has_other_name) or (request.id_is_shared and was_given_other_arguments(request, run))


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
    if not (given and run.outcome):
        return False
    is_equal = given == run.outcome or without_spaces(given) == without_spaces(run.outcome)
    return is_equal or (is_distinctive(run.exception) and quotes(given, run.exception))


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


def opens_with_the_argument(tool: Run, agent: Run) -> bool:
    """An application may also pass a call's text on to an agent by itself, so the name or the time must fit too."""
    is_opener = tool.request is not None and opening_request(agent) is tool.request
    return is_opener and (encloses(tool, agent) or names_the_agent(tool, agent))


def ran_the_named_agent(tool: Run, agent: Run) -> bool:
    return not tool.members and (encloses(tool, agent) or has_no_end(tool)) and names_the_agent(tool, agent)


def has_no_end(tool: Run) -> bool:
    """True for a call with no span whose result nobody has read yet."""
    return not tool.spans and tool.status is None


def contains_the_tool(tool: Run, agent: Run) -> bool:
    return is_above(agent, tool)
