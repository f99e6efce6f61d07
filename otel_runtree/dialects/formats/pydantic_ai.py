"""Pydantic AI's own messages. A request or a response is a list of parts, and each part's kind says who speaks."""

from __future__ import annotations

from otel_runtree.dialects.formats.parts import Json, MessageFormat

_ROLES = {"system-prompt": "system", "user-prompt": "user", "retry-prompt": "user"}
_TYPES = {
    "thinking": "reasoning",
    **dict.fromkeys(("tool-call", "builtin-tool-call"), "tool_call"),
    **dict.fromkeys(("tool-return", "builtin-tool-return", "retry-prompt"), "tool_call_response"),
}


def _as_standard(message: Json) -> list[Json] | None:
    parts = message.get("parts")
    if type(parts) is not list or not all(type(part) is dict and type(part.get("part_kind")) is str for part in parts):
        return None
    if message.get("kind") == "response":
        return [{"role": "assistant", "parts": list(map(_part, parts))}]
    instructions = [{"role": "system", "content": message["instructions"]}] if message.get("instructions") else []
    return instructions + [
        {"role": "tool", "parts": [_part(part)]}
        if part.get("tool_name")
        else {"role": _ROLES.get(part["part_kind"], "user"), "content": part.get("content")}
        for part in parts
    ]


def _part(part: Json) -> Json:
    kind = part["part_kind"]
    return part | {
        "type": _TYPES.get(kind, kind),
        "id": part.get("tool_call_id"),
        "name": part.get("tool_name"),
        "is_error": kind == "retry-prompt",
        "builtin": kind.startswith("builtin"),
    }


FORMAT = MessageFormat(as_standard=_as_standard)
