"""Names the kind of a file that we do not read, for the error message.

A kind is listed only if people plausibly mistake it for a trace, or if it can hold JSON that must not be read. Each has
a test. Anything else is called binary data, plain text or JSON.
"""

from __future__ import annotations

import re
from typing import Any

from otel_runtree.model.jsontext import Row, describe, first, parsed
from otel_runtree.otlp.fields import as_object, normalised

WE_READ = (
    "otel-runtree reads OTLP traces and logs (JSON, JSON Lines or protobuf), Jaeger's and Tempo's JSON, the console "
    "exporter's output, flat span lists, the exports of Langfuse, Phoenix, MLflow, LangSmith and Braintrust, "
    "Inspect AI's logs, ATIF, chat logs, coding agents' transcripts, and items"
)
ZIP = "a zip archive or a spreadsheet (unpack it first)"
METRICS = "OTLP metrics or profiles"

# Archives and databases can hold whole lines of trace JSON.
# Reading those lines would lose the rest without an error.
_BY_SIGNATURE = {
    rb"(?s).{256}\x00ustar": "a tar archive (unpack it first)",
    rb"BZh\d|\xfd7zXZ|7z\xbc\xaf|\x04\x22\x4d\x18|\x1f\x8b|\x28\xb5\x2f\xfd": "a compressed file (unpack it first)",
    rb"SQLite format 3": "an SQLite database",
}
_BY_START = {
    rb"version https://git-lfs": "a Git LFS pointer (run `git lfs pull`)",
    rb"(?i)\s*<(?:!doctype html|html)": "an HTML page",
    rb"(?s).*?(?:ResourceSpans|Span) #\d": "the output of the Collector's debug exporter (use its file exporter)",
    rb"[\s\[]*\{\s*'": "Python's repr of a dict (write it with json.dump)",
    rb"[\s\[]*\{\s*\w+: ": "JavaScript's console output (export OTLP instead)",
    rb"(?s)(?!\s*[\[{]).*?[\x00-\x08\x0e-\x19]": "binary data",
    rb"(?![\[{])[^\s,;]{1,60}([,;\t])[^\n]*\n[^\n]*\1": "a CSV table without the columns of spans",
    rb"(?:#.*\n|\s*\n|---\s*\n)*[\w-]+:(?: .*)?\r?\n\s*[\w-]": "YAML",
}
# An object is of the first kind whose keys it has, all of them.
_BY_KEYS = {
    ("traceEvents",): "a Chrome performance trace",
    ("eval", "plan"): "an Inspect AI log without samples",
    ("eval_set_id", "eval_cases"): "an evaluation set of Google's ADK",
    ("id", "source", "action"): "OpenHands' events (export ATIF instead)",
    ("id", "source", "observation"): "OpenHands' events (export ATIF instead)",
    ("instance_id", "test_result", "history"): "OpenHands' evaluation output",
    ("op_name", "trace_id"): "Weave's calls",
    ("span_data", "trace_id"): "the OpenAI Agents SDK's own traces (export OTLP instead)",
    ("workflow_name", "group_id"): "the OpenAI Agents SDK's own traces (export OTLP instead)",
    ("conversations",): "ShareGPT's chats (give each message a `role` and a `content`)",
    ("chosen", "rejected"): "preference pairs, and not one conversation,",
    ("choices", "model"): "a model's response without its request",
    ("candidates", "usageMetadata"): "a model's response without its request",
    ("output", "usage"): "a model's response without its request",
    ("messages",): "chat messages, but none that has a `role`,",
    ("role",): "single chat messages (put each conversation in a `messages` list)",
}
_CONTENT_KEYS = ("input", "inputs", "output", "outputs")


def of_signature(head: bytes) -> str | None:
    """The kind of a file whose first bytes leave no doubt. Such a file is not searched for JSON."""
    return next((kind for start, kind in _BY_SIGNATURE.items() if re.match(start, head)), None)


def of_bytes(head: bytes) -> str | None:
    """A guess, for a file in which no JSON was found."""
    return next((kind for start, kind in _BY_START.items() if re.match(start, head)), None)


def of_json(value: Any) -> str:
    while value and (isinstance(value, list) or (isinstance(value, dict) and value.keys() == {"data"})):
        value = value[0] if isinstance(value, list) else value["data"]
    if not isinstance(value, dict):
        return f"JSON that holds {describe(value)}"
    keys = ", ".join(describe(key) for key in list(value)[:5]) + (", ..." if len(value) > 5 else "")
    by_keys = next((kind for needed, kind in _BY_KEYS.items() if value.keys() >= set(needed)), "JSON")
    return f"{of_session(value) or of_span(normalised(value)) or by_keys} with the keys {keys}"


def of_session(raw: Row) -> str | None:
    """The kind of an object that has `messages` and would pass for a chat log, but keeps its calls in another way."""
    return (
        "a session of Gemini CLI (convert its telemetry instead)"
        if "projectHash" in raw and "messages" in raw
        else None
    )


def of_span(row: Row) -> str | None:
    """The kind of an object that has a span's ids, but would lose its content if read as one. Keys are normalised."""
    if row.keys().isdisjoint(("traceid", "spanid")) or _has_attributes(row):
        return None
    is_untimed = not any(key.startswith(("start", "duration")) for key in row)
    if is_untimed and "message" in row and not row.keys().isdisjoint(("level", "levelname", "severity")):
        return "an application's log lines"
    if is_untimed and "traceid" not in row and ("datasetid" in row or "event" in row):
        return "the rows of a Braintrust dataset" if "datasetid" in row else "events that name a span"
    # Opik's spans have no attributes. Mastra's do, but unlike a list of OpenTelemetry's spans they also have `isEvent`.
    is_own = "isevent" in row or "spantype" in row or ("type" in row and "attributes" not in row)
    has_own_type = "name" in row and is_own
    if any(key in as_object(row.get("meta")) or (has_own_type and key in row) for key in _CONTENT_KEYS):
        return "a tool's own spans, as Opik, Datadog and Mastra store them (export OTLP instead),"
    return None


def _has_attributes(row: Row) -> bool:
    """True if the object has attributes as OpenTelemetry names them: with dots, in any layout, or nested."""
    given = parsed(first(row, "attributes", "spanattributes"))
    names = [*row, *given] if isinstance(given, dict) else row
    return isinstance(given, list) or any("." in name or name in ("openinference", "gen_ai", "llm") for name in names)
