"""Decides which runs are agents, and which calls started them."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from itertools import chain, takewhile

from otel_runtree.dialects.habits import agent_named_in, may_hand_over
from otel_runtree.dialects.reader import FieldReader
from otel_runtree.tree.evidence.basics import SLACK_NS, encloses
from otel_runtree.tree.evidence.calls import has_no_end, how_it_started, opening_request, takes_over
from otel_runtree.tree.hierarchy import Tree
from otel_runtree.tree.rules import Rule
from otel_runtree.tree.run import Request, Run
from otel_runtree.tree.search import bounded, unexpired
from otel_runtree.tree.wording import is_dump, main_argument, same_or_quoted


def find_agents(tree: Tree) -> None:
    for step in (
        _demote_plumbing,
        _adopt_agents,
        _adopt_conversations,
        _adopt_helpers,
        _join_delegations,
        _join_handoffs,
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
            tree.decisions.reclassify(Rule.RESHAPES_STATE, run, "chain", is_wrapper=True)
            demoted = True
    return demoted


def _hands_over(tool: Run) -> bool:
    return tool.request is not None and may_hand_over(tool.request.call.name)


def _adopt_agents(tree: Tree) -> bool:
    """Move an agent into the tool call that ran it, wherever its span hangs."""
    agents = _loose_agents(tree)
    tools = tree.of_kind("tool") if agents else []
    adopted = False
    for agent in agents:
        opener = [request.run] if (request := opening_request(agent)) and request.run else []
        for tool in chain(opener, _tools_running_at(agent, tools)):
            is_candidate = tool.kind == "tool" and not _hands_over(tool)
            if is_candidate and (rule := how_it_started(tool, agent)):
                tree.decisions.move(rule, agent, tool)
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


def _adopt_helpers(tree: Tree) -> bool:
    """A tool's own model call may hang beside the agent's, if the tool has no span or did not pass its context on."""
    by_result: dict[str, Request] = {}
    adopted = False
    for llm in tree.llms:
        request = by_result.get(llm.reply.text) if llm.reply and not (llm.previous or llm.requests) else None
        if request and (tool := request.run) and tool.kind == "tool" and request.read_by:
            is_beside = llm.enclosing_run is request.llm.enclosing_run
            if is_beside and request.llm.end <= llm.start and llm.end <= request.read_by.start:
                tree.decisions.move(Rule.RAN_IN_THE_CALL, llm, tool)
                adopted = True
        for request in llm.requests:
            if request.result and request.result.text:
                by_result[request.result.text] = request
    return adopted


def _join_delegations(tree: Tree) -> bool:
    """A tool that holds one agent is that agent. One that holds a model loop, or a team, is an agent itself."""
    joined = False
    for tool in [run for run in tree.by_start if run.kind == "tool" and run.members]:
        agents, llms = ([run for run in tool.members if run.kind == kind] for kind in ("agent", "llm"))
        if len(agents) == 1 and not llms and not agents[0].is_delegated:
            _merge_tool(tree, Rule.HOLDS_ONE_AGENT, agents[0], tool)
            tree.decisions.move(None, agents[0], tool.parent)
            agents[0].start, agents[0].end = tool.start, max(tool.end, agents[0].end)
        elif agents or len(llms) > 1 or (llms and (llms[0].requests or _answers_for(llms[0], tool))):
            tool.tool = tool
            tree.decisions.reclassify(Rule.HOLDS_MODEL_LOOP, tool, "agent")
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
        agent.name, agent.name_is_chosen = agent_named_in(arguments) or tool.name, True


def _answers_for(llm: Run, tool: Run) -> bool:
    """A single model call is a sub-agent if it gives the result, and has tools or the call's text as its task."""
    result = tool.result or (tool.request and tool.request.result)
    if not (result and llm.reply and llm.reply.text and same_or_quoted(result.text, llm.reply.text)):
        return False
    task = main_argument(tool.request.arguments if tool.request else tool.recorded_arguments())
    return not llm.inputs or llm.inputs[-1].text == task or bool(llm.first(FieldReader.offered_tools))


def _join_handoffs(tree: Tree) -> bool:
    """The agent that takes a conversation over is the run of the call that passed it on. It stays where it is."""
    handoffs = [run for run in tree.of_kind("tool") if _hands_over(run) and run.status != "error"]
    agents = _loose_agents(tree) if handoffs else []
    joined = False
    for tool in handoffs:
        assert tool.request
        later = bisect_left(agents, tool.request.llm.start, key=lambda run: run.start)
        for agent in bounded(tool, unexpired(agents, lambda run: run.request, later)):
            if takes_over(tool.request, agent):
                tool.request.is_handoff = joined = True
                _merge_tool(tree, Rule.SAME_TIME, agent, tool)
                break
    return joined


def promote_ancestors(tree: Tree) -> None:
    """Calls with no agent above them make their common ancestor one, unless they only serve another agent."""
    calls = [run for run in tree.runs if run.agent is None and run.kind in ("llm", "tool", "retriever")]
    if all(run.aside_rule for run in calls) and any(run.kind == "agent" for run in tree.runs):
        return
    # Hand-written tracing may record no more than a question and an answer.
    calls = calls or list(filter(_asks_and_answers, tree.runs))[:1]
    if not calls:
        return
    ancestor = _common_ancestor(calls[0], calls[-1])
    while ancestor.parent and (ancestor.kind != "chain" or _is_inner_step(ancestor)):
        ancestor = ancestor.parent
    tree.decisions.reclassify(Rule.COMMON_ANCESTOR, ancestor, "agent")
    if (stated := _stated_agent(calls)) or not ancestor.spans:
        ancestor.name = stated or "agent"
    tree.relink()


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


def demote_turns(tree: Tree) -> None:
    """Some instrumentations mark each round of an agent's loop as an agent, and give it no name."""
    demoted = False
    for agent in tree.of_kind("agent"):
        rounds = agent.members if agent.name_is_chosen and len(agent.members) > 1 else ()
        if all(
            run.kind == "agent" and not (run.name_is_chosen or run.first(FieldReader.has_content)) for run in rounds
        ):
            for run in rounds:
                tree.decisions.reclassify(Rule.LOOP_ROUND, run, "chain", is_wrapper=True)
                demoted = True
    if demoted:
        tree.relink()


def adopt_siblings(tree: Tree) -> None:
    """A streaming agent may not make its span the current one, so that its calls hang beside it."""
    adopted = False
    for agent in tree.of_kind("agent"):
        if agent.members or not agent.parent or not agent.first(FieldReader.has_content):
            continue
        siblings = agent.parent.children
        later = (siblings[at] for at in range(bisect_left(siblings, agent.start, key=_start), len(siblings)))
        within = list(takewhile(lambda run: run.start <= agent.end, later))  # noqa: B023
        calls = [run for run in within if run.kind in ("llm", "tool") and run.parent is agent.parent]
        llms = [run for run in calls if run.kind == "llm"]
        if llms and all(run.kind != "agent" or run is agent for run in within) and _repeats_calls(agent, llms):
            for run in calls:
                tree.decisions.move(Rule.SUMS_ITS_SIBLINGS, run, agent)
            adopted = True
    if adopted:
        tree.relink()


def _start(run: Run) -> int:
    return run.start


def _repeats_calls(agent: Run, llms: Sequence[Run]) -> bool:
    stated = agent.first(lambda fields: fields.usage() if fields.has_usage() else None)
    if stated and stated.output_tokens == sum(llm.usage.output_tokens or 0 for llm in llms if llm.usage):
        return True
    last = llms[-1].reply
    return bool(last and last.text and last.text == agent.first(FieldReader.answer))
