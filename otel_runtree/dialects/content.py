"""A message's content as parts, and a tool's result as bare text."""

from __future__ import annotations

import re
from typing import Any, Literal

from otel_runtree.dialects.formats import KEYED_PARTS, TYPED_PARTS
from otel_runtree.dialects.formats.langchain import unwrapped
from otel_runtree.dialects.formats.openai import listed_call
from otel_runtree.dialects.formats.parts import Json, Part, Reasoning, Result
from otel_runtree.dialects.message import Call, Message, join_pieces
from otel_runtree.dialects.payload import decoded
from otel_runtree.dialects.reprs import object_in
from otel_runtree.dialects.values import HIDDEN, as_json, present, text_or_none
from otel_runtree.model.jsontext import first

# A result that is an object with one of these keys, and otherwise only bookkeeping, may be the value under that key.
_RESULT_KEYS = ("result", "output", "content", "return_value", "value", "response")
_BOOKKEEPING = frozenset({"kwargs", "isError", "is_error", "toolUseId"})
_CALL_ID_KEYS = frozenset({"tool_call_id", "toolUseId", "tool_use_id", "call_id"})
_MESSAGE_KEYS = (
    _CALL_ID_KEYS
    | _BOOKKEEPING
    | {"content", "type", "name", "id", "status", "artifact", "cache_control"}
    | {"additional_kwargs", "response_metadata"}
)
_TYPED_VALUE_KEYS = frozenset({"type", "value", "providerOptions"})
_FUNCTION_RESPONSE_KEYS = frozenset({"id", "name", "response"})
_BLOCK_START = re.compile(r"""\[?\{\s*["']|\[?[A-Z]\w*\(\w+=""")
_PART_BODIES = frozenset({"text", "content", "data", "source", "image_url", "response", "result", "output", "base64"})
_MEDIA_TYPES = ("file", "document", "image", "audio")
_MEDIA_BODIES = frozenset({"mime_type", "mimeType", "media_type", "mediaType", "base64", "source_type"})
# What the protocols put on a part of a result and around a list of parts. Any other key may be the tool's own data.
_NOTES = _MESSAGE_KEYS | {"meta", "_meta", "metadata", "state", "created_at", "finished_at", "timestamp", "index"}
_PART_KEYS = (
    _PART_BODIES
    | _MEDIA_BODIES
    | _NOTES
    | {"annotations", "citations", "providerOptions", "providerMetadata", "extras"}
)
_MCP_RESULT_KEYS = _NOTES | {"structuredContent", "structured_content"}
_REASONING_TYPE = re.compile(r"(?i)reasoning|thinking")
_CALL_TYPE = re.compile(r"(?i)(?:tool.?)?(?:call|use)(?:content)?$")
_RESULT_TYPE = re.compile(r"(?i)(?:result|output|return|response|error)(?:content)?$")
_JSON_PARTS = ("[{", '{"type"', *(f'{{"{kind}": {{' for kind in _MEDIA_TYPES))
_VALUE_TYPES = ("text", "json", "content", "error-text", "error-json")


def parts_of(content: Any) -> list[Part]:
    kind = type(content)
    if kind is str:
        # Some instrumentations put a list of parts, or one, into the text as JSON.
        if content.startswith(_JSON_PARTS) and are_parts(inner := decoded(content)) and not _has_own_fields(inner):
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


def sorted_parts(content: Any, *, is_reply: bool = False) -> tuple[list[Message], str, str, list[Call]]:
    """The results, the untrimmed text, the reasoning and the calls in a message's content."""
    if content is None:
        return [], "", "", []
    parts = _with_blocks_read(parts_of(content)) if is_reply else parts_of(content)
    if len(parts) == 1 and type(only := parts[0]) is str:
        return [], present(only) or "", "", []
    results: list[Message] = []
    calls: list[Call] = []
    stretches, thoughts = [], []
    texts: list[str] = []
    # The None closes the last stretch of text.
    for part in (*parts, None):
        if type(part) is str:
            if part not in HIDDEN:
                texts.append(part)
            continue
        # Texts on either side of another part are never chunks of one text.
        if texts:
            stretches.append(join_pieces(texts, "\n") if is_reply and len(texts) > 1 else "\n".join(texts))
            texts = []
        if type(part) is Call:
            # A call may be recorded twice in one message: as the provider's block, and as the framework's own call.
            if calls and is_reply and part.id:
                calls = [call for call in calls if not _is_same_call(call, part)]
            calls.append(part)
        elif type(part) is Result:
            results.append(result_message(part))
        elif type(part) is Reasoning:
            thoughts.append(sorted_parts(part.text)[1])
    return results, "\n".join(stretches), join_pieces(thoughts, "\n\n").strip() if thoughts else "", calls


