"""Runs that are large in one way: in their agents, their turns or their tools."""

from otel_runtree.model.item_parts import Agent, RunNode, ToolDefinition, Turn
from otel_runtree.model.item_tree import set_turn_ranges
from tests.analysis.made_items import answer, call, item_of, user


def with_many_agents(count, ending="Done.", **keys):
    runs, steps = [], []
    for n in range(count):
        name, run_id = f"worker_{n}", f"run-worker-{n}"
        runs.append(
            RunNode(
                id=run_id,
                parent_id="run-clerk",
                name=name,
                run_type="chain",
                status="success",
                turn_range=None,
                kind="agent",
            )
        )
        task = {"tool": name, "arguments": {"task": f"Sum up {n}."}, "addressee": name, "call_id": f"c{n}"}
        steps += [
            Turn(speaker="Agent", step_type="action", text=f"{name}({n})", run_id=run_id, agent_id="clerk", **task),
            Turn(speaker="Agent", step_type="answer", text=f"Part {n}. {ending}", run_id=run_id, agent_id=name),
        ]
    item = item_of(user("Sum these up."), *steps, answer(ending), **keys)
    item.run_tree += runs
    item.agents += [Agent(run.name, tool_definitions=[ToolDefinition("read")]) for run in runs]
    set_turn_ranges(item.run_tree, item.conversation)
    return item


def with_many_turns(count, ending="Done.", **keys):
    """The instructions change with each question."""
    steps = []
    for n in range(count):
        instructions = Turn(
            speaker="System", step_type="system", text=f"It is {n}.", run_id="run-clerk", agent_id="clerk"
        )
        steps += [user(f"What is {n}?"), instructions, answer(f"It is {n}. {ending}")]
    return item_of(*steps, **keys)


def with_many_tools(count, ending="Done.", **keys):
    """The model asks for all of them at once."""
    calls = [call(f"tool_{n}", asker="run-llm", number=n) for n in range(count)]
    item = item_of(user("Try them all."), *calls, answer(ending), **keys)
    item.run_tree.append(
        RunNode(id="run-llm", parent_id="run-clerk", name="model", run_type="llm", status="success", turn_range=None)
    )
    item.agents[0].tool_definitions = [ToolDefinition(f"tool_{n}") for n in range(count)]
    set_turn_ranges(item.run_tree, item.conversation)
    return item
