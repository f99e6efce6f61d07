"""Decides which runs are agents, and which calls started them."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from itertools import chain, takewhile

from otel_runtree.dialects.reader import FieldReader
from otel_runtree.dialects.values import first, text_or_none
from otel_runtree.tree.evidence.basics import SLACK_NS, encloses
from otel_runtree.tree.evidence.calls import has_no_end, opening_request
from otel_runtree.tree.evidence.table import weigh
from otel_runtree.tree.hierarchy import Tree
from otel_runtree.tree.rules import Rule
from otel_runtree.tree.run import Run
from otel_runtree.tree.search import bounded, unexpired
from otel_runtree.tree.wording import is_dump, same_or_quoted

_AGENT_ARGUMENTS = ("subagent_type", "agent_name")


def find_agents(tree: Tree) -> None:
    for step in (
        _demote_plumbing,
        _adopt_agents,
        _adopt_conversations,
        _join_delegations,
        _join_handoffs,
        _promote_ancestors,
    ):
        if step(tree):
            tree.relink()


def _loose_agents(tree: Tree) -> list[Run]:
    """The agents that no call is known to have started."""
    agents = (run for run in tree.of_kind("agent") if run.parent and not run.is_delegated)
    return [run for run in agents if not (run.enclosing_run and run.enclosing_run.kind == "tool")]


def _demote_plumbing(tree: Tree) -> bool:
    """Some instrumentations call any span with "agent" in its name an agent, such as a parser of the agent's output."""
    demoted = False
    for run in _loose_agents(tree):
        is_bare = run.enclosing_run and not (run.members or run.agent_name or run.status == "error")
        if is_bare and not run.first(FieldReader.has_usage) and is_dump(run.first(FieldReader.recorded_output) or ""):
            run.kind, run.is_wrapper, demoted = "chain", True, True
            tree.decisions.note("reclassified", Rule.RESHAPES_STATE, run)
    return demoted


def _hands_over(tool: Run) -> bool:
    return tool.request is not None and tool.request.call.hands_over


def _adopt_agents(tree: Tree) -> bool:
    """Move an agent into the tool call that ran it, wherever its span hangs."""
    agents = _loose_agents(tree)
    tools = tree.of_kind("tool") if agents else []
    adopted = False
    for agent in agents:
        opener = [request.run] if (request := opening_request(agent)) and request.run else []
        for tool in chain(opener, _tools_running_at(agent, tools)):
            is_candidate = tool.kind == "tool" and not _hands_over(tool)
            if is_candidate and (evidence := weigh("delegation", tool, agent)) and evidence.is_match:
                tree.decisions.move(evidence.rule, agent, tool)
                tool.members, adopted = [agent], True
                break
    return adopted


def _tools_running_at(agent: Run, tools: list[Run]) -> Iterable[Run]:
    """This is called for the agents in order of start, so it removes the tools that have ended or hold an agent."""
    free = unexpired(tools, lambda tool: tool.members or (tool.end + SLACK_NS < agent.start and not has_no_end(tool)))
    return bounded(agent, takewhile(lambda tool: tool.start <= agent.start + SLACK_NS, free))


def _adopt_conversations(tree: Tree) -> bool:
    """With no span around it, a sub-agent is still a conversation that opens with a call's argument."""
    caller_of: dict[Run, Run] = {}
    for llm in tree.llms:
        tool = llm.opened_by.run if llm.opened_by else caller_of.get(llm.previous) if llm.previous else None
        if not (tool and tool.kind == "tool" and tool.request):
            continue
        if llm.enclosing_run in (None, tool.request.llm.enclosing_run) and encloses(tool, llm):
            caller_of[llm] = tool
            tree.decisions.move(Rule.SAME_ARGUMENTS, llm, tool)
            for request in llm.requests:
                if request.run:
                    tree.decisions.move(Rule.FOLLOWS_ITS_REQUEST, request.run, tool)
    return bool(caller_of)


