"""Messages out of whatever holds them: a list, one message, a whole request or a whole response."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby, takewhile
from typing import Any

from msgspec.structs import replace

from otel_runtree.dialects.content import are_parts, is_part, parts_of, result_message, sorted_parts, text_of
from otel_runtree.dialects.formats import KEYED_PARTS, MESSAGE_REWRITERS, ROLES
from otel_runtree.dialects.formats.langchain import unwrapped
from otel_runtree.dialects.formats.openai import listed_call
from otel_runtree.dialects.formats.parts import Json, Result
from otel_runtree.dialects.indexed import IndexedEntry
from otel_runtree.dialects.message import Call, Message, Role
from otel_runtree.dialects.payload import decoded
from otel_runtree.dialects.reprs import object_in
from otel_runtree.dialects.values import dig
from otel_runtree.model.jsontext import first, parsed

_INSTRUCTION_KEYS = ("system", "instructions", "system_instruction", "systemInstruction", "system_prompt")
_REQUEST_KEYS = ("messages", "contents", "input", "prompt", "prompts", "message", "inputs", "kwargs", "args")
_RESPONSE_KEYS = (
    *("choices", "generations", "candidates", "message", "messages", "replies"),
    *("output", "outputs", "content", "response", "text", "completion"),
)
# A model may answer with JSON of its own that has a key above; these show that the object is an API's.
_RESPONSE_MARKERS = frozenset(
    {"usage", "model", "finish_reason", "finishReason", "generation_info", "usage_metadata", "additional_kwargs"}
)
_OTHER_CONTENT_KEYS = ("blocks", "text", "refusal", "thought")
# AgentCore puts a message's content into one more object.
_CONTENT_WRAPPER_KEYS = frozenset({"content", "message", "finish_reason", "id"})
_ASSISTANT_KEYS = frozenset(
    {"tool_calls", "toolCalls", "function_call", "reasoning", "reasoning_content", "additional_kwargs"}
)
# Beside calls, some instrumentations encode a reply that has no text as they would encode any value.
_ENCODED_NOTHING = ('""', "null", "None", "[]")
# One history is kept for each agent that is likely to be running at once. Any other is parsed again in full.
_CACHED_HISTORIES = 8
# A text of fewer characters takes no longer to parse than to find in the cache.
_LONG_HISTORY = 4096


class HistoryCache:
    """The message lists last read in one trace. A list that extends one of them is read only from there on.

    Each call of an agent's loop replays all the earlier messages, so without this the parsing would be quadratic.
    """

    def __init__(self) -> None:
        self._recent: list[tuple[Sequence[Any], list[Message]]] = []
        self._texts: list[tuple[str, list[Any]]] = []
        """Long JSON lists without their closing bracket, and their entries."""

    def decoded(self, value: Any) -> Any:
        """The same as `payload.decoded`, but of a list that has only grown, just the new entries are parsed."""
        if type(value) is not str or len(value) < _LONG_HISTORY or not value.startswith('[{"') or value[-1] != "]":
            return decoded(value)
        entries = None
        for at, (opening, earlier) in enumerate(self._texts):
            if value.startswith(",", len(opening)) and value.startswith(opening):
                added = parsed(f"[{value[len(opening) + 1 :]}")
                entries = earlier + added if added and type(added) is list else None
                del self._texts[at]
                break
        if type(whole := entries or decoded(value)) is list:
            self._texts = [(value[:-1], whole), *self._texts[: _CACHED_HISTORIES - 1]]
        return whole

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
            self._recent = [(entries, messages), *self._recent[: _CACHED_HISTORIES - 1]]
        return messages


def messages_in(value: Any, role: Role, histories: HistoryCache | None = None) -> list[Message]:
    """`role` is that of a message which states none: `user` in a request, `assistant` in a response."""
    kind = type(value)
    if kind is dict:
        return _message(value, role) if "role" in value else _in_object(value, role, histories)
    if kind is list or kind is tuple:
        return _in_list(value, role, histories) if value else []
    if kind is IndexedEntry:
        value = value.nested()
        if type(inner := value.get("message")) is dict:
            value = value | inner if len(value) > 1 else inner
        return _message(value, role)
    if kind is str:
        messages = messages_in(fields, role, histories) if (fields := object_in(value)) is not value else None
        return messages or _message({"content": value}, role)
    return []


def _in_list(entries: Sequence[Any], role: Role, histories: HistoryCache | None) -> list[Message]:
    opening = entries[0]
    kind = type(opening)
    if kind is str and len(entries) == 2 and opening in ROLES:
        return _message({"role": opening, "content": entries[1]}, role)
    if kind is list and len(entries) == 1:
        return messages_in(opening, role, histories)
    if kind is dict and "role" not in opening and are_parts(entries):
        return _message({"content": entries}, role)
    if histories is not None:
        return histories.read(entries)
    if len(entries) == 1:
        return messages_in(opening, role)
    messages: list[Message] = []
    for entry in entries:
        messages += messages_in(entry, role)
    if role == "assistant" and all(dig(entry, "finish_reason") for entry in entries):
        return [replace(message, is_finished=True) for message in messages]
    return messages


def _in_object(value: Json, role: Role, histories: HistoryCache | None) -> list[Message]:
    value = unwrapped(value)
    kind = value.get("type")
    if (
        "tool_calls" in value
        or "toolCalls" in value
        or (type(kind) is str and "content" in value and kind.lower() in ROLES)
    ):
        return _message(value, role)
    for rewrite in MESSAGE_REWRITERS if "parts" in value else ():
        if standard := rewrite(value):
            return [message for entry in standard for message in _message(entry, role)]
    if len(value) == 2 and "type" in value and type(value.get("value")) is list:
        return messages_in(value["value"], role, histories)
    if is_part(value):
        return _message({"content": [value]}, role)
    if role == "assistant":
        return _in_response(value)
    for key in _REQUEST_KEYS:
        if value.get(key) and (messages := messages_in(value[key], role, histories)):
            instructions = first(value, *_INSTRUCTION_KEYS) or dig(value, "config", "system_instruction")
            return (
                [Message("system", text), *messages] if instructions and (text := text_of(instructions)) else messages
            )
    return _message(value, role) if "content" in value or "parts" in value else []


def _in_response(value: Json) -> list[Message]:
    is_wrapper = len(value) == 1 or not _RESPONSE_MARKERS.isdisjoint(value)
    for key in _RESPONSE_KEYS:
        if inner := value.get(key):
            holds_text = type(inner) is str or (type(inner) is list and type(inner[0]) is str)
            if (is_wrapper or not holds_text) and (messages := messages_in(inner, "assistant")):
                return messages
    return _message(value, "assistant") if "parts" in value else []


def _message(raw: Json, default: Role) -> list[Message]:
    stated = raw.get("role") or raw.get("type")
    known = ROLES.get(stated) or ROLES.get(stated.lower().rpartition(".")[2]) if type(stated) is str else None
    role = known or default
    content = raw.get("parts") or raw.get("contents") or raw.get("content") or first(raw, *_OTHER_CONTENT_KEYS)
    if not content and role != "assistant" and not KEYED_PARTS.keys().isdisjoint(raw):
        # Where a message was flattened into attributes, its one part may stand beside its role.
        content = [{key: raw[key]} for key in raw.keys() & KEYED_PARTS.keys()]
    if type(content) is dict and content.keys() <= _CONTENT_WRAPPER_KEYS:
        content = first(content, "content", "message")
    results, verbatim, reasoning, calls = sorted_parts(content, is_reply=role == "assistant")
    if role == "tool":
        if results:
            return results
        call_id = first(raw, "tool_call_id", "toolCallId", "call_id", "id")
        if not call_id and content and are_parts(content) and not any(parts_of(content)):
            return []
        content = raw.get("content") if content is None else content
        return [result_message(Result(content, call_id, raw.get("name"), raw.get("status") == "error"))]
    text = verbatim.strip()
    verbatim = verbatim if role == "assistant" and len(text) < len(verbatim) else ""

    if results and (role, default) == ("assistant", "user") and type(content) is list and any(map(_is_result, content)):
        return _steps_in(content)

    if role == "assistant" and not _ASSISTANT_KEYS.isdisjoint(raw):
        more = more if type(more := raw.get("additional_kwargs")) is dict else {}
        listed = raw.get("tool_calls") or raw.get("toolCalls") or more.get("tool_calls") or raw.get("function_call")
        calls = _listed_calls(listed) if listed else calls
        if not reasoning and (
            thought := raw.get("reasoning_content") or raw.get("reasoning") or more.get("reasoning_content")
        ):
            reasoning = _reasoning_text(thought)
    if calls or reasoning:
        text = "" if text in _ENCODED_NOTHING else text
        lead = _text_before_calls(content) if results else ""
        return [Message("assistant", text, reasoning, calls, verbatim=verbatim, lead=lead), *results]
    # An assistant's message with nothing in it still marks a place in the history.
    if text or (known == "assistant" and not results):
        results.append(Message(role, text, verbatim=verbatim))
    return results


def _steps_in(content: list[Any]) -> list[Message]:
    """Some frameworks replay all the steps for one question as one message, each step's results after its calls."""
    steps = (
        {"role": "tool" if are_results else "assistant", "parts": list(parts)}
        for are_results, parts in groupby(content, _is_result)
    )
    return [message for step in steps for message in _message(step, "user")]


def _reasoning_text(recorded: Any) -> str:
    """Braintrust has a list of thoughts, each with a `content` and no type."""
    is_bare = type(recorded) is list and all(type(thought) is dict and "type" not in thought for thought in recorded)
    return text_of([thought.get("content", thought) for thought in recorded] if is_bare else recorded)


def _text_before_calls(content: Any) -> str:
    opening = takewhile(lambda part: type(part) is not Call, parts_of(content))
    return "\n".join(part for part in opening if type(part) is str).strip()


def _is_result(part: Any) -> bool:
    """The result of a tool that the provider ran is left out, since it belongs to the reply."""
    return dig(part, "type") == "tool_call_response" and not part.get("builtin")


def _listed_calls(listed: Any) -> list[Call]:
    listed = decoded(listed)
    entries = listed if type(listed) in (list, tuple) else [listed]
    return [listed_call(entry) for entry in entries if type(entry) is dict]
