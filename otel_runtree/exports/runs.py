"""What every format needs to know of an item's runs, also of an item from before the keys that say it."""

from __future__ import annotations

import json
import re
from typing import Any

from msgspec.structs import astuple

from otel_runtree.item import Item, RunNode, Turn, Usage

_ARGUMENT_NAME = re.compile(r"([^\s\"=\[{][^=\"]*)=")
_REQUEST_ID = re.compile(r"(\w+):call\d+")
# An item rounds each run's cost to ten places, so a smaller difference than this is only rounding.
_COST_PLACES, _COST_NOISE = 10, 1e-8


def add_missing_keys(item: Item) -> None:
    """Work out `kind`, `call_id`, `arguments` and `requested_by` for an item that has none of them."""
    if not any(run.kind for run in item.run_tree):
        names = {agent.id for agent in item.agents} | {turn.agent_id for turn in item.conversation}
        for run in item.run_tree:
            run.kind = "agent" if run.run_type == "chain" and run.name in names else None
    if any(turn.call_id for turn in item.conversation):
        return
    model_calls = {run.span_id: run.id for run in item.run_tree if run.run_type == "llm"}
    waiting: dict[tuple[str | None, str | None], list[str]] = {}
    for index, turn in enumerate(item.conversation):
        key = (turn.run_id, turn.tool if turn.context else None)
        if turn.step_type == "action":
            turn.call_id, turn.arguments = f"call_{index}", _arguments_in(turn.text)
            turn.requested_by = model_calls.get(asked[1]) if (asked := _REQUEST_ID.match(turn.turn_id or "")) else None
            waiting.setdefault(key, []).append(turn.call_id)
        elif turn.step_type in ("observation", "error") and waiting.get(key):
            turn.call_id = waiting[key].pop(0)


def _arguments_in(text: str) -> Any:
    """The arguments of `name(city="Oslo", days=2)`, or None if the text has another form."""
    rest, named, unnamed = text.partition("(")[2].removesuffix(")"), {}, []
    if not text.endswith(")"):
        return None
    while rest:
        name = _ARGUMENT_NAME.match(rest)
        try:
            value, end = json.JSONDecoder().raw_decode(rest, name.end() if name else 0)
        except (ValueError, RecursionError):
            return None
        if name:
            named[name[1]] = value
        else:
            unnamed.append(value)
        rest = rest[end:].removeprefix(", ")
    return [*unnamed, *([named] if named else [])] if unnamed else named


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
    nothing = astuple(Usage())
    for run in reversed(item.run_tree):
        inner = beneath.pop(run.id, nothing)
        stated = astuple(run.usage or (item.usage if run.parent_id is None else None) or Usage())
        whole = [part if total is None else total for total, part in zip(stated, inner, strict=True)]
        usage = Usage(
            *[total if part is None else total - part or None for total, part in zip(whole, inner, strict=True)]
        )
        if usage.cost_usd:
            is_noise = inner != nothing and abs(usage.cost_usd) < _COST_NOISE
            usage.cost_usd = None if is_noise else round(usage.cost_usd, _COST_PLACES)
        usage.unpriced_calls = None
        own[run.id] = usage
        siblings = beneath.get(run.parent_id, nothing)
        beneath[run.parent_id] = [b if a is None else a + (b or 0) for a, b in zip(siblings, whole, strict=True)]
    return own


def offered_tools(item: Item, agent_name: str | None) -> list[dict[str, Any]]:
    """The definitions of an agent's tools, in OpenAI's form."""
    tools = (tool for agent in item.agents if agent.id == agent_name for tool in agent.tool_definitions or ())
    return [
        {
            "type": "function",
            "function": {
                "name": tool.name,
                "description": tool.description or "",
                "parameters": tool.parameters
                if isinstance(tool.parameters, dict)
                else {"type": "object", "properties": {}},
            },
        }
        for tool in tools
    ]
