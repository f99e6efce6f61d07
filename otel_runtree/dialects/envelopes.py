"""The arguments, task or documents inside the envelopes that decorators and callbacks add."""

from __future__ import annotations

from typing import Any

from otel_runtree.dialects.content import result_text
from otel_runtree.dialects.conversation import messages_in
from otel_runtree.dialects.formats.langchain import unwrapped
from otel_runtree.dialects.indexed import IndexedEntry
from otel_runtree.dialects.payload import decoded
from otel_runtree.dialects.reprs import object_in
from otel_runtree.dialects.values import HIDDEN, as_json, dig, present, text_or_none
from otel_runtree.model.jsontext import first

_TASK_KEYS = ("task", "input", "query", "question", "prompt", "message", "messages", "user_msg", "user_input")
_MORE_TASK_KEYS = ("user_message", "new_message", "request", "query_str", "str_or_query_bundle", "inputs", "input_args")
_DOCUMENT_LISTS = ("documents", "docs", "passages", "nodes", "results", "output", "outputs")
_DOCUMENT_TEXTS = ("page_content", "pageContent", "content", "text", "document.content")


def arguments_in(value: Any) -> Any:
    """A call's arguments: a dict of named ones, a tuple of positional ones, or one bare value."""
    value = decoded(value)
    if type(value) is not dict:
        return value
    if "input_str" in value:
        return value.get("inputs") or decoded(value["input_str"])
    positional, named = value.get("args", ()), value.get("kwargs")
    if type(named) is dict and isinstance(positional, list | tuple) and "metadata" not in value:
        return (*positional, named) if positional and named else tuple(positional) or named
    return value


def task_in(value: Any) -> str | None:
    """What an agent or a retriever was asked, if its input says so plainly."""
    value = arguments_in(value)
    if type(value) is str and type(value := object_in(value)) is str:
        return None if (task := value.strip()) in HIDDEN else task
    if type(value) is dict and "role" not in value:
        tasks = (task_in(value[key]) for key in (*_TASK_KEYS, *_MORE_TASK_KEYS) if value.get(key))
        return next(filter(None, tasks), None)
    if type(value) is tuple and len(value) == 2 and type(value[1]) is dict and "role" not in value[1]:
        return task_in(value[1]) or task_in(value[0])
    asked = [message.text for message in messages_in(value, "user") if message.role == "user"]
    is_argument_list = isinstance(value, list | tuple) and len(value) > 1 and all(type(entry) is str for entry in value)
    return asked[-1] if asked and not is_argument_list else None


def sole_text_in(value: Any) -> str | None:
    """The only text with a space in an input's fields. An application names the field for the question as it likes."""
    fields = arguments_in(value)
    if type(fields) is not dict:
        return None
    given = fields["args"] if fields.keys() == {"args"} and type(fields["args"]) is list else fields.values()
    values = (inner for outer in given for inner in (outer.values() if type(outer) is dict else [outer]))
    texts = {text.strip() for text in values if type(text) is str and " " in text.strip()}
    return texts.pop() if len(texts) == 1 else None


def answer_in(value: Any) -> str:
    """What an agent gave back."""
    if type(structure := decoded(value)) is not str:
        said = [message.text for message in messages_in(structure, "assistant") if message.role == "assistant"]
        if said:
            return said[-1]
    return "" if value == "null" else result_text(value)


def documents_in(value: Any) -> list[str]:
    value = decoded(value)
    if type(value) is dict and (inner := first(value, *_DOCUMENT_LISTS)) is not None:
        return documents_in(inner)
    entries = value if isinstance(value, list | tuple) else [] if value is None else [value]
    return [text for entry in entries if (text := _document(entry))]


def _document(entry: Any) -> str:
    entry = entry.nested() if type(entry) is IndexedEntry else decoded(entry)
    entry = object_in(entry) if type(entry) is str else entry
    if type(entry) is not dict:
        return entry.strip() if type(entry) is str else as_json(entry)
    if type(inner := first(entry, "document", "node")) is dict:
        return _document(inner)
    entry = unwrapped(entry)
    text = text_or_none(first(entry, *_DOCUMENT_TEXTS))
    if text is None:
        return as_json(entry)
    source = text_or_none(dig(decoded(entry.get("metadata")), "source"))
    return f"({source}) {text.strip()}" if source and present(text) else present(text.strip()) or ""
