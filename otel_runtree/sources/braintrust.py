"""The rows of Braintrust's logs and experiments. Each is a span, whose trace is named by `root_span_id`."""

from __future__ import annotations

import re
from typing import Any

from otel_runtree.model.cases import CASE_ID_ATTRIBUTE
from otel_runtree.model.jsontext import Row, first, parsed
from otel_runtree.model.span import Attributes, Origin
from otel_runtree.otlp import span_rows
from otel_runtree.otlp.decoded import Decoded
from otel_runtree.otlp.fields import any_id, as_object, normalised, objects_in
from otel_runtree.sources.scores import score_record

_ORIGIN = Origin(scope_name="braintrust")
_OPERATIONS = {"llm": "chat", "tool": "execute_tool"}
_CONTENT_KEYS = {
    "llm": ("gen_ai.input.messages", "gen_ai.output.messages"),
    "tool": ("gen_ai.tool.call.arguments", "gen_ai.tool.call.result"),
}
# Integrations name a tool's span as in `tool: look` or `genkit.tool: look`.
_TOOL_LABEL = re.compile(r"\A(\w+\.)?tool: ?")
_EMBEDDING_NAME = re.compile(r"(?i)embed|rerank|feature_?extraction")
_METRICS = {
    "gen_ai.usage.input_tokens": ("prompt_tokens",),
    "gen_ai.usage.output_tokens": ("completion_tokens",),
    "gen_ai.usage.total_tokens": ("tokens", "total_tokens"),
    "gen_ai.usage.cache_read.input_tokens": ("prompt_cached_tokens",),
    "gen_ai.usage.cache_creation.input_tokens": ("prompt_cache_creation_tokens",),
    "gen_ai.usage.reasoning.output_tokens": ("completion_reasoning_tokens", "reasoning_tokens"),
    "gen_ai.usage.cost": ("estimated_cost",),
    "gen_ai.response.time_to_first_chunk": ("time_to_first_token",),
}
_METADATA = {
    "gen_ai.provider.name": "provider",
    "gen_ai.tool.definitions": "tools",
    "gen_ai.system_instructions": "instructions",
    **{f"gen_ai.request.{name}": name for name in ("model", "temperature", "top_p", "max_tokens")},
}


def is_row(row: Row) -> bool:
    """`row` has normalised keys. The rows of a dataset have span ids too, but record no work."""
    has_work = "spanattributes" in row or "metrics" in row
    return "rootspanid" in row and "spanid" in row and "traceid" not in row and has_work


def is_page(row: Row) -> bool:
    """True for what the API's `fetch` returns."""
    return any(is_row(normalised(event)) for event in objects_in(row.get("events"))[:1])


def read(row: Row, decoded: Decoded) -> None:
    # In a table, each of these is JSON in a cell.
    about, metrics, metadata, scores, origin = (
        as_object(parsed(row.get(key))) for key in ("spanattributes", "metrics", "metadata", "scores", "origin")
    )
    parents = parsed(row.get("spanparents"))
    parent_id = parents[0] if isinstance(parents, list) and parents else None
    attributes = _attributes(row, about, metrics, metadata)
    if not parent_id:
        # An experiment's row names the row of the dataset that it was run on.
        attributes[CASE_ID_ATTRIBUTE] = origin.get("id") if origin.get("object_type") == "dataset" else None
        kept = {"expected": row.get("expected"), "tags": row.get("tags")}
        kept["metadata"] = metadata if about.get("type") != "llm" else None
        attributes["runtree.attributes"] = {key: value for key, value in kept.items() if value not in (None, [], {})}
    error, start = row.get("error"), metrics.get("start") or row.get("created")
    fields = {
        "trace_id": row["rootspanid"],
        "span_id": row["spanid"],
        "parent_id": parent_id,
        "name": about.get("name"),
        "kind": "internal",
        "start_time": start,
        "end_time": metrics.get("end") or (start if error or row.get("output") is not None else None),
        "status_code": "error" if error else "unset",
        "status_message": _without_traceback(error),
    }
    if not (span := span_rows.add_span(fields, _ORIGIN, decoded, any_id)):
        return
    span.attributes = {key: value for key, value in attributes.items() if value not in (None, {})}
    judged = span.span_id if parent_id and about.get("type") != "score" else None
    for name, value in scores.items():
        if value is not None:
            decoded.records.append(score_record(span.trace_id, judged, span.end_ns or span.start_ns, name, value))


def _attributes(row: Row, about: Row, metrics: Row, metadata: Row) -> Attributes:
    kind = str(about.get("type"))
    # Braintrust keeps the attributes of a span that came by OpenTelemetry as its metadata.
    sent = {key: value for key, value in metadata.items() if key.startswith("gen_ai.")}
    is_scorer = kind == "score" or about.get("purpose") == "scorer"
    embedding = _embedding_operation(row, about, metrics) if kind == "llm" else None
    attributes: Attributes = {
        "gen_ai.operation.name": embedding or _OPERATIONS.get(kind),
        "gen_ai.conversation.id": first(metadata, "session_id", "conversation_id", "thread_id"),
        "user.id": metadata.get("user_id"),
        **dict.fromkeys(("runtree.aside", "runtree.step"), is_scorer or None),
    }
    # A scorer's input repeats the task's, and its output is the score.
    if kind != "score":
        keys = _CONTENT_KEYS.get(kind, ("input", "output"))
        attributes |= zip(keys, (row.get("input"), row.get("output")), strict=True)
    if kind == "tool":
        attributes["gen_ai.tool.name"] = _tool_name(about, metadata)
        attributes["gen_ai.tool.call.id"] = _ending_in(metadata, "call_id", "call.id", "CallId")
    if kind == "llm":
        attributes |= {key: metadata.get(name) for key, name in _METADATA.items()}
        attributes["gen_ai.response.model"] = row.get("model")
    if metrics.get("cached") and kind == "llm":
        # Braintrust's proxy answered from its own cache, and repeated the usage of the first call.
        attributes["runtree.from_cache"], metrics = True, {}
    attributes |= {key: first(metrics, *names) for key, names in _METRICS.items()}
    return sent | {key: value for key, value in attributes.items() if value is not None}


def _embedding_operation(row: Row, about: Row, metrics: Row) -> str | None:
    """Embeddings and reranks have the type of a chat call. They take no messages, and give sizes or scores."""
    given, output = parsed(row.get("input")), parsed(row.get("output"))
    messages = objects_in(as_object(given).get("messages", given))
    has_written = (output and isinstance(output, str)) or metrics.get("completion_tokens")
    if has_written or any("role" in message for message in messages):
        return None
    named = _EMBEDDING_NAME.search(str(about.get("name")))
    if (named and named[0].lower() == "rerank") or any("relevance_score" in rank for rank in objects_in(output)):
        return "rerank"
    keys = as_object(output).keys()
    return "embeddings" if named or "embedding_length" in keys or keys == {"count"} else None


def _tool_name(about: Row, metadata: Row) -> Any:
    """The name that the model asked for. For an MCP server's tool, only the raw name has the server's in it."""
    stated = _ending_in(metadata, "raw_tool_name", "tool.name", "tool_name")
    return stated or _TOOL_LABEL.sub("", str(about.get("name") or "")) or None


def _ending_in(metadata: Row, *endings: str) -> Any:
    """Each integration puts its own name before a key, as in `google_adk.tool_name`."""
    return next((value for end in endings for key, value in metadata.items() if value and key.endswith(end)), None)


def _without_traceback(error: Any) -> str:
    return str(as_object(error).get("message") or error or "").partition("\nTraceback (most recent")[0].strip()