def _join_delegations(tree: Tree) -> bool:
    """A tool that holds one agent is that agent. One that holds a model loop, or a team, is an agent itself."""
    joined = False
    for tool in [run for run in tree.by_start if run.kind == "tool" and run.members]:
        agents, llms = ([run for run in tool.members if run.kind == kind] for kind in ("agent", "llm"))
        if len(agents) == 1 and not llms and not agents[0].is_delegated:
            _merge_tool(tree, Rule.HOLDS_ONE_AGENT, agents[0], tool)
            agents[0].parent, agents[0].start, agents[0].end = tool.parent, tool.start, max(tool.end, agents[0].end)
        elif agents or len(llms) > 1 or (llms and (llms[0].requests or _answers_for(llms[0], tool))):
            tool.kind, tool.tool = "agent", tool
            tree.decisions.note("reclassified", Rule.HOLDS_MODEL_LOOP, tool)
        else:
            continue
        joined = True
    return joined


def _merge_tool(tree: Tree, rule: Rule, agent: Run, tool: Run) -> None:
    tree.decisions.merge(rule, agent, tool)
    agent.tool, agent.request, agent.result = tool, tool.request, tool.result
    if has_no_end(tool) and agent.span.end_ns is not None:
        agent.status = "error" if agent.exception or agent.status_message else "success"
    if tool.request:
        tool.request.run = agent
    if not agent.name_is_chosen:
        # A general tool such as `Agent` or `Task` names the one that it starts in an argument.
        arguments = tool.request.arguments if tool.request else tool.recorded_arguments()
        stated = first(arguments, *_AGENT_ARGUMENTS) if type(arguments) is dict else None
        agent.name, agent.name_is_chosen = text_or_none(stated) or tool.name, True


def _answers_for(llm: Run, tool: Run) -> bool:
    result = tool.result or (tool.request and tool.request.result)
    return bool(result and llm.reply and llm.reply.text and same_or_quoted(result.text, llm.reply.text))


def _join_handoffs(tree: Tree) -> bool:
    """The agent that takes a conversation over is the run of the call that passed it on. It stays where it is."""
    handoffs = [run for run in tree.of_kind("tool") if _hands_over(run) and run.status != "error"]
    agents = _loose_agents(tree) if handoffs else []
    joined = False
    for tool in handoffs:
        assert tool.request
        later = bisect_left(agents, tool.request.llm.start, key=lambda run: run.start)
        for agent in bounded(tool, unexpired(agents, lambda run: run.request, later)):
            if (evidence := weigh("handoff", tool, agent)) and evidence.is_match:
                tool.request.is_handoff = joined = True
                _merge_tool(tree, evidence.rule, agent, tool)
                break
    return joined


def _promote_ancestors(tree: Tree) -> bool:
    """Calls with no agent above them make their common ancestor one."""
    calls = [run for run in tree.runs if run.agent is None and run.kind in ("llm", "tool", "retriever")]
    if not calls and any(run.kind == "agent" for run in tree.runs):
        return False
    # Hand-written tracing may record no more than a question and an answer.
    calls = calls or list(filter(_asks_and_answers, tree.runs))[:1]
    if not calls:
        return False
    ancestor = _common_ancestor(calls[0], calls[-1])
    while ancestor.parent and (ancestor.kind != "chain" or _is_inner_step(ancestor)):
        ancestor = ancestor.parent
    ancestor.kind, ancestor.is_wrapper = "agent", False
    tree.decisions.note("reclassified", Rule.COMMON_ANCESTOR, ancestor)
    if (stated := _stated_agent(calls)) or not ancestor.spans:
        ancestor.name = stated or "agent"
    return True


def _is_inner_step(run: Run) -> bool:
    return run.is_wrapper or run.is_step or run.enclosing_run is not None


def _asks_and_answers(run: Run) -> bool:
    is_plain = run.kind == "chain" and not (run.kind_is_stated or run.is_wrapper)
    return is_plain and bool(run.first(FieldReader.has_content))


def _stated_agent(calls: Sequence[Run]) -> str | None:
    names = {run.agent_name for run in calls if run.kind == "llm"}
    return names.pop() if len(names) == 1 else None


def _common_ancestor(start: Run, last: Run) -> Run:
    """Runs are listed parents first, so the common ancestor of the first and the last is that of all between them."""
    above_first = {start}
    while start.parent:
        start = start.parent
        above_first.add(start)
    while last not in above_first and last.parent:
        last = last.parent
    return last
