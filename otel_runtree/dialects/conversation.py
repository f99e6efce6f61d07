"""Messages out of whatever holds them: a list, one message, a whole request or a whole response."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from otel_runtree.dialects.content import are_parts, is_part, parts_of, result_message, text_of
from otel_runtree.dialects.indexed import Entry
from otel_runtree.dialects.message import Call, Message, Role
from otel_runtree.dialects.payload import decoded
from otel_runtree.dialects.reprs import object_in
from otel_runtree.dialects.shapes import ROLES
from otel_runtree.dialects.shapes.langchain import unwrapped
from otel_runtree.dialects.shapes.openai import listed_call
from otel_runtree.dialects.shapes.shape import Json, Reasoning, Result
from otel_runtree.dialects.values import HIDDEN, dig, first

_INSTRUCTION_KEYS = ("system", "instructions", "system_instruction", "systemInstruction", "system_prompt")
_REQUEST_KEYS = ("messages", "contents", "input", "prompt", "prompts", "message", "inputs", "kwargs", "args")
_RESPONSE_KEYS = (
    *("choices", "generations", "candidates", "message", "messages", "replies"),
    *("output", "outputs", "content", "response", "text", "completion"),
)
# A model may answer with JSON of its own that has a key above; these show that the object is an API's.
_RESPONSE_SIGNS = frozenset({"usage", "model", "finish_reason", "finishReason", "generation_info", "usage_metadata"})
_OTHER_CONTENT_KEYS = ("blocks", "text", "refusal", "thought")
_REMEMBERED_HISTORIES = 8


class Histories:
    """The message lists last read in one trace. A list that extends one of them is read only from there on."""

    def __init__(self) -> None:
        self._recent: list[tuple[Sequence[Any], list[Message]]] = []

    def read(self, entries: Sequence[Any]) -> list[Message]:
        messages: list[Message] = []
        known = 0
        for at, (earlier, read) in enumerate(self._recent):
            if len(earlier) <= len(entries) and entries[: len(earlier)] == earlier:
                known, messages = len(earlier), read.copy()
                del self._recent[at]
                break
        for entry in entries[known:]:
            messages += messages_in(entry, "user")
        if messages:
            self._recent = [(entries, messages), *self._recent[: _REMEMBERED_HISTORIES - 1]]
        return messages


def messages_in(value: Any, role: Role, histories: Histories | None = None) -> list[Message]:
    """`role` is that of a message which states none: `user` in a request, `assistant` in a response."""
    if type(value) is Entry:
        value = value.nested()
        return _message(value | inner if type(inner := value.get("message")) is dict else value, role)
    if type(value) is dict:
        return _in_object(value, role, histories)
    if type(value) is str:
        messages = messages_in(fields, role, histories) if (fields := object_in(value)) is not value else None
        return messages or _message({"content": value}, role)
    if not isinstance(value, list | tuple):
        return []
    if len(value) == 2 and type(value[0]) is str and value[0] in ROLES:
        return _message({"role": value[0], "content": value[1]}, role)
    if len(value) == 1 and type(value[0]) is list:
        return messages_in(value[0], role, histories)
    if are_parts(value):
        return _message({"content": value}, role)
    if histories is not None:
        return histories.read(value)
    return [message for entry in value for message in messages_in(entry, role)]


def _in_object(value: Json, role: Role, histories: Histories | None) -> list[Message]:
    if "role" in value:
        return _message(value, role)
    value = unwrapped(value)
    kind = value.get("type")
    if (
        "tool_calls" in value
        or "toolCalls" in value
        or (type(kind) is str and "content" in value and kind.lower() in ROLES)
    ):
        return _message(value, role)
    if is_part(value):
        return _message({"content": [value]}, role)
    if role == "assistant":
        return _in_response(value)
    for key in _REQUEST_KEYS:
        if value.get(key) and (messages := messages_in(value[key], role, histories)):
            instructions = first(value, *_INSTRUCTION_KEYS) or dig(value, "config", "system_instruction")
            return [Message("system", text), *messages] if (text := text_of(instructions)) else messages
    return _message(value, role) if "content" in value or "parts" in value else []


def _in_response(value: Json) -> list[Message]:
    is_wrapper = len(value) == 1 or not _RESPONSE_SIGNS.isdisjoint(value)
    for key in _RESPONSE_KEYS:
        inner = value.get(key)
        holds_text = type(inner) is str or (type(inner) is list and inner and type(inner[0]) is str)
        if inner and (is_wrapper or not holds_text) and (messages := messages_in(inner, "assistant")):
            return messages
    return _message(value, "assistant") if "parts" in value else []


def _message(raw: Json, default: Role) -> list[Message]:
    stated = raw.get("role") or raw.get("type")
    role = (
        ROLES.get(stated) or ROLES.get(stated.lower().rpartition(".")[2], default) if type(stated) is str else default
    )
    content = raw.get("parts") or raw.get("contents") or raw.get("content") or first(raw, *_OTHER_CONTENT_KEYS)
    if role == "tool" and not _holds_results(content):
        call_id = first(raw, "tool_call_id", "toolCallId", "call_id", "id")
        return [result_message(Result(content, call_id, raw.get("name"), raw.get("status") == "error"))]

    messages, texts, thoughts, calls = _sorted_parts(content)
    if role == "assistant" and len(raw) > 1:
        calls = _listed_calls(raw) or calls
        thought = first(raw, "reasoning_content", "reasoning") or dig(raw, "additional_kwargs", "reasoning_content")
        thoughts = thoughts or ([text_of(thought)] if thought else [])
    text, reasoning = "\n".join(texts).strip(), "\n\n".join(thoughts).strip()
    if calls or reasoning:
        return [Message("assistant", text, reasoning, calls), *messages]
    # An assistant's message with nothing in it still marks a place in the history.
    if (text and role != "tool") or (role == "assistant" and stated and not messages):
        messages.append(Message(role, text))
    return messages


def _holds_results(content: Any) -> bool:
    return type(content) is not dict and any(type(part) is Result for part in parts_of(content))


def _sorted_parts(content: Any) -> tuple[list[Message], list[str], list[str], list[Call]]:
    results: list[Message] = []
    texts: list[str] = []
    thoughts: list[str] = []
    calls: list[Call] = []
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
    return results, texts, thoughts, calls


def _listed_calls(raw: Json) -> list[Call]:
    listed = raw.get("tool_calls") or raw.get("toolCalls") or dig(raw, "additional_kwargs", "tool_calls")
    if listed := decoded(listed or raw.get("function_call")):
        entries = listed if isinstance(listed, list | tuple) else [listed]
        return [listed_call(entry) for entry in entries if type(entry) is dict]
    return []
