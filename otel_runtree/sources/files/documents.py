"""Recognise the format of a parsed JSON value, and hand the value to that format's reader."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from otel_runtree.model.item import read_item
from otel_runtree.model.jsontext import Row, first
from otel_runtree.model.span import Unreadable
from otel_runtree.otlp import otlp_json, span_rows
from otel_runtree.otlp.decoded import Decoded
from otel_runtree.otlp.fields import any_id, normalised
from otel_runtree.sources import atif, braintrust, chats, inspect_ai, jaeger, langfuse, mlflow, swe_agent
from otel_runtree.sources.files import lookalikes
from otel_runtree.sources.langsmith import LangSmithRuns, PostedRuns

# Keys under which query APIs, downloads and SDKs wrap what we read.
_LISTS, _OBJECTS = ("spans", "sessionspans", "runs", "data", "traces", "items"), ("trace", "result", "data")
_SPAN_KEYS = ("spanid", "context.spanid", "parentspanid")
# Real exports wrap spans in at most this many lists and objects. The limit ends the search in unrelated JSON.
_MAX_WRAPPER_DEPTH = 4


class DocumentReader:
    """Reads the values of one file. `posted_runs` is for all the files that are read together."""

    def __init__(self, posted_runs: PostedRuns, path: Path | None = None) -> None:
        self._langsmith_runs, self._chats = LangSmithRuns(), chats.ChatLog()
        self._posted_runs, self._path = posted_runs, path
        self.replaced_traces: set[str] = set()

    def finish(self) -> Decoded:
        """The LangSmith runs that could not be read until the whole file had been seen."""
        self._langsmith_runs.finish(decoded := Decoded())
        return decoded

    def read(self, value: Any, decoded: Decoded, trace_id: Any = None, depth: int = 0) -> bool:
        """Add a value's records to `decoded`. Return False if its format is unknown; raise ValueError if damaged."""
        if depth > _MAX_WRAPPER_DEPTH:
            return False
        if isinstance(value, list) and value and chats.is_message(value[0]):
            value = {"messages": value}
        if isinstance(value, list):
            return self._read_list(value, decoded, trace_id, depth + 1)
        if not isinstance(value, dict) or lookalikes.of_session(value):
            return False
        row = normalised(value)
        is_chat = chats.is_chat(value) and not _has_parts_of_a_run(value, row)
        if not is_chat and self._read_object(value, row, decoded, trace_id):
            return True
        wrapped = [row[key] for key in _LISTS if isinstance(row.get(key), list)]
        wrapped += [row["events"]] if braintrust.is_page(row) else []
        wrapped += [row[key] for key in _OBJECTS if isinstance(row.get(key), dict) and row[key]]
        trace_id = first(row, "traceid", *(("id",) if "spans" in row else ())) or trace_id
        if any(self.read(inner, decoded, trace_id, depth + 1) for inner in wrapped if inner or not is_chat):
            return True
        if is_chat:
            self._chats.add(value, decoded)
        return is_chat or self._read_other_chat(value, decoded)

    def _read_other_chat(self, raw: Row, decoded: Decoded) -> bool:
        """Any format may hold a list of messages somewhere, so this is tried last."""
        if swe_agent.is_trajectory(raw):
            self._chats.add(swe_agent.as_chat(raw), decoded, usage=swe_agent.usage(raw))
        elif key := chats.key_of_messages(raw):
            self._chats.add(raw, decoded, key)
        else:
            return False
        return True

    def _read_list(self, values: list[Any], decoded: Decoded, trace_id: Any, depth: int) -> bool:
        unread = []
        is_known = not values
        for position, value in enumerate(values, 1):
            try:
                if self.read(value, decoded, trace_id, depth):
                    is_known = True
                else:
                    unread.append(Unreadable(f"element {position}", "it is not a span, a run, a request or an item"))
            except ValueError as error:
                is_known = True
                decoded.rejected.append(Unreadable(f"element {position}", str(error)))
        decoded.rejected += unread if is_known else ()
        return is_known

    def _read_object(self, raw: Row, row: Row, decoded: Decoded, trace_id: Any) -> bool:
        if any(key in row for key in otlp_json.REQUEST_KEYS):
            otlp_json.read_request(row, decoded)
        elif "resourcemetrics" in row or "resourceprofiles" in row:
            decoded.other_signals += 1
        elif _is_item(raw):
            decoded.items.append(read_item(raw))
        elif braintrust.is_row(row):
            braintrust.read(row, decoded)
        elif "annotator" in row and "itemid" in row:
            return False  # A row of `labels` names a span and a run type, but is neither a span nor a run.
        elif "spans" in row and ("processes" in row or _has_jaeger_spans(row["spans"])):
            jaeger.read_trace(row, decoded)
        elif row.get("operation") in ("post", "patch") and "id" in row:
            return self._posted_runs.add({row["operation"]: [raw]})
        elif "runtype" in row or "childruns" in row:
            self._langsmith_runs.add(row, decoded)
        elif "name" not in row and "body" in raw and ("severity_number" in raw or "traceid" in row):
            span_rows.add_log(raw, None, decoded, any_id)
        elif _has_span_context(row) or any(key in row for key in _SPAN_KEYS):
            return self._read_spans(raw, row, decoded, trace_id)
        else:
            return self._read_other_object(raw, row, decoded, trace_id)
        return True

    def _read_other_object(self, raw: Row, row: Row, decoded: Decoded, trace_id: Any) -> bool:
        """Try the formats that have no key of their own, and so could be mistaken for one of those above."""
        if langfuse.read(raw, row, decoded) or mlflow.read(row, decoded) or self._posted_runs.add(row):
            return True
        if inspect_ai.is_log(raw) and raw.get("samples"):
            inspect_ai.read_log(raw, decoded)
        elif inspect_ai.is_sample(raw):
            inspect_ai.read_sample(raw, {}, decoded)
        elif atif.is_trajectory(raw):
            self.replaced_traces |= atif.read(raw, decoded, self._path)
        elif _is_span_with_bare_id(row, trace_id):
            return self._read_spans(raw, row, decoded, trace_id)
        else:
            return False
        return True

    def _read_spans(self, root: Row, row: Row, decoded: Decoded, trace_id: Any) -> bool:
        """Read a span, and the children that some exports nest in it. False if the object only has a span's ids."""
        if lookalikes.of_span(row):
            return False
        stack: list[tuple[Any, Any]] = [(root, trace_id)]
        while stack:
            raw, trace_id = stack.pop()
            if span := span_rows.add_span(raw, None, decoded, any_id, trace_id):
                nested = first(normalised(raw), "childspans", "children")
                for child in nested if isinstance(nested, list) else ():
                    if isinstance(child, dict):
                        stack.append(({"parent_id": span.span_id} | child, span.trace_id))
        return True


def _is_item(raw: Row) -> bool:
    if "run_tree" in raw or ("schema_version" in raw and "revision" in raw):
        return True
    return "conversation" in raw and ("task_description" in raw or "schema_version" in raw)


def _has_parts_of_a_run(raw: Row, row: Row) -> bool:
    """True if an object with `messages` is not a chat. A chat may have any extra key, so one key is not proof."""
    return (
        _is_item(raw)
        or atif.is_trajectory(raw)
        or inspect_ai.is_sample(raw)
        or _has_span_context(row)
        or ("runtype" in row and "inputs" in row)
        or any(row.get(key) and isinstance(row[key], list) for key in ("childruns", *otlp_json.REQUEST_KEYS))
    )


def _has_span_context(row: Row) -> bool:
    return isinstance(context := first(row, "context", "spancontext"), dict) and "spanid" in normalised(context)


def _has_jaeger_spans(spans: Any) -> bool:
    return isinstance(spans, list) and any(isinstance(span, dict) and "references" in span for span in spans[:1])


def _is_span_with_bare_id(row: Row, trace_id: Any) -> bool:
    """True for a span whose id is under `id`, as in Zipkin's format."""
    return bool(trace_id or "traceid" in row) and "id" in row and "name" in row and "spans" not in row