def _is_same_call(first: Call, second: Call) -> bool:
    """Some providers give all the calls of a reply one id. A streamed block may lack its arguments."""
    has_same_id = first.id == second.id and first.name == second.name
    return has_same_id and (not first.arguments or decoded(first.arguments) == decoded(second.arguments))


def _with_blocks_read(parts: list[Part]) -> list[Part]:
    """Instrumentations write a block that they do not know into the text, as JSON or as a repr."""
    read: list[Part] = []
    for part in parts:
        if (
            type(part) is str
            and _BLOCK_START.match(part)
            and are_parts(blocks := object_in(part) if part[0].isupper() else decoded(part))
        ):
            inner = parts_of(blocks)
            # A model's own JSON answer may have a `text` or a `type` too, but holds no call and no reasoning.
            if any(type(block) is Reasoning or (type(block) is Call and block.name) for block in inner):
                read += inner
                continue
        read.append(part)
    return read


def are_parts(value: Any) -> bool:
    if type(value) is dict:
        return is_part(value)
    is_list = isinstance(value, (list, tuple))
    return is_list and bool(value) and all(type(entry) is dict and is_part(entry) for entry in value)


def is_part(value: Json) -> bool:
    if "role" in value:
        return False
    kind = value.get("type")
    if type(kind) is str:
        return kind in TYPED_PARTS
    if (
        "tool.name" in value
        or ("tool_id" in value and "tool_name" in value)
        or "message_content" in value
        or ("block_type" in value and str(value["block_type"]) in TYPED_PARTS)
    ):
        return True
    return len(value) == 1 and ("text" in value or "json" in value or next(iter(value)) in KEYED_PARTS)


def _part(part: Json) -> Part:
    kind = part.get("type") or part.get("block_type")
    if type(kind) is str and (reader := TYPED_PARTS.get(kind)):
        return reader(part)
    for key, value in part.items():
        if type(value) is dict:
            if key == "message_content":
                return _part(value)
            if reader := KEYED_PARTS.get(key):
                return reader(value)
    if type(kind) is str and (guessed := _part_of_unknown_type(kind, part)):
        return guessed
    if type(text := part.get("text")) is str:
        return Reasoning(text) if part.get("thought") else text
    # Genkit's reasoning and any-agent's calls have no type.
    if "tool.name" in part or ("tool_id" in part and "tool_name" in part):
        return listed_call(part)
    if type(part.get("reasoning")) is str:
        return Reasoning(part["reasoning"])
    return as_json(part.get("json", part)) if part.keys() - {"type"} else None


def _part_of_unknown_type(kind: str, part: Json) -> Part:
    """Frameworks have a type for each kind of tool and of reasoning, and its name says which of the three it is."""
    inner = inner if type(inner := part.get("content")) is dict else part
    if _REASONING_TYPE.search(kind):
        return Reasoning(first(inner, "text", "content"))
    call_id = first(inner, "call_id", "callId", "tool_call_id", "toolCallId", "tool_use_id", "id")
    if call_id and _RESULT_TYPE.search(kind):
        value = first(inner, "result", "output", "outputs", "content", "response")
        return Result(value, call_id, first(inner, "tool_name", "toolName", "name"), "error" in kind)
    if call_id and _CALL_TYPE.search(kind):
        call = listed_call(inner)
        return Call(call.name or _CALL_TYPE.sub("", kind).strip("_-"), call.arguments, text_or_none(call_id))
    return None


def text_of(content: Any) -> str:
    return sorted_parts(content)[1].strip()


def result_message(result: Result) -> Message:
    text, failed, verbatim = _opened_result(result.value, result.is_wrapped)
    call_id, name = text_or_none(result.call_id), text_or_none(result.tool_name)
    is_hidden = not text and (result.value is None or (type(result.value) is str and result.value in HIDDEN - {""}))
    return Message("tool", text, "", (), call_id, name, failed or result.failed, False, verbatim, False, is_hidden)


def result_text(recorded: Any) -> str:
    """A tool's or an agent's result, without anything that looks like an envelope."""
    return _opened_result(recorded, is_wrapped=True)[0]


