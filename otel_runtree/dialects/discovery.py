"""Content under keys that no dialect knows. It is found by its shape, or failing that by the last word of its key."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import chain
from operator import itemgetter
from typing import Any

from msgspec.structs import replace

from otel_runtree.dialects.events import BODY
from otel_runtree.dialects.facts import Kind
from otel_runtree.dialects.fields import Field
from otel_runtree.dialects.formats import ROLES
from otel_runtree.dialects.formats.langchain import unwrapped
from otel_runtree.dialects.index import current_dialects
from otel_runtree.dialects.indexed import IndexedEntry, entries_in
from otel_runtree.dialects.keys import is_declared, is_non_content
from otel_runtree.dialects.payload import decoded
from otel_runtree.dialects.reader import FieldReader
from otel_runtree.dialects.reprs import object_in
from otel_runtree.dialects.values import dig, present
from otel_runtree.model.span import Event, Span

_INDEXED_LIST = re.compile(r"(.+?\.)\d+\.")
_WORD = re.compile(r"[A-Z]?[a-z]+")
# Keys with one of these words describe a call or a tool. What they hold was not said by anyone.
_DESCRIPTIVE = re.compile(
    r"(?i)descri|definition|schema|_spec$|template|invocation_param|request.param|settings|config|header|user.agent|\bstack|stack.?trace|exception|error"
    r"|^(code|db|http|url|rpc|net|process|thread|logfire|runtree)\.|tool\.parameters|tools|evaluation|\.annotation\.|metadata"
)
# On a model call, these may hold its request or its response, which only the shape can show.
_CARRIERS = re.compile(r"(?i)metadata|^(http|rpc)\..*(body|payload)")
_INPUT_WORDS = ("input", "inputs", "prompt", "request", "query", "question", "args", "arguments")
_OUTPUT_WORDS = ("output", "outputs", "completion", "response", "answer", "reply", "result")
_FIELD_BY_WORD: dict[Kind, dict[str, Field]] = {
    "llm": {
        **dict.fromkeys(_INPUT_WORDS, "messages"),
        **dict.fromkeys(_OUTPUT_WORDS, "reply"),
        "instructions": "instructions",
    },
    "tool": {**dict.fromkeys(_INPUT_WORDS, "arguments"), **dict.fromkeys(_OUTPUT_WORDS, "result")},
}
_MESSAGE_HOLDERS = ("messages", "contents", "input", "output", "message", "content")
_RESPONSE_KEYS = ("choices", "candidates", "generations")


def with_discovered(fields: FieldReader, kind: Kind) -> FieldReader | None:
    """A reader that falls back on the span's unknown attributes, or None if none of them holds content."""
    found: dict[Field, list[tuple[str, Any]]] = {}
    guessed: dict[Field, list[tuple[str, Any]]] = {}
    for key, value in chain(unknown_values(fields), _carried_messages(fields.span) if kind == "llm" else ()):
        if kind != "tool" and (field := _field_by_shape(value)):
            # An output may hold the whole conversation.
            found.setdefault("reply" if _last_word(key) in _OUTPUT_WORDS else field, []).append((key, value))
        elif (field := _FIELD_BY_WORD.get(kind, {}).get(_last_word(key))) and type(value) is not bool:
            guessed.setdefault(field, []).append((key, value))
    if not (found or guessed):
        return None
    sources, attributes = dict(fields.sources), fields.attributes
    # A whole response also holds the usage, which is looked for in the field `output`.
    found = guessed | found
    found |= {"output": found["reply"]} if "reply" in found else {}
    for field, pairs in found.items():
        sources[field] = [*sources.get(field, ()), *((key, itemgetter(key), present) for key, _ in pairs)]
        attributes = attributes | dict(pairs)
    return replace(fields, attributes=attributes, sources=sources, has_discovered=True)


def _carried_messages(span: Span) -> Iterator[tuple[str, Any]]:
    for key, value in span.attributes.items():
        if _is_carrier(key) and not is_declared(key) and _field_by_shape(value):
            yield key, value


