"""The attributes that we write on a forwarded span.

Phoenix, Langfuse and MLflow all read OpenInference's keys. Every change can be undone: a key that we add outside
`runtree.*` is listed in `runtree.added`, and a value that we replace or remove is kept as `runtree.original.<key>`.
"""

from __future__ import annotations

import hashlib
import json
from typing import Any

from msgspec.structs import replace

from otel_runtree.model import jsontext
from otel_runtree.model.finished import FinishedTrace
from otel_runtree.model.item_parts import Usage
from otel_runtree.model.span import Attributes, Span
from otel_runtree.sinks.otlp.loop import mark_as_exported
from otel_runtree.sinks.otlp.unsent import KIND, OutgoingSpan

_COUNTED_KINDS = ("LLM", "EMBEDDING")
_MLFLOW_KIND, _LANGFUSE_KIND = "mlflow.spanType", "langfuse.observation.type"
_SYNONYMS = {"CHAT_MODEL": "LLM", "GENERATION": "LLM"}
_NOT_A_CHAIN = ("LLM", "TOOL", "AGENT", "RETRIEVER", "UNKNOWN")


class _AttributeEdit:
    """A copy of a span's attributes that records how to undo each change."""

    def __init__(self, attributes: Attributes) -> None:
        self.added: list[str] = []
        self.attributes = {**attributes, "runtree.added": self.added}

    def add_if_missing(self, key: str, value: Any) -> bool:
        """Add the key, unless the emitter has set it."""
        if value is None or key in self.attributes:
            return False
        self.attributes[key] = value
        self.added.append(key)
        return True

    def put(self, key: str, value: Any) -> None:
        if value is not None and self.attributes.get(key) != value:
            self.remove(key)
            self.add_if_missing(key, value)

    def remove(self, key: str) -> None:
        if key in self.attributes:
            self.attributes[f"runtree.original.{key}"] = self.attributes.pop(key)


class SpanAnnotator:
    """Makes the spans to send for one finished trace."""

    def __init__(self, trace: FinishedTrace) -> None:
        self._item = trace.item
        self._span_of_run = {placed.run_id: placed for placed in trace.spans if placed.is_run}
        self._last_ns = max(placed.span.end_ns or placed.span.start_ns for placed in trace.spans)
        # Each origin is marked once and stays shared, since the encoders group spans fastest by its identity.
        origins = {id(placed.span.origin): placed.span.origin for placed in trace.spans}
        self._origins = {key: mark_as_exported(origin) for key, origin in origins.items()}

    def spans(self, outgoing: OutgoingSpan) -> list[Span]:
        """The span itself, an extra span that carries its usage, or both."""
        span, usage = outgoing.placed.span, outgoing.usage
        edit = _AttributeEdit(span.attributes)
        _write_tree_position(edit, outgoing)
        _write_kind(edit, outgoing.kind)
        self._write_content(edit, outgoing)
        annotated = replace(span, attributes=edit.attributes, origin=self._origins[id(span.origin)])
        if span.end_ns is None:
            annotated.end_ns = self._last_ns
            edit.attributes["runtree.unfinished"] = True
        if usage and outgoing.usage_only:
            return [_usage_span(annotated, outgoing, usage)]
        if usage and outgoing.kind in _COUNTED_KINDS:
            _write_usage(edit, usage)
            return [annotated]
        for key, without_usage in (outgoing.placed.usage_attributes or {}).items():
            edit.remove(key)
            edit.add_if_missing(key, without_usage)
        return [annotated, _usage_span(annotated, outgoing, usage)] if usage else [annotated]

    def _write_content(self, edit: _AttributeEdit, outgoing: OutgoingSpan) -> None:
        source = outgoing.placed
        # Backends take a whole trace's input and output from its root, even where that only wraps the agent.
        if source.span.parent_id is None:
            source = self._span_of_run.get(source.run_id, source)
        for side, text in (("input", source.input), ("output", source.output)):
            if text and edit.add_if_missing(f"{side}.value", text):
                edit.put(f"{side}.mime_type", "application/json" if _is_json(text) else "text/plain")
        if outgoing.kind == "LLM":
            edit.add_if_missing("llm.model_name", source.model)
        elif outgoing.kind == "TOOL":
            edit.add_if_missing("tool.name", outgoing.run.name)
        edit.add_if_missing("session.id", self._item.session_id)
        edit.add_if_missing("user.id", self._item.user_id)


