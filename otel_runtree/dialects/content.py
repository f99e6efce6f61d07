"""A message's content as parts, and a tool's result as bare text."""

from __future__ import annotations

from typing import Any

from otel_runtree.dialects.formats import KEYED_PARTS, TYPED_PARTS
from otel_runtree.dialects.formats.langchain import unwrapped
from otel_runtree.dialects.formats.parts import Json, Part, Reasoning, Result
from otel_runtree.dialects.message import Call, Message
from otel_runtree.dialects.payload import decoded
from otel_runtree.dialects.reprs import object_in
from otel_runtree.dialects.values import HIDDEN, as_json, first, text_or_none

# A result that is an object with one of these keys, and otherwise only bookkeeping, is the value under that key.
_RESULT_KEYS = ("result", "output", "content", "return_value", "value", "response")
_BOOKKEEPING = frozenset({"kwargs", "isError", "is_error", "structuredContent", "meta", "_meta", "toolUseId"})
_CALL_ID_KEYS = frozenset({"tool_call_id", "toolUseId", "tool_use_id", "call_id"})
_PART_BODIES = frozenset({"text", "content", "data", "source", "image_url", "response", "result", "output", "base64"})
_MEDIA_TYPES = ("file", "document", "image", "audio")
_MEDIA_BODIES = frozenset({"mime_type", "mimeType", "media_type", "mediaType", "base64", "source_type"})
_JSON_PARTS = ("[{", '{"type"')
_VALUE_TYPES = ("text", "json", "content", "error-text", "error-json")


def parts_of(content: Any) -> list[Part]:
    kind = type(content)
    if kind is str:
        # Some instrumentations put a list of parts, or one, into the text as JSON.
        if content.startswith(_JSON_PARTS) and are_parts(inner := decoded(content)):
            return parts_of(inner)
        return [content]
    if kind is dict:
        return parts_of(content.get("parts", [content]))
    if kind is not list and kind is not tuple:
        return [] if content is None else [as_json(content)]
    parts: list[Part] = []
    for entry in content:
        if type(entry) is not dict:
            parts += parts_of(entry)
        elif type(part := _part(entry)) is str and part.startswith(_JSON_PARTS):
            parts += parts_of(part)
        else:
            parts.append(part)
    return parts


def sorted_parts(content: Any) -> tuple[list[Message], str, str, list[Call]]:
    """The results, the text, the reasoning and the calls in a message's content."""
    results: list[Message] = []
    calls: list[Call] = []
    texts, thoughts = [], []
    for part in parts_of(content):
        if type(part) is str:
            if len(part) > 20 or part not in HIDDEN:
                texts.append(part)
        elif type(part) is Call:
            calls.append(part)
        elif type(part) is Result:
            results.append(result_message(part))
        elif type(part) is Reasoning:
            thoughts.append(text_of(part.text))
    return results, "\n".join(texts).strip(), "\n\n".join(thoughts).strip() if thoughts else "", calls


def are_parts(value: Any) -> bool:
    if type(value) is dict:
        return is_part(value)
    return isinstance(value, list | tuple) and bool(value) and all(type(one) is dict and is_part(one) for one in value)


def is_part(value: Json) -> bool:
    if "role" in value:
        return False
    kind = value.get("type")
    if type(kind) is str:
        return kind in TYPED_PARTS
    return len(value) == 1 and ("text" in value or "json" in value or next(iter(value)) in KEYED_PARTS)


def _part(part: Json) -> Part:
    kind = part.get("type")
    if type(kind) is str and (reader := TYPED_PARTS.get(kind)):
        return reader(part)
    for key, value in part.items():
        if type(value) is dict:
            if key == "message_content":
                return _part(value)
            if reader := KEYED_PARTS.get(key):
                return reader(value)
    if type(text := part.get("text")) is str:
        return Reasoning(text) if part.get("thought") else text
    return as_json(part.get("json", part)) if part.keys() - {"type"} else None


def text_of(content: Any) -> str:
    return sorted_parts(content)[1]


def result_message(result: Result) -> Message:
    text, failed = result_text(result.value)
    call_id, name = text_or_none(result.call_id), text_or_none(result.tool_name)
    return Message("tool", text, "", (), call_id, name, failed or result.failed)


def result_text(recorded: Any) -> tuple[str, bool]:
    """A tool's result without its envelopes, and whether one of them flags it as a failure."""
    failed = False
    while True:
        value = decoded(recorded)
        if type(value) is str and "tool_call_id=" in value:
            value = object_in(value)
        if type(value) is str:
            return "" if len(value) < 20 and value in HIDDEN else value.strip(), failed
        if _are_result_parts(value):
            return _parts_text(value, failed)
        if type(value) is not dict:
            break
        is_envelope, inner, flagged = _opened(unwrapped(value))
        failed |= flagged
        if not is_envelope:
            break
        recorded = inner
    return "" if value is None else as_recorded(recorded, value), failed


def as_recorded(recorded: Any, value: Any) -> str:
    """Data as its emitter wrote it, unless that left its letters as escapes, which nobody can read."""
    return recorded.strip() if type(recorded) is str and "\\u" not in recorded else as_json(value)


def _are_result_parts(value: Any) -> bool:
    """A tool's own data may have a `type` such as `file` too, so a part must also carry what it is a part of."""
    entries = [value] if type(value) is dict else value
    return are_parts(value) and all("type" not in one or _has_body(one) for one in entries)


def _has_body(part: Json) -> bool:
    if part["type"] in _MEDIA_TYPES:
        return type(part.get("source")) is dict or not _MEDIA_BODIES.isdisjoint(part)
    return not _PART_BODIES.isdisjoint(part)


def _parts_text(value: Any, failed: bool) -> tuple[str, bool]:
    texts = []
    for part in parts_of(value):
        if type(part) is Result:
            text, flagged = result_text(part.value)
            texts.append(text)
            failed |= flagged or part.failed
        elif type(part) is str:
            texts.append(part)
    return "\n".join(texts).strip(), failed


def _opened(value: Json) -> tuple[bool, Any, bool]:
    flagged = value.get("isError") is True or value.get("is_error") is True
    if value.get("type") in _VALUE_TYPES and "value" in value:
        return True, value["value"], value["type"].startswith("error")
    if "content" in value and (not _CALL_ID_KEYS.isdisjoint(value) or value.get("role") == "tool"):
        return True, value["content"], flagged or value.get("status") == "error"
    if "raw_output" in value and "tool_name" in value:
        return True, first(value, "blocks", "content", "raw_output"), flagged
    keys = value.keys() - _BOOKKEEPING
    if keys == {"error"} and value["error"]:
        return True, value["error"], True
    if len(keys) == 1 and keys.pop() in _RESULT_KEYS:
        return True, first(value, *_RESULT_KEYS), flagged
    return False, None, flagged
