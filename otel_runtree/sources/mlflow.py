"""MLflow's traces: `Trace.to_json()`, the reply of its REST API, and the rows of `search_traces`."""

from __future__ import annotations

from typing import Any

from otel_runtree.model.jsontext import Row, first, parsed
from otel_runtree.model.span import Attributes, Origin, Span, Unreadable
from otel_runtree.otlp import span_rows
from otel_runtree.otlp.decoded import Decoded
from otel_runtree.otlp.fields import SPAN_DIGITS, any_id, as_list, as_object, normalised, objects_in, time_ns
from otel_runtree.sources.scores import score_record

_TRACE_FIELDS = {"mlflow.trace.session": "session.id", "mlflow.trace.user": "user.id"}
_PROMPTS = "mlflow.linkedPrompts"
# MLflow's server adds `mlflow.*` attributes to spans of these conventions. They are dropped, because they price cached
# tokens at the full rate.
_CONVENTIONS = ("gen_ai.", "openinference.", "traceloop.", "langfuse.", "ai.")


def read(row: Row, decoded: Decoded) -> bool:
    """Add a trace's spans and feedback to `decoded`. False if the object is not an MLflow trace."""
    if isinstance(row.get("trace"), str) and "tracemetadata" in row:
        row = normalised(parsed(row["trace"]))
    info = normalised(as_object(first(row, "info", "traceinfo")) or row)
    spans = as_object(row.get("data")).get("spans") if "info" in row else row.get("spans")
    if not isinstance(spans, list) or info.keys().isdisjoint(("tracemetadata", "requestmetadata", "tracelocation")):
        return False
    metadata, tags = _pairs(first(info, "tracemetadata", "requestmetadata")), _pairs(info.get("tags"))
    origin = Origin({key: value for key, value in tags.items() if not key.startswith("mlflow.")})
    details = {name: metadata[key] for key, name in _TRACE_FIELDS.items() if metadata.get(key)}
    details |= {_PROMPTS: tags[_PROMPTS]} if tags.get(_PROMPTS) else {}
    is_from_sdk = "mlflow.trace_schema.version" in metadata
    added = [span for raw in spans if (span := span_rows.add_span(raw, origin, decoded, any_id))]
    for span in added:
        span.attributes = _as_sent(span.attributes, is_from_sdk=is_from_sdk) | ({} if span.parent_id else details)
    for assessment in as_list(info.get("assessments")) if added else ():
        _add_feedback(normalised(assessment), added[0], decoded)
    return True


def _as_sent(attributes: Attributes, *, is_from_sdk: bool) -> Attributes:
    """MLflow stores every value as JSON text, so a text has quotes. The dialect for its own keys expects them."""
    has_other_convention = not is_from_sdk and any(key.startswith(_CONVENTIONS) for key in attributes)
    sent = {}
    for key, value in attributes.items():
        if not key.startswith("mlflow."):
            sent[key] = value if isinstance(plain := parsed(value), dict | list) else plain
        elif not has_other_convention:
            sent[key] = value
    return sent


def _add_feedback(assessment: Row, span: Span, decoded: Decoded) -> None:
    """Add an assessment as a score, unless it is an expectation, or feedback that failed or was overridden."""
    value = as_object(assessment.get("feedback")).get("value")
    if value is None or assessment.get("valid") is False:
        return
    name, source = first(assessment, "assessmentname", "name"), as_object(assessment.get("source"))
    details = {"comment": assessment.get("rationale"), "source": source.get("source_type")}
    try:
        span_id, at_ns = any_id(assessment.get("spanid"), SPAN_DIGITS), time_ns(assessment.get("createtime"))
        decoded.records.append(score_record(span.trace_id, span_id, at_ns, name, value, **details))
    except ValueError as error:
        decoded.rejected.append(Unreadable("an assessment", str(error), span.trace_id))


def _pairs(value: Any) -> Row:
    """Version 2 of the REST API has a list of keys and values in place of an object."""
    if isinstance(value, list):
        return {str(pair.get("key")): pair.get("value") for pair in objects_in(value)}
    return as_object(value)
