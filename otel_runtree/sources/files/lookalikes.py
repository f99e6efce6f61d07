"""Names the kind of a file that we do not read, for the error message.

A kind is listed only if people plausibly mistake it for a trace, or if it can hold JSON that must not be read. Each has
a test. Anything else is called binary data, plain text or JSON.
"""

from __future__ import annotations

import re
from typing import Any

from otel_runtree.model.jsontext import describe

WE_READ = (
    "otel-runtree reads OTLP traces and logs (JSON, JSON Lines or protobuf), Jaeger's and Tempo's JSON, the console "
    "exporter's output, flat span lists, the exports of Langfuse, Phoenix, MLflow, LangSmith and Braintrust, "
    "Inspect AI's logs, ATIF, chat logs, Claude Code and Codex transcripts, and items"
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
_BY_KEY = {
    "traceEvents": "a Chrome performance trace",
    "messages": "chat messages, but none that has a `role`,",
    "role": "single chat messages (put each conversation in a `messages` list)",
}


def of_signature(head: bytes) -> str | None:
    """The kind of a file whose first bytes leave no doubt. Such a file is not searched for JSON."""
    return next((kind for start, kind in _BY_SIGNATURE.items() if re.match(start, head)), None)


def of_bytes(head: bytes) -> str | None:
    """A guess, for a file in which no JSON was found."""
    return next((kind for start, kind in _BY_START.items() if re.match(start, head)), None)


def of_json(value: Any) -> str:
    while isinstance(value, list) and value:
        value = value[0]
    if not isinstance(value, dict):
        return f"JSON that holds {describe(value)}"
    keys = ", ".join(describe(key) for key in list(value)[:5]) + (", ..." if len(value) > 5 else "")
    kind = next((kind for key, kind in _BY_KEY.items() if key in value), "JSON")
    return f"{kind} with the keys {keys}"
