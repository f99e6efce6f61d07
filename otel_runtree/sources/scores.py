"""Turns a score from another tool's export into OpenTelemetry's log record for an evaluation result."""

from __future__ import annotations

from typing import Any

from otel_runtree.model.jsontext import describe
from otel_runtree.model.span import EVALUATION, LogRecord

_PREFIX = "gen_ai.evaluation."


def score_record(
    trace_id: str,
    span_id: str | None,
    time_ns: int,
    name: Any,
    value: Any,
    *,
    label: Any = None,
    comment: Any = None,
    source: Any = None,
) -> LogRecord:
    """Without `span_id` the score is about the whole trace. A `value` that is text is the label."""
    if isinstance(value, str):
        value, label = None, label or value
    elif isinstance(value, bool):
        value, label = int(value), label or str(value)
    elif isinstance(value, dict | list):
        raise ValueError(f"the score {describe(name)} is {describe(value)}, not a number or a label")
    fields = {"name": name, "score.value": value, "score.label": label, "explanation": comment, "source": source}
    attributes = {_PREFIX + key: field for key, field in fields.items() if field not in (None, "")}
    return LogRecord(trace_id, span_id, time_ns, EVALUATION, None, attributes)
