"""What all export formats need to know of an item's runs: their agents, their own usage and the tools offered."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from msgspec.structs import astuple

from otel_runtree.model.chat import with_call_keys
from otel_runtree.model.item import Item
from otel_runtree.model.item_parts import RunNode, ToolDefinition, Turn, Usage

# Both chats and ATIF count these losses.
UNNAMED_ARGUMENTS = 'calls with unnamed arguments, which were put under "input"'
UNKNOWN_ARGUMENTS = "calls whose arguments are unknown, and were left empty"

# An item rounds each run's cost to ten places, so a smaller difference than this is only rounding.
_COST_PLACES, _COST_NOISE = 10, 1e-8


def add_missing_keys(item: Item) -> None:
    """Work out `kind`, `call_id`, `arguments` and `requested_by` for an older item, which lacks them."""
    if not any(run.kind for run in item.run_tree):
        names = {agent.id for agent in item.agents} | {turn.agent_id for turn in item.conversation}
        for run in item.run_tree:
            run.kind = "agent" if run.run_type == "chain" and run.name in names else None
    item.conversation = with_call_keys(item.conversation, item.run_tree)


def lacks_arguments(turn: Turn) -> bool:
    return turn.step_type == "action" and turn.arguments is None and not turn.text.endswith("()")


def agent_runs(item: Item) -> dict[str | None, RunNode | None]:
    """The nearest agent at or above each run."""
    agents: dict[str | None, RunNode | None] = {}
    for run in item.run_tree:
        agents[run.id] = run if run.kind == "agent" else agents.get(run.parent_id)
    return agents


def own_usage(item: Item) -> dict[str, Usage]:
    """What each run used itself, without its descendants. These add up to the item's total."""
    beneath: dict[str | None, list[Any]] = {}
    own = {}
    no_usage = astuple(Usage())
    for run in reversed(item.run_tree):
        descendants = beneath.pop(run.id, no_usage)
        stated = astuple(run.usage or (item.usage if run.parent_id is None else None) or Usage())
        subtree_total = [below if total is None else total for total, below in zip(stated, descendants, strict=True)]
        usage = Usage(
            *[
                total if below is None else total - below or None
                for total, below in zip(subtree_total, descendants, strict=True)
            ]
        )
        if usage.cost_usd:
            is_noise = descendants != no_usage and abs(usage.cost_usd) < _COST_NOISE
            usage.cost_usd = None if is_noise else round(usage.cost_usd, _COST_PLACES)
        usage.unpriced_calls = None
        own[run.id] = usage
        siblings = beneath.get(run.parent_id, no_usage)
        beneath[run.parent_id] = [
            b if a is None else a + (b or 0) for a, b in zip(siblings, subtree_total, strict=True)
        ]
    return own


def offered_tools(item: Item) -> defaultdict[str | None, list[dict[str, Any]]]:
    """The definitions of each agent's tools, in OpenAI's form."""
    tools: defaultdict[str | None, list[dict[str, Any]]] = defaultdict(list)
    for agent in item.agents:
        tools[agent.id] += [{"type": "function", "function": _function(tool)} for tool in agent.tool_definitions or ()]
    return tools


def _function(tool: ToolDefinition) -> dict[str, Any]:
    parameters = tool.parameters if isinstance(tool.parameters, dict) else {"type": "object", "properties": {}}
    if isinstance(properties := parameters.get("properties"), dict):
        # Some instrumentations record a value where a parameter's schema belongs, and chat templates fail on that.
        schemas = {name: schema if isinstance(schema, dict) else {} for name, schema in properties.items()}
        parameters = parameters | {"properties": schemas}
    return {"name": tool.name, "description": tool.description or "", "parameters": parameters}
