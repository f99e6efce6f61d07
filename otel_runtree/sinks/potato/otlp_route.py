"""Items to Potato's `/api/traces/otel`, as spans from which its converter rebuilds our tree and turns.

That converter orders spans by start time, takes a span's type from its keys, and makes of each span at most one turn
per key, in a fixed order. So the spans are written from the item: one per run, and a further one for each turn that
its run's span cannot carry in the right place.

In Potato's item, run ids are span ids, a retriever is a tool, and each further span is a node of its own. Thoughts and
answers both appear as `Agent`, and a failure as text that starts with `Error`.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec

from otel_runtree.model.dialogue import is_instructions, speaker_label
from otel_runtree.model.item import Item
from otel_runtree.model.item_parts import RunNode, Turn
from otel_runtree.model.span import STATUS_ERROR, STATUS_OK, STATUS_UNSET
from otel_runtree.sinks.base import NoteStore
from otel_runtree.sinks.potato.ingest import IngestSink
from otel_runtree.sinks.potato.safe_copy import neutralise
from otel_runtree.sinks.settings import SinkSettings

# Potato makes turns of these keys in this order, with the speakers User, Agent, Agent (Action) and Environment.
_TURN_KEYS = _INPUT, _OUTPUT, _CALL, _RESULT = "input.value", "output.value", "tool.input", "tool.output"
_KEY_OF_STEP = {"user": _INPUT, "action": _CALL, "observation": _RESULT}
_TYPE_OF_KEY = {_INPUT: "chain", _OUTPUT: "llm", _CALL: "tool", _RESULT: "tool"}
_STATUS_CODES = {None: STATUS_UNSET, "success": STATUS_OK, "error": STATUS_ERROR}


class PotatoOtlpSink(IngestSink):
    def __init__(self, url: str, settings: SinkSettings, notes: NoteStore | None) -> None:
        super().__init__(url.partition("+")[2], settings, notes, dict(settings.otlp_headers))
        self.name = "otlp+" + self._endpoint.name

    def _encode(self, item: Item, potato_id: str) -> bytes:
        spans = _SpanLayout(item).spans
        _add_usage(item, spans)
        encoded = [span.encode(potato_id, position) for position, span in enumerate(spans, 1)]
        return neutralise(msgspec.json.encode({"resourceSpans": [{"scopeSpans": [{"spans": encoded}]}]}))

    def _says_not_stored(self, answer: dict[str, Any]) -> bool:
        return answer.get("ingested") == 0


class ShownTurn(NamedTuple):
    text: str
    positions: list[int]
    """Where the item has the turns that this one is made of."""


def shown_turns(item: Item) -> list[ShownTurn]:
    """The turns that Potato builds from an item that is sent on this route."""
    return [
        ShownTurn(f"{span.name}({text})" if key == _CALL else text, span.positions[key])
        for span in _SpanLayout(item).spans
        for key in _TURN_KEYS
        if (text := span.texts.get(key))
    ]


@dataclass
class _Span:
    id: str
    parent_id: str
    name: str
    run_type: str
    status: str | None
    model: str | None = None
    texts: dict[str, str] = field(default_factory=dict)
    positions: dict[str, list[int]] = field(default_factory=dict)
    tokens: dict[str, int] = field(default_factory=dict)

    def can_append(self, key: str) -> bool:
        """True if Potato would show a text under this key after the turns that the span already has."""
        if (key in (_CALL, _RESULT)) != (self.run_type == "tool"):
            return False
        # A model call's reasoning and its answer may share a turn, but two tool calls or two user messages may not.
        repeats = key in self.texts and key in (_INPUT, _CALL)
        return not repeats and all(_TURN_KEYS.index(present) <= _TURN_KEYS.index(key) for present in self.texts)

    def encode(self, trace_id: str, position: int) -> dict[str, Any]:
        texts = dict(self.texts)
        if self.run_type == "tool":
            texts["tool.name"] = self.name
        elif self.run_type == "llm":
            texts["gen_ai.request.model"] = self.model or ""
            texts["gen_ai.completion"] = texts.pop(_OUTPUT, "")
        return {
            "traceId": trace_id,
            "spanId": self.id,
            "parentSpanId": self.parent_id,
            "name": self.name,
            # Potato uses times only for sorting. They are equal, since it makes a turn of a textless span that has a
            # duration.
            "startTimeUnixNano": str(position),
            "endTimeUnixNano": str(position),
            "status": {"code": _STATUS_CODES[self.status]},
            "attributes": [
                *({"key": key, "value": {"stringValue": text}} for key, text in texts.items()),
                *({"key": key, "value": {"intValue": str(count)}} for key, count in self.tokens.items()),
            ],
        }


class _SpanLayout:
    """The spans of an item, in the order of its turns."""

    def __init__(self, item: Item) -> None:
        self.spans: list[_Span] = []
        self._span_of_run = _run_spans(item)
        self._root = next(iter(self._span_of_run.values()))
        self._placed: set[str] = set()
        with_turns = {turn.run_id for turn in item.conversation if _is_shown(turn)}
        turnless_before: dict[int, list[_Span]] = {}
        position = 0
        for run in item.run_tree:
            position = run.turn_range[0] if run.turn_range else position
            if run.id not in with_turns:
                turnless_before.setdefault(position, []).append(self._span_of_run[run.id])
            if run.turn_range and run.run_type != "chain":
                position = run.turn_range[1] + 1
        self._place(self._root)
        for position, turn in enumerate(item.conversation):
            self._place(*turnless_before.get(position, ()))
            if _is_shown(turn):
                self._add(turn, position)
        self._place(*self._span_of_run.values())

    def _place(self, *spans: _Span) -> None:
        for span in spans:
            if span.id not in self._placed:
                self._placed.add(span.id)
                self.spans.append(span)

    def _add(self, turn: Turn, position: int) -> None:
        owner = self._span_of_run.get(turn.run_id or "", self._root)
        key, text = _key_and_text(turn, owner)
        self._place(owner)
        span = self.spans[-1]
        follows_its_call = key == _RESULT and span.id == f"{owner.id}:{position - 1}" and _CALL in span.texts
        if not (follows_its_call or (span is owner and span.can_append(key))):
            name = turn.tool or (_split_call(text)[0] if key == _CALL else "") or turn.step_type
            # The id starts with that of the run's span, where `labels` finds it.
            span = _Span(f"{owner.id}:{position}", owner.id, name, _TYPE_OF_KEY[key], owner.status)
            self._place(span)
        if key == _CALL:
            # Potato writes `name(arguments)` itself, and leaves out a call with none.
            text = _split_call(text)[1] or " "
        span.texts[key] = f"{span.texts[key]}\n\n{text}" if key in span.texts else text
        span.positions.setdefault(key, []).append(position)


def _run_spans(item: Item) -> dict[str, _Span]:
    """By run id, the root first. Potato takes the task from the root's name, and any text as a span id."""
    runs = item.run_tree or [
        RunNode(id="run", parent_id=None, name="run", run_type="chain", status=item.status, turn_range=None)
    ]
    spans: dict[str, _Span] = {}
    taken: set[str] = set()
    for run in runs:
        span_id = run.span_id if run.span_id and run.span_id not in taken else run.id
        taken.add(span_id)
        run_type = "tool" if run.run_type == "retriever" else run.run_type
        spans[run.id] = _Span(span_id, "", run.name, run_type, run.status, run.model)
    for run in runs:
        if run.parent_id in spans:
            spans[run.id].parent_id = spans[run.parent_id].id
    root = next(run for run in runs if not spans[run.id].parent_id)
    if root.run_type in ("chain", "llm"):
        spans[root.id].name = item.task_description or root.name
        return {root.id: spans[root.id], **spans}
    # A tool's name is part of its call, so the task needs a span of its own.
    spans[root.id].parent_id = "task"
    return {"": _Span("task", "", item.task_description or root.name, "chain", item.status), **spans}


