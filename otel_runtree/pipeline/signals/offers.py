"""Signals of a call to a tool that the agent was not offered, or with arguments that break the tool's schema."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from otel_runtree.model.item import Item
from otel_runtree.pipeline.signals.calls import MASK, PairedCall
from otel_runtree.pipeline.signals.signal import Signal

_JSON_TYPES: dict[type, tuple[str, ...]] = {
    str: ("string",),
    int: ("integer", "number"),
    float: ("number",),
    bool: ("boolean",),
    list: ("array",),
    dict: ("object",),
    type(None): ("null",),
}
_KNOWN_TYPES = {name for names in _JSON_TYPES.values() for name in names}
# A schema may refer to itself, and real arguments are far less deep than this.
_MAX_DEPTH = 12


def offer_signals(item: Item, calls: list[PairedCall], *, has_content: bool) -> Iterator[Signal]:
    agents = {agent.id: agent for agent in item.agents if agent.tools or agent.tool_definitions}
    schemas = {
        key: {tool.name: tool.parameters for tool in agent.tool_definitions or ()} for key, agent in agents.items()
    }
    for call in calls:
        turn = call.turn
        if turn.agent_id not in agents:
            continue
        offered = schemas[turn.agent_id]
        if call.tool in offered or call.tool in (agents[turn.agent_id].tools or ()):
            schema = offered.get(call.tool)
            # Masked or cut arguments are no longer the ones that the model gave.
            is_checked = schema and has_content and turn.arguments is not None and not _was_changed(turn.text)
            if is_checked and (fault := _fault_of_call(call, schema)):
                message = f"{call.tool} was called against its schema: {fault}"
                yield Signal("invalid_arguments", message, call.turns, turn.agent_id, call.tool)
        # The application and the provider run tools of their own too, and frameworks leave handoffs off the list.
        elif not turn.addressee and (call.failed or turn.requested_by or not turn.call_id):
            message = f"{call.tool} was called, but {turn.agent_id} was not offered it"
            yield Signal("unknown_tool", message, call.turns, turn.agent_id, call.tool)


def _was_changed(text: str) -> bool:
    return text.endswith("[cut]") or MASK in text


def _fault_of_call(call: PairedCall, schema: Any) -> str | None:
    """How the call breaks the schema, or None.

    A tool's span may record the function's own arguments in place of the model's: a bare value, or the model's object
    under one parameter name. Both pass if the call did not fail.
    """
    arguments = call.turn.arguments
    if type(arguments) is not dict and not call.failed:
        return None
    fault = _fault(arguments, schema, "the arguments", schema, 0)
    if fault and not call.failed and [type(value) for value in arguments.values()] == [dict]:
        return _fault(next(iter(arguments.values())), schema, "the arguments", schema, 0) and fault
    return fault


def _fault(value: Any, schema: Any, place: str, root: Any, depth: int) -> str | None:
    """The first way in which the value breaks a common JSON Schema keyword. Other and malformed keywords pass."""
    if type(schema) is not dict or depth > _MAX_DEPTH:
        return None
    if "$ref" in schema:
        return _fault(value, _referent(schema["$ref"], root), place, root, depth + 1)
    if (choices := schema.get("anyOf") or schema.get("oneOf")) and type(choices) is list:
        # The search ends at the first choice that fits, or choices that refer to their own schema would multiply.
        faults = (_fault(value, choice, place, root, depth + 1) for choice in choices)
        return fault if (fault := next(faults)) and all(faults) else None
    if value is None and schema.get("nullable"):
        return None
    if not _has_type(value, wanted := schema.get("type")):
        return f"{place} should be of type {' or '.join(_type_names(wanted))}"
    if type(allowed := schema.get("enum")) is list and value not in allowed:
        return f"{place} is not one of the allowed values"
    if type(value) is dict:
        return _fault_of_object(value, schema, f"{place}." if depth else "", root, depth + 1)
    if type(value) is list and (each := schema.get("items")):
        return next(filter(None, (_fault(element, each, f"{place}[]", root, depth + 1) for element in value)), None)
    return _fault_of_number(value, schema, place) if type(value) in (int, float) else None


def _fault_of_object(value: dict[str, Any], schema: dict[str, Any], prefix: str, root: Any, depth: int) -> str | None:
    required, properties = schema.get("required"), schema.get("properties")
    required = required if type(required) is list else []
    for name in required:
        if type(name) is str and name not in value:
            return f"{prefix}{name} is missing"
    if type(properties) is not dict:
        return None
    for name, inner in value.items():
        if name not in properties:
            if schema.get("additionalProperties") is False and "patternProperties" not in schema:
                return f"there is no argument {prefix}{name}"
        # Models and frameworks write null for an optional argument that they leave out.
        elif (inner is not None or name in required) and (
            fault := _fault(inner, properties[name], prefix + name, root, depth)
        ):
            return fault
    return None


def _fault_of_number(value: float, schema: dict[str, Any], place: str) -> str | None:
    if type(least := schema.get("minimum", value)) in (int, float) and value < least:
        return f"{place} is below {least}"
    if type(most := schema.get("maximum", value)) in (int, float) and value > most:
        return f"{place} is above {most}"
    return None


def _has_type(value: Any, wanted: Any) -> bool:
    actual = _JSON_TYPES.get(int if type(value) is float and value.is_integer() else type(value), ())
    if wanted is None or wanted in actual:
        return True
    names = set(_type_names(wanted))
    return not names or not names <= _KNOWN_TYPES or not names.isdisjoint(actual)


def _type_names(wanted: Any) -> list[str]:
    """The names in a schema's `type`, in lower case, because Gemini writes them in capitals."""
    return [str(name).lower() for name in (wanted if type(wanted) is list else [wanted])]


def _referent(reference: Any, root: Any) -> Any:
    for key in str(reference).split("/")[1:]:
        root = root.get(key) if type(root) is dict else None
    return root if str(reference).startswith("#") else None
