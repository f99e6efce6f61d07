"""Langfuse's observations, traces and scores, as its downloads, API pages and table exports give them.

An observation becomes the span that was sent to Langfuse. If Langfuse's own SDK sent it, that span had the attributes
`langfuse.observation.*`. Any other span's attributes are in `metadata`, and they outrank Langfuse's reading of them,
which calls every span of some frameworks a generation. A trace becomes a log record, because its observations may be
in another file. The dialect joins the two.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from otel_runtree.model.jsontext import Row, dumps, first, parsed
from otel_runtree.model.span import (
    SOURCE_FORMAT,
    SOURCE_SPAN_ID,
    SOURCE_TRACE_ID,
    Attributes,
    LogRecord,
    Origin,
    Unreadable,
)
from otel_runtree.otlp import fields, span_rows
from otel_runtree.otlp.decoded import Decoded
from otel_runtree.otlp.fields import SPAN_DIGITS, TRACE_DIGITS, any_id, as_object, normalise_key, normalised, time_ns
from otel_runtree.sources.scores import score_record

_SDK_SCOPE = "langfuse-sdk"
# The scope of an observation that names none. It lets the item's warning say how to export content.
_EXPORT_SCOPE = "langfuse-export"
_TYPES = frozenset(
    ("SPAN", "EVENT", "GENERATION", "AGENT", "TOOL", "CHAIN", "RETRIEVER", "EVALUATOR", "EMBEDDING", "GUARDRAIL")
)
_TRACE_KEYS = ("bookmarked", "htmlpath", "observations", "observationcount", "projectid")
_SPAN_PARTS = ("attributes", "resourceAttributes", "scope")
_TRACE_FIELDS = {
    "langfuse.session.id": ("sessionid",),
    "langfuse.user.id": ("userid",),
    "langfuse.environment": ("environment",),
    "langfuse.version": ("version",),
    "langfuse.release": ("release",),
    "langfuse.trace.tags": ("tags", "tracetags"),
}
_FLAT_USAGE = {
    "input": ("inputusage", "prompttokens", "inputtokens"),
    "output": ("outputusage", "completiontokens", "outputtokens"),
}
# A table export has a column for each score's name. These other columns also hold lists of numbers or texts.
_LIST_COLUMNS = frozenset(
    ("input", "output", "metadata", "tags", "tracetags", "comments", "scores", "observations", "toolcalls")
) | {"toolcallnames", "tooldefinitions"}
_LABELLED = ("CATEGORICAL", "TEXT", "CORRECTION")


def read(raw: Row, row: Row, decoded: Decoded) -> bool:
    """Add an observation, a trace, a score or a download of them to `decoded`. False if the object is none of these."""
    if _is_observation(row):
        _add_observation(raw, row, decoded)
    elif _is_score(row):
        _add_score(row, decoded)
    elif _is_trace(row):
        _add_trace(raw, row, decoded)
    elif _is_download(row):
        _add_members(row, decoded)
    else:
        return False
    return True


def _is_observation(row: Row) -> bool:
    is_typed = isinstance(kind := row.get("type"), str) and kind.upper() in _TYPES
    return "id" in row and "traceid" in row and "attributes" not in row and (is_typed or "parentobservationid" in row)


def _is_score(row: Row) -> bool:
    has_value = "value" in row or "stringvalue" in row
    return has_value and "name" in row and "source" in row and ("datatype" in row or "traceid" in row)


def _is_trace(row: Row) -> bool:
    return "id" in row and "timestamp" in row and "traceid" not in row and any(key in row for key in _TRACE_KEYS)


def _is_download(row: Row) -> bool:
    if isinstance(trace := row.get("trace"), dict) and _is_trace(normalised(trace)):
        return True
    return any(_is_observation(normalised(observation)) for observation in _objects(row.get("observations")))


def _add_members(row: Row, decoded: Decoded) -> None:
    """An older download lists each observation twice, in the trace and beside it. The one beside it has more."""
    trace = as_object(row.get("trace"))
    members = [*_objects(row.get("observations")), *_objects(row.get("scores"))]
    if trace:
        members.append(trace | {"observations": [] if row.get("observations") else trace.get("observations") or []})
    for position, member in enumerate(members, 1):
        try:
            if not read(member, normalised(member), decoded):
                raise ValueError("it is not an observation, a score or a trace")
        except ValueError as error:
            trace_id = any_id(member.get("traceId") or trace.get("id") or row.get("id"), TRACE_DIGITS)
            decoded.rejected.append(Unreadable(f"entry {position}", str(error), trace_id))


def _add_observation(raw: Row, row: Row, decoded: Decoded) -> None:
    metadata = _metadata(row)
    sent, resource, scope = (as_object(metadata.pop(part, None)) for part in _SPAN_PARTS)
    is_from_sdk = not sent or str(scope.get("name")).startswith(_SDK_SCOPE)
    kind = str(row.get("type", "span")).lower()
    input_value, output = _content(row.get("input")), _content(row.get("output"))
    usage, model = _usage(row), first(row, "model", "providedmodelname")
    # `span` is Langfuse's default type. A root span is left untyped, so that its input and output can become turns.
    is_type_unreliable = kind == "span" and not (is_from_sdk and row.get("parentobservationid"))
    # Applications also wrap their whole handler in a generation, which then has no model, tokens or messages.
    is_type_unreliable = is_type_unreliable or (
        kind == "generation" and input_value and not (model or usage or isinstance(parsed(input_value), dict | list))
    )
    columns = {"type": None if is_type_unreliable else kind, "model.name": model, "usage_details": usage}
    details = {
        "input": input_value,
        "output": output,
        "cost_details": _cost(row),
        "model.parameters": as_object(row.get("modelparameters")),
        "prompt.name": row.get("promptname"),
        "prompt.version": row.get("promptversion"),
        "completion_start_time": row.get("completionstarttime"),
        **{f"metadata.{key}": value for key, value in metadata.items()},
        **(columns if is_from_sdk else {}),
    }
    attributes = {f"langfuse.observation.{key}": value for key, value in details.items()} | _trace_fields(row)
    attributes |= {} if is_from_sdk else {f"langfuse.inferred.{key}": value for key, value in columns.items()}
    attributes["gen_ai.tool.definitions"] = metadata.get("tools") if kind == "generation" else None
    has_failed = str(row.get("level")).upper() == "ERROR"
    # An event has no end, and the older SDKs let an application record an output without one.
    has_ended = kind == "event" or output is not None or has_failed
    span = {
        "trace_id": row["traceid"],
        "span_id": row["id"],
        "parent_id": row.get("parentobservationid"),
        "name": row.get("name"),
        "kind": "internal",
        "start_time": row.get("starttime"),
        "end_time": row.get("endtime") or (row.get("starttime") if has_ended else None),
        "status_code": "error" if has_failed else "unset",
        "status_message": row.get("statusmessage") if has_failed else None,
        "attributes": _as_sent(attributes | sent | _source_ids(row["traceid"], row["id"])),
    }
    origin = Origin(resource, str(scope.get("name") or _EXPORT_SCOPE), str(scope.get("version") or ""))
    if added := span_rows.add_span(span, origin, decoded, any_id):
        decoded.observations += 1
        decoded.records += _score_columns(raw, added.trace_id, added.span_id, added.start_ns)


def _add_trace(raw: Row, row: Row, decoded: Decoded) -> None:
    if not (trace_id := any_id(row["id"], TRACE_DIGITS)):
        raise ValueError("this trace has no id")
    at_ns = time_ns(row["timestamp"])
    details = {"name": row.get("name"), "input": _content(row.get("input")), "output": _content(row.get("output"))}
    details |= {f"metadata.{key}": value for key, value in _metadata(row).items() if key not in _SPAN_PARTS}
    attributes = {f"langfuse.trace.{key}": value for key, value in details.items()} | _trace_fields(row)
    attributes |= _source_ids(row["id"], None)
    origin = Origin(scope_name=_EXPORT_SCOPE)
    decoded.records.append(LogRecord(trace_id, None, at_ns, "langfuse.trace", None, _as_sent(attributes), origin))
    decoded.records += _score_columns(raw, trace_id, None, at_ns)
    decoded.observations += 1
    _add_members(row, decoded)


def _add_score(row: Row, decoded: Decoded) -> None:
    # Version 3 of the API names what was scored in `subject`.
    subject = as_object(row.get("subject"))
    row_with_subject = {f"{subject.get('kind')}id".lower(): subject.get("id")} | normalised(subject) | row
    if not (trace_id := any_id(row_with_subject.get("traceid"), TRACE_DIGITS)):
        decoded.untraced += 1
        return
    value, label = row.get("value"), row.get("stringvalue")
    if row.get("datatype") not in _LABELLED:
        value = parsed(value)
    elif label:
        value = None  # Langfuse stores 0 for a label that has no number.
    span_id, at_ns = any_id(row_with_subject.get("observationid"), SPAN_DIGITS), time_ns(row.get("timestamp"))
    details = {"label": label, "comment": row.get("comment"), "source": row["source"]}
    decoded.records.append(score_record(trace_id, span_id, at_ns, row["name"], value, **details))


def _score_columns(raw: Row, trace_id: str, span_id: str | None, at_ns: int) -> Iterator[LogRecord]:
    columns = {key: value for key, value in raw.items() if normalise_key(key) not in _LIST_COLUMNS}
    for name, cell in (columns | as_object(raw.get("scores"))).items():
        if isinstance(values := parsed(cell), list) and all(isinstance(value, str | int | float) for value in values):
            yield from (score_record(trace_id, span_id, at_ns, name, value) for value in values)


def _source_ids(trace_id: Any, span_id: Any) -> Attributes:
    """Langfuse's ids are free text, so a score finds its trace only under the very same spelling."""
    ids = {SOURCE_TRACE_ID: trace_id, SOURCE_SPAN_ID: span_id}
    return {SOURCE_FORMAT: "langfuse"} | {key: fields.id_text(given) for key, given in ids.items()}


