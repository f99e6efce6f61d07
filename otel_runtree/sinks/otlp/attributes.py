"""The attributes that we write on a forwarded span.

Phoenix, Langfuse and MLflow all read OpenInference's keys. Every change can be undone: a key that we add outside
`runtree.*` is listed in `runtree.added`, and a value that we replace or remove is kept as `runtree.original.<key>`.
"""

from __future__ import annotations

import hashlib
import json
from typing import Any

from msgspec.structs import replace

from otel_runtree import jsontext
from otel_runtree.finished import FinishedTrace
from otel_runtree.item import Usage
from otel_runtree.sinks.otlp.loop import marked
from otel_runtree.sinks.otlp.plan import KIND, Planned
from otel_runtree.span import Attributes, Span

_COUNTED_KINDS = ("LLM", "EMBEDDING")
_MLFLOW_KIND, _LANGFUSE_KIND = "mlflow.spanType", "langfuse.observation.type"
_SYNONYMS = {"CHAT_MODEL": "LLM", "GENERATION": "LLM"}
_NOT_A_CHAIN = ("LLM", "TOOL", "AGENT", "RETRIEVER", "UNKNOWN")
_USAGE_PREFIXES = (
    "gen_ai.usage.",
    "llm.token_count.",
    "llm.cost.",
    "ai.usage.",
    "langfuse.observation.usage_details",
    "langfuse.observation.cost_details",
    "mlflow.chat.tokenUsage",
    "mlflow.llm.cost",
)


class _Edit:
    """A copy of a span's attributes that records how to undo each change."""

    def __init__(self, attributes: Attributes) -> None:
        self.added: list[str] = []
        self.attributes = {**attributes, "runtree.added": self.added}

    def fill(self, key: str, value: Any) -> bool:
        """Add the key, unless the emitter has set it."""
        if value is None or key in self.attributes:
            return False
        self.attributes[key] = value
        self.added.append(key)
        return True

    def put(self, key: str, value: Any) -> None:
        if value is not None and self.attributes.get(key) != value:
            self.remove(key)
            self.fill(key, value)

    def remove(self, key: str) -> None:
        if key in self.attributes:
            self.attributes[f"runtree.original.{key}"] = self.attributes.pop(key)


class Labeller:
    """Makes the spans to send for one finished trace."""

    def __init__(self, trace: FinishedTrace) -> None:
        self._item = trace.item
        self._stands_for = {placed.run_id: placed for placed in trace.spans if placed.is_run}
        self._last_ns = max(placed.span.end_ns or placed.span.start_ns for placed in trace.spans)
        origins = {id(placed.span.origin): placed.span.origin for placed in trace.spans}
        self._origins = {key: marked(origin) for key, origin in origins.items()}

    def spans(self, planned: Planned) -> list[Span]:
        """The span itself, a stand-in that carries its usage, or both."""
        span, usage = planned.placed.span, planned.usage
        edit = _Edit(span.attributes)
        _write_place(edit, planned)
        _write_kind(edit, planned.kind)
        self._write_content(edit, planned)
        labelled = replace(span, attributes=edit.attributes, origin=self._origins[id(span.origin)])
        if span.end_ns is None:
            labelled.end_ns = self._last_ns
            edit.attributes["runtree.unfinished"] = True
        if usage and planned.usage_only:
            return [_stand_in(labelled, planned, usage)]
        if usage and planned.kind in _COUNTED_KINDS:
            _write_usage(edit, usage)
            return [labelled]
        for key in span.attributes:
            if key.startswith(_USAGE_PREFIXES):
                edit.remove(key)
        return [labelled, _stand_in(labelled, planned, usage)] if usage else [labelled]

    def _write_content(self, edit: _Edit, planned: Planned) -> None:
        told = planned.placed
        # Backends take a whole trace's input and output from its root, even where that only wraps the agent.
        if told.span.parent_id is None:
            told = self._stands_for.get(told.run_id, told)
        for side, text in (("input", told.input), ("output", told.output)):
            if text and edit.fill(f"{side}.value", text):
                edit.put(f"{side}.mime_type", "application/json" if _is_json(text) else "text/plain")
        if planned.kind == "LLM":
            edit.fill("llm.model_name", told.model)
        elif planned.kind == "TOOL":
            edit.fill("tool.name", planned.run.name)
        edit.fill("session.id", self._item.session_id)
        edit.fill("user.id", self._item.user_id)


def _write_place(edit: _Edit, planned: Planned) -> None:
    run, placed = planned.run, planned.placed
    place: Attributes = {"runtree.run_id": run.id, "runtree.agent_id": placed.agent_id}
    if placed.is_run:
        place |= {"runtree.run_type": run.run_type, "runtree.turn_range": run.turn_range}
    edit.attributes.update((key, value) for key, value in place.items() if value is not None)


def _write_kind(edit: _Edit, kind: str) -> None:
    edit.put(KIND, kind)
    # MLflow displays OpenInference's kind, but its metrics see only spans that came with its own key.
    edit.fill(_MLFLOW_KIND, kind)
    # A backend's own key wins there, so where it contradicts us it is overruled. `PARSER` does not contradict `CHAIN`.
    for key, ours in ((_MLFLOW_KIND, kind), (_LANGFUSE_KIND, "generation" if kind == "LLM" else kind.lower())):
        if isinstance(said := edit.attributes.get(key), str):
            said = said.strip('"').upper()
            said = _SYNONYMS.get(said, said)
            if said in _NOT_A_CHAIN if kind == "CHAIN" else said != kind:
                edit.put(key, ours)


def _write_usage(edit: _Edit, usage: Usage) -> None:
    prompt, completion = usage.input_tokens, usage.output_tokens
    read, written, reasoning = usage.cache_read_tokens, usage.cache_write_tokens, usage.reasoning_tokens
    edit.put("llm.cost.total", usage.cost_usd)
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
    # Left to itself, Langfuse adds each usage key that it does not know to the total. Its buckets do not overlap.
    buckets = {
        "input": max((prompt or 0) - (read or 0) - (written or 0), 0),
        "input_cached_tokens": read,
        "input_cache_creation": written,
        "output": max((completion or 0) - (reasoning or 0), 0),
        "output_reasoning_tokens": reasoning,
        "total": total,
    }
    edit.fill("langfuse.observation.usage_details", json.dumps({name: n for name, n in buckets.items() if n}))


def _stand_in(parent: Span, planned: Planned, usage: Usage) -> Span:
    """A model span for usage that Phoenix and Langfuse would miss: on an agent or a step, or on a span they have."""
    edit = _Edit({"runtree.stand_in": True, "runtree.run_id": planned.run.id})
    _write_kind(edit, "LLM")
    edit.put("llm.model_name", planned.placed.model)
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
    try:
        return text[0] in "{[" and jsontext.loads(text) is not None
    except ValueError:
        return False