def _write_tree_position(edit: _AttributeEdit, outgoing: OutgoingSpan) -> None:
    run, placed = outgoing.run, outgoing.placed
    place: Attributes = {"runtree.run_id": run.id, "runtree.agent_id": placed.agent_id}
    if placed.is_run:
        place |= {"runtree.run_type": run.run_type, "runtree.turn_range": run.turn_range}
    edit.attributes.update((key, value) for key, value in place.items() if value is not None)


def _write_kind(edit: _AttributeEdit, kind: str) -> None:
    edit.put(KIND, kind)
    # MLflow displays OpenInference's kind, but its metrics see only spans that came with its own key.
    edit.add_if_missing(_MLFLOW_KIND, kind)
    # A backend prefers its own key, so that is overwritten where it contradicts ours. A finer kind, such as `PARSER`,
    # does not contradict `CHAIN`.
    for key, our_value in ((_MLFLOW_KIND, kind), (_LANGFUSE_KIND, "generation" if kind == "LLM" else kind.lower())):
        if isinstance(stated := edit.attributes.get(key), str):
            stated = stated.strip('"').upper()
            stated = _SYNONYMS.get(stated, stated)
            if stated in _NOT_A_CHAIN if kind == "CHAIN" else stated != kind:
                edit.put(key, our_value)


def _write_usage(edit: _AttributeEdit, usage: Usage) -> None:
    prompt, completion = usage.input_tokens, usage.output_tokens
    read, written, reasoning = usage.cache_read_tokens, usage.cache_write_tokens, usage.reasoning_tokens
    edit.put("llm.cost.total", usage.cost_usd)
    if usage.cost_usd is not None:
        # MLflow reads no other key for cost, and without this one it prices the call by its own table or not at all.
        edit.add_if_missing("mlflow.llm.cost", json.dumps({"total_cost": usage.cost_usd}))
    if prompt is None and completion is None:
        return
    total = (prompt or 0) + (completion or 0)
    counts = {
        "prompt": prompt,
        "completion": completion,
        "total": total,
        "prompt_details.cache_read": read,
        "prompt_details.cache_write": written,
        "completion_details.reasoning": reasoning,
    }
    for name, count in counts.items():
        edit.put(f"llm.token_count.{name}", count)
    # Without this attribute, Langfuse adds each usage key that it does not know to the total. It expects counts that
    # do not overlap, so cached tokens are taken out of the input and reasoning tokens out of the output.
    details = {
        "input": max((prompt or 0) - (read or 0) - (written or 0), 0),
        "input_cached_tokens": read,
        "input_cache_creation": written,
        "output": max((completion or 0) - (reasoning or 0), 0),
        "output_reasoning_tokens": reasoning,
        "total": total,
    }
    edit.add_if_missing("langfuse.observation.usage_details", json.dumps({name: n for name, n in details.items() if n}))


def _usage_span(parent: Span, outgoing: OutgoingSpan, usage: Usage) -> Span:
    """An extra model span, for usage that Phoenix and Langfuse would miss.

    They count usage only on model spans, and ignore changes to a span that they already have.
    """
    edit = _AttributeEdit({"runtree.stand_in": True, "runtree.run_id": outgoing.run.id})
    _write_kind(edit, "LLM")
    edit.put("llm.model_name", outgoing.placed.model)
    _write_usage(edit, usage)
    return Span(
        trace_id=parent.trace_id,
        span_id=hashlib.blake2b(parent.span_id.encode(), digest_size=8).hexdigest(),
        parent_id=parent.span_id,
        name=f"usage of {parent.name}",
        start_ns=parent.start_ns,
        end_ns=parent.end_ns,
        attributes=edit.attributes,
        origin=parent.origin,
    )


def _is_json(text: str) -> bool:
    return text[0] in "{[" and isinstance(jsontext.parsed(text), dict | list)