def _is_shown(turn: Turn) -> bool:
    # This route has no speaker for instructions: they would appear as the user's words.
    return not is_instructions(turn)


def _key_and_text(turn: Turn, owner: _Span) -> tuple[str, str]:
    if turn.context or turn.aside or turn.origin:
        # A turn cannot be given a type here. Potato takes the user's words for an observation, which has no question.
        return _INPUT, f"[{'Replayed: ' * turn.context}{speaker_label(turn)}] {turn.text}"
    if turn.step_type == "error":
        text = turn.text if turn.text.startswith("Error") else f"Error: {turn.text}"
        return _RESULT if owner.run_type == "tool" else _OUTPUT, text
    if turn.addressee and owner.run_type == "chain":
        # If a delegation were sent as a call, Potato would show the sub-agent as a tool.
        return _INPUT, turn.text
    return _KEY_OF_STEP.get(turn.step_type, _OUTPUT), turn.text


def _split_call(text: str) -> tuple[str, str]:
    name, bracket, rest = text.partition("(")
    return (name, rest[:-1]) if bracket and rest.endswith(")") and " " not in name else ("", text)


def _add_usage(item: Item, spans: list[_Span]) -> None:
    """Potato shows only the sum over all spans, and a token count on any other span would make it a model call."""
    first_model_call = next((span for span in spans if span.run_type == "llm"), None)
    if first_model_call and item.usage:
        first_model_call.tokens["gen_ai.usage.input_tokens"] = item.usage.input_tokens or 0
        first_model_call.tokens["gen_ai.usage.output_tokens"] = item.usage.output_tokens or 0