def _trace_fields(row: Row) -> Attributes:
    return {key: first(row, *names) for key, names in _TRACE_FIELDS.items()}


def _metadata(row: Row) -> Row:
    """Newer exports flatten it, into keys such as `attributes.gen_ai.system`."""
    metadata: Row = {}
    for key, value in as_object(row.get("metadata")).items():
        part, _, name = key.partition(".")
        if name and part in _SPAN_PARTS:
            metadata[part] = as_object(metadata.get(part)) | {name: value}
        else:
            metadata[key] = value
    return metadata


def _usage(row: Row) -> Row | None:
    older = normalised(as_object(row.get("usage"))) | row
    flat = {side: parsed(first(older, *names)) for side, names in _FLAT_USAGE.items()}
    for usage in (as_object(row.get("usagedetails")), flat, as_object(row.get("usage"))):
        if any(value for key, value in usage.items() if key != "unit"):
            return usage
    return None


def _cost(row: Row) -> Row | None:
    """Langfuse writes a cost of zero where it knows no price."""
    total = {"total": parsed(first(row, "totalcost", "calculatedtotalcost"))}
    return next((cost for cost in (as_object(row.get("costdetails")), total) if any(cost.values())), None)


def _content(value: Any) -> Any:
    """An input or output without the layers of JSON quoting that each export adds to it."""
    while isinstance(value, str) and value.startswith('"') and isinstance(inner := parsed(value), str):
        if inner is value:
            break
        value = inner
    return None if value in ("", "null") else value


def _as_sent(attributes: Attributes) -> Attributes:
    """Turn objects and lists back into the JSON text that was sent, which Langfuse has parsed."""
    present = ((key, value) for key, value in attributes.items() if value not in (None, "", {}, []))
    return {key: dumps(value) if isinstance(value, dict | list) else value for key, value in present}


def _objects(value: Any) -> list[Row]:
    """The API's list of traces has only the ids of their observations and scores."""
    return fields.objects_in(parsed(value))
