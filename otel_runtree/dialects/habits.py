"""The names that frameworks give to their own tools. Any instrumentation may record any framework, so all apply.

An application may use such a name for an ordinary tool, so the tree takes a name as a hint and looks for evidence.
"""

from __future__ import annotations

from typing import Any

from otel_runtree.dialects.index import current_dialects
from otel_runtree.dialects.values import text_or_none
from otel_runtree.model.jsontext import first


def may_hand_over(tool_name: str) -> bool:
    """True for a name that frameworks give to passing the conversation on to another agent."""
    return tool_name.startswith(current_dialects.get().handoff_prefixes)


def may_be_output_tool(tool_name: str) -> bool:
    """True for a name that frameworks give to the tool through which a model gives its answer."""
    return tool_name in current_dialects.get().output_tools


def agent_named_in(arguments: Any) -> str | None:
    """The agent that a general tool, such as `Agent` or `Task`, was asked to start."""
    return text_or_none(first(arguments, *current_dialects.get().agent_arguments)) if type(arguments) is dict else None