def unknown_values(fields: FieldReader, *, doubts_events: bool = False) -> Iterator[tuple[str, Any]]:
    """The key and value of each attribute, indexed list and log body that no dialect reads and that may be content.

    With `doubts_events`, an event of a known name counts too, since its body may be an object in an unknown form.
    """
    span, read = fields.span, _read_keys(fields)
    events = (
        event
        for event in span.events
        if (doubts_events and type(decoded(event.attributes.get(BODY))) is dict) or not is_read(span, event)
    )
    for attributes in (fields.attributes, *(event.attributes for event in events)):
        lists = set()
        for key in attributes:
            if key in read or not _may_be_content(key):
                continue
            if indexed := _INDEXED_LIST.match(key):
                if indexed[1] not in lists:
                    lists.add(indexed[1])
                    yield indexed[1], entries_in(indexed[1], attributes)
            elif key == BODY and type(body := decoded(attributes[key])) is dict and "role" not in body:
                # A body may be one request or response, or an object that holds both.
                yield from (
                    [(key, body)]
                    if _field_by_shape(body)
                    else ((f"{key}.{name}", value) for name, value in body.items())
                )
            elif type(attributes[key]) not in (int, float):
                yield key, attributes[key]


def unread_messages(fields: FieldReader) -> Iterator[tuple[str, Any]]:
    """The unknown attributes that hold a request or a response, which may be richer than the copy that was read."""
    for key in fields.unknown_keys:
        value = fields.attributes[key]
        may_be_messages = type(value) is str and value.startswith(("[", "{")) and _may_be_content(key)
        if may_be_messages and key not in _read_keys(fields) and _field_by_shape(value):
            yield key, value


def _read_keys(fields: FieldReader) -> set[str]:
    return {key for sources in fields.sources.values() for key, _, _ in sources}


def unknown_names(fields: FieldReader) -> Iterator[str]:
    """The values of the unknown attributes whose keys end in `name`."""
    for key in fields.unknown_keys:
        if key.lower().endswith("name") and type(value := fields.attributes[key]) is str:
            yield value


def is_read(span: Span, event: Event) -> bool:
    """True if the event is an exception, or some dialect makes attributes of it."""
    alone = replace(span, events=[event])
    return event.name == "exception" or any(hook(alone) for hook in current_dialects.get().from_events)


def _may_be_content(key: str) -> bool:
    return key == BODY or not (_is_descriptive(key) or is_declared(key))


@lru_cache(maxsize=4096)
def _is_descriptive(key: str) -> bool:
    return is_non_content(key) or _DESCRIPTIVE.search(key) is not None


@lru_cache(maxsize=4096)
def _is_carrier(key: str) -> bool:
    return _CARRIERS.search(key) is not None


@lru_cache(maxsize=1024)
def _last_word(key: str) -> str:
    words = [word.lower() for word in _WORD.findall(key) if word not in ("value", "text", "messages")]
    return words[-1] if words else ""


def _field_by_shape(value: Any) -> Field | None:
    """`messages` for a request or a list of messages, and `reply` for a response or an assistant's messages alone."""
    value = decoded(value)
    if type(value) is dict:
        if any(type(value.get(key)) is list for key in _RESPONSE_KEYS) or value.get("object") == "response":
            return "reply"
        # OpenAI's Responses API takes a bare text, and Gemini's lets a message leave its role out.
        contents = value.get("contents")
        if ("model" in value and type(value.get("input")) is str) or (
            type(contents) is list and contents and dig(contents[0], "parts")
        ):
            return "messages"
        value = next((value[key] for key in _MESSAGE_HOLDERS if key in value and _roles(value[key])), value)
    if not (roles := _roles(value)):
        return None
    return "reply" if roles == {"assistant"} else "messages"


def _roles(value: Any) -> set[str]:
    """The roles in a message or in a list of messages, and nothing for any other value."""
    entries = value if isinstance(value, list | tuple) else [value]
    if len(entries) == 1 and type(entries[0]) is list:
        return _roles(entries[0])
    roles = set()
    for entry in entries:
        entry = entry.nested() if type(entry) is IndexedEntry else object_in(entry) if type(entry) is str else entry
        if type(entry) is not dict:
            return set()
        message = unwrapped(entry["message"] if type(entry.get("message")) is dict else entry)
        stated = message.get("role") or ("content" in message and message.get("type"))
        if type(stated) is str and len(message) > 1 and stated.lower() in ROLES:
            roles.add(ROLES[stated.lower()])
    return roles
