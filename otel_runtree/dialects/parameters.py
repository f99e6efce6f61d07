"""What a model call was set up with: its parameters and the definitions of its tools."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Sequence
from typing import Any

from otel_runtree.dialects.indexed import IndexedEntry
from otel_runtree.dialects.payload import decoded
from otel_runtree.dialects.values import json_value, text_or_none
from otel_runtree.model.item_parts import ToolDefinition
from otel_runtree.model.jsontext import first

# Requests also hold prompts, headers and keys, so only these are kept.
_NAMES = (
    *("temperature", "top_p", "top_k", "min_p", "seed", "n", "stop", "max_tokens", "stream", "logprobs"),
    *("frequency_penalty", "presence_penalty", "repetition_penalty", "tool_choice", "parallel_tool_calls"),
    *("response_format", "reasoning", "reasoning_effort", "thinking", "verbosity", "service_tier"),
)
_SYNONYMS = {
    **dict.fromkeys(("max_completion_tokens", "max_output_tokens", "max_new_tokens"), "max_tokens"),
    **dict.fromkeys(("candidate_count", "choice.count"), "n"),
    "stop_sequences": "stop",
    "thinking_config": "thinking",
}
_SNAKE_CASE = {name: name for name in _NAMES} | _SYNONYMS
PARAMETER_NAMES = _SNAKE_CASE | {re.sub(r"_(.)", lambda at: at[1].upper(), key): to for key, to in _SNAKE_CASE.items()}
"""Each spelling of a parameter, with the name that the item gives it."""
# Gemini, Bedrock and some frameworks keep the parameters one level down.
_SECTIONS = frozenset({"config", "generation_config", "generationConfig", "inferenceConfig", "generation_kwargs"})
# What instrumentations record for a parameter that was not given.
_UNSET = re.compile(r'"?(?:<|NOT_GIVEN|Infinity|None|null|$)')

_SCHEMA_WORDS = {"type", "anyOf", "oneOf", "allOf", "$ref", "enum", "title", "description"}
_SCHEMA_KEYS = ("parameters", "input_schema", "inputSchema", "parameters_json_schema", "parametersJsonSchema")
_DEFINITION_KEYS = ("function", "tool", "json_schema", "toolSpec", "data", "tools")
_DEFINITION_LISTS = ("function_declarations", "functionDeclarations", "function_tools")


def parameters_in(value: Any) -> dict[str, Any] | None:
    """The parameters in a whole request, or in an object of settings."""
    if type(value := decoded(value)) is not dict:
        return None
    found: dict[str, Any] = {}
    for key, given in value.items():
        if key in PARAMETER_NAMES and (given := _parameter(given)) is not None:
            found[PARAMETER_NAMES[key]] = given
        elif key in _SECTIONS and type(given) is dict:
            found |= parameters_in({name: given[name] for name in given if name not in _SECTIONS}) or {}
    return found or None


def one_parameter(spelling: str) -> Callable[[Any], dict[str, Any] | None]:
    """A parser for an attribute that holds a single parameter."""
    name = PARAMETER_NAMES[spelling]
    return lambda value: None if (value := _parameter(value)) is None else {name: value}


def _parameter(value: Any) -> Any:
    if value is None or type(value) in (int, bool):
        return value
    if type(value) is float:
        return value if math.isfinite(value) else None
    return None if not value or (type(value) is str and _UNSET.match(value)) else json_value(decoded(value))


def own_definition(name: str, description: Any, schema: Any) -> ToolDefinition:
    """What a tool's own span says of it. Some record only the properties there, and some a call's arguments."""
    schema = json_value(decoded(schema))
    if type(schema) is dict and "properties" not in schema and schema.get("type") != "object":
        are_properties = all(type(value) is dict and _SCHEMA_WORDS & value.keys() for value in schema.values())
        schema = {"type": "object", "properties": schema} if are_properties else None
    return ToolDefinition(name, text_or_none(description), schema if type(schema) is dict else None)


def definitions_in(value: Any) -> Sequence[ToolDefinition]:
    """The tools that a model was offered, in any provider's format."""
    value = value.nested() if type(value) is IndexedEntry else decoded(value)
    if isinstance(value, (list, tuple)):
        return [definition for entry in value for definition in definitions_in(entry)]
    if type(value) is not dict:
        return [ToolDefinition(value)] if type(value) is str and value.replace("-", "_").isidentifier() else []
    if not (name := text_or_none(value.get("name"))):
        return definitions_in(first(value, *_DEFINITION_KEYS, *_DEFINITION_LISTS))
    schema = decoded(first(value, *_SCHEMA_KEYS))
    # Bedrock wraps the schema once more.
    schema = schema["json"] if type(schema) is dict and schema.keys() == {"json"} else schema
    parameters = json_value(schema) if type(schema) is dict else None
    return [ToolDefinition(name, text_or_none(value.get("description")), parameters)]