def _opened_result(recorded: Any, is_wrapped: bool) -> tuple[str, bool, str]:
    """Unwrap a result. Return its text, whether an envelope flags a failure, and what `Message.verbatim` holds."""
    failed, verbatim = False, ""
    while True:
        value = decoded(recorded)
        if type(value) is str and "tool_call_id=" in value:
            value = object_in(value)
        if type(value) is str:
            return value.strip() if present(value) else "", failed, verbatim
        if _are_result_parts(value):
            text, flagged, inner = _parts_result(value)
            if not (is_wrapped or verbatim) and _may_be_data(value):
                verbatim = as_recorded(recorded, value)
            return text or verbatim, failed or flagged, verbatim or inner
        if type(value) is not dict:
            break
        certainty, inner, flagged = _opened(unwrapped(value))
        failed |= flagged
        if certainty == "no":
            break
        if certainty == "maybe" and not (is_wrapped or verbatim):
            verbatim = as_recorded(recorded, value)
        elif certainty == "yes" and not _CALL_ID_KEYS.isdisjoint(value):
            # Whatever holds a whole tool message is no data of the tool's own.
            verbatim = ""
        recorded, is_wrapped = inner, is_wrapped and certainty == "yes"
    return "" if value is None else as_recorded(recorded, value), failed, verbatim


def as_recorded(recorded: Any, value: Any) -> str:
    """Data as its emitter wrote it, unless that left its letters as escapes, which nobody can read."""
    return recorded.strip() if type(recorded) is str and "\\u" not in recorded else as_json(value)


def _are_result_parts(value: Any) -> bool:
    """A tool's own data may have a `type` such as `file` too, so a part must also have the content of its type."""
    entries = [value] if type(value) is dict else value
    return are_parts(value) and all("type" not in entry or _has_body(entry) for entry in entries)


def _may_be_data(parts: Any) -> bool:
    """True for a lone `{"text": ...}`, for a kind of part that no tool returns, and for a text with other fields."""
    if type(parts) is dict and parts.keys() == {"text"}:
        return True
    entries = [parts] if type(parts) is dict else parts
    return _has_own_fields(entries) or any(part.get("type") in ("reasoning", "thinking") for part in entries)


def _has_own_fields(parts: Any) -> bool:
    entries = [parts] if type(parts) is dict else parts
    return any(part.get("type") == "text" and _has_more(part, _PART_KEYS) for part in entries)


def _has_more(value: Json, known: frozenset[str]) -> bool:
    return any(value[key] for key in value.keys() - known)


def _has_body(part: Json) -> bool:
    if part["type"] in _MEDIA_TYPES:
        return type(part.get("source")) is dict or not _MEDIA_BODIES.isdisjoint(part)
    return not _PART_BODIES.isdisjoint(part)


def _parts_result(value: Any) -> tuple[str, bool, str]:
    parts = [part for part in parts_of(value) if type(part) in (Result, str)]
    results = [result_message(part) if type(part) is Result else Message("tool", str(part)) for part in parts]
    verbatim = results[0].verbatim if len(results) == 1 else ""
    return "\n".join(result.text for result in results).strip(), any(result.failed for result in results), verbatim


def _opened(value: Json) -> tuple[Literal["yes", "maybe", "no"], Any, bool]:
    """Whether an object is an envelope, what it holds, and whether it flags a failure."""
    flagged = value.get("isError") is True or value.get("is_error") is True or value.get("error") is True
    if value.get("type") in _VALUE_TYPES and "value" in value and value.keys() <= _TYPED_VALUE_KEYS:
        return "yes", value["value"], value["type"].startswith("error")
    if "content" in value:
        is_message = value.get("role") == "tool" or value.get("type") in ("tool", "ToolMessage")
        has_call_id = not _CALL_ID_KEYS.isdisjoint(value) and value.keys() <= _MESSAGE_KEYS
        if is_message or has_call_id:
            is_doubtful = _CALL_ID_KEYS.isdisjoint(value) and _has_more(value, _NOTES | {"role"})
            return "maybe" if is_doubtful else "yes", value["content"], flagged or value.get("status") == "error"
        # MCP's results, and those of the Claude Agent SDK's sub-agents, hold a list of parts.
        if type(value["content"]) is list and ("isError" in value or _are_result_parts(value["content"])):
            is_doubtful = "isError" not in value and _has_more(value, _MCP_RESULT_KEYS)
            return "maybe" if is_doubtful else "yes", value["content"] or value.get("structuredContent"), flagged
    if value.keys() == _FUNCTION_RESPONSE_KEYS and type(value["response"]) is dict and " " not in str(value["name"]):
        return "yes", value["response"], flagged
    if "raw_output" in value and "tool_name" in value:
        return "yes" if "raw_input" in value else "maybe", first(value, "blocks", "content", "raw_output"), flagged
    keys = value.keys() - _BOOKKEEPING
    if keys == {"error"} and value["error"]:
        return "yes", value["error"], True
    if len(keys) == 1 and keys.pop() in _RESULT_KEYS:
        return "maybe" if len(value) == 1 else "yes", first(value, *_RESULT_KEYS), flagged
    return "no", None, flagged
