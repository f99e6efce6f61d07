"""Settles which runs are agents, and which calls started them."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Sequence

from otel_runtree.dialects.run import Run
from otel_runtree.tree.hierarchy import Tree, is_above, members, merge
from otel_runtree.tree.sameness import SLACK_NS, encloses
from otel_runtree.tree.wording import alike, argument_values, name_key

_NEARBY = 32


def find_agents(tree: Tree) -> None:
    for step in (_adopt_agents, _adopt_conversations, _join_delegations, _join_handoffs, _promote_ancestors):
        if step(tree):
            tree.relink()


def _loose_agents(tree: Tree) -> list[Run]:
    """Those that no call is known to have started."""
    agents = tree.of_kind("agent")
    return [
        run for run in agents if run.parent and not run.is_delegated and not (run.holder and run.holder.kind == "tool")
    ]


def _arguments(tool: Run) -> object:
    return tool.request.arguments if tool.request else tool.recorded_arguments()


def _names(tool: Run, agent: Run) -> bool:
    name = name_key(agent.name)
    if f"_{name}_" in f"_{name_key(tool.name)}_":
        return True
    return any(
        type(value) is str and len(value) < 200 and name_key(value) == name
        for value in argument_values(_arguments(tool))
    )


def _adopt_agents(tree: Tree) -> bool:
    """Move an agent into the tool call that ran it, wherever its span hangs."""
    agents = _loose_agents(tree)
    if not agents:
        return False
    held, tools = members(tree), tree.of_kind("tool")
    adopted = False
    for agent in agents:
        opener = next((run.opened_by for run in held.get(agent, ()) if run.kind == "llm"), None)
        last = bisect_right(tools, agent.start + SLACK_NS, key=lambda run: run.start)
        named = [tool for tool in tools[max(0, last - _NEARBY) : last] if tool not in held and _names(tool, agent)]
        for tool in [opener.run, *named] if opener else named:
            if tool and tool.kind == "tool" and _ran_during(tool, agent) and not is_above(agent, tool):
                agent.parent, adopted = tool, True
                held[tool] = [agent]
                break
    return adopted


def _ran_during(tool: Run, run: Run) -> bool:
    request = tool.request
    if request and request.call.hands_over:
        return False
    # A call whose result nobody has read yet has no known end.
    return encloses(tool, run) or (not tool.readings and tool.status is None and _names(tool, run))


def _adopt_conversations(tree: Tree) -> bool:
    """With no span around it, a sub-agent is still a conversation that opens with a call's argument."""
    caller_of: dict[Run, Run] = {}
    for llm in tree.of_kind("llm"):
        tool = llm.opened_by.run if llm.opened_by else caller_of.get(llm.previous) if llm.previous else None
        is_astray = tool and tool.kind == "tool" and tool.request and llm.holder in (None, tool.request.llm.holder)
        if tool and is_astray and encloses(tool, llm):
            caller_of[llm] = llm.parent = tool
            for request in llm.requests:
                if request.run:
                    request.run.parent = tool
    return bool(caller_of)


def _join_delegations(tree: Tree) -> bool:
    """A tool that holds one agent is that agent. One that holds a model loop, or a team, is an agent itself."""
    if not any(run.holder and run.holder.kind == "tool" for run in tree.runs):
        return False
    joined = False
    for tool, held in members(tree).items():
        if not tool or tool.kind != "tool":
            continue
        agents, llms = ([run for run in held if run.kind == kind] for kind in ("agent", "llm"))
        if len(agents) == 1 and not llms and not agents[0].is_delegated:
            _become_one(agents[0], tool)
            agents[0].parent, agents[0].start, agents[0].end = tool.parent, tool.start, max(tool.end, agents[0].end)
        elif agents or len(llms) > 1 or (llms and (llms[0].requests or _answers_for(llms[0], tool))):
            tool.kind, tool.tool = "agent", tool
        else:
            continue
        joined = True
    return joined


def _become_one(agent: Run, tool: Run) -> None:
    merge(agent, tool)
    agent.tool, agent.request, agent.result = tool, tool.request, tool.result
    if not tool.readings and tool.status is None and agent.readings[0].span.end_ns is not None:
        agent.status = "error" if agent.exception or agent.status_message else "success"
    if tool.request:
        tool.request.run = agent
    if not agent.named:
        agent.name, agent.named = tool.name, True


def _answers_for(llm: Run, tool: Run) -> bool:
    result = tool.result or (tool.request and tool.request.result)
    return bool(result and llm.reply and llm.reply.text and alike(result.text, llm.reply.text))


def _join_handoffs(tree: Tree) -> bool:
    """The agent that takes a conversation over is the run of the call that passed it on. It stays where it is."""
    handoffs = [run for run in tree.of_kind("tool") if run.request and run.request.call.hands_over]
    agents = _loose_agents(tree) if handoffs else []
    joined = False
    for tool in handoffs:
        assert tool.request
        first = bisect_left(agents, tool.request.llm.start, key=lambda run: run.start)
        for agent in agents[first : first + _NEARBY]:
            if tool.status != "error" and not agent.request and _names(tool, agent) and not is_above(agent, tool):
                tool.request.is_handoff = joined = True
                _become_one(agent, tool)
                break
    return joined


def _promote_ancestors(tree: Tree) -> bool:
    """Calls with no agent above them make their common ancestor one."""
    calls = [run for run in tree.runs if run.agent is None and run.kind in ("llm", "tool", "retriever")]
    if not calls and any(run.kind == "agent" for run in tree.runs):
        return False
    # Hand-written tracing may record no more than a question and an answer.
    calls = calls or [run for run in tree.runs if not run.typed and not run.wrapper and _asks_and_answers(run)][:1]
    if not calls:
        return False
    ancestor = _common_ancestor(calls[0], calls[-1])
    while ancestor.parent and (ancestor.kind != "chain" or ancestor.wrapper or ancestor.step or ancestor.holder):
        ancestor = ancestor.parent
    ancestor.kind, ancestor.wrapper = "agent", False
    if (stated := _stated_agent(calls)) or not ancestor.readings:
        ancestor.name = stated or "agent"
    return True


def _asks_and_answers(run: Run) -> bool:
    return run.kind == "chain" and any(reading.has_content() for reading in run.readings)


def _stated_agent(calls: Sequence[Run]) -> str | None:
    names = {run.agent_name for run in calls if run.kind == "llm"}
    return names.pop() if len(names) == 1 else None


def _common_ancestor(first: Run, last: Run) -> Run:
    """With parents listed first, that of the first and the last run is that of all between them."""
    above_first = {first}
    while first.parent:
        first = first.parent
        above_first.add(first)
    while last not in above_first and last.parent:
        last = last.parent
    return last
