"""Inspect AI's logs, as one trace for each sample and epoch.

A sample's `events` are its model calls and tool calls, between events that begin and end its solvers, agents and
scorers. A sample without them is read from its final `messages`.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from otel_runtree.model.cases import CASE_ID_ATTRIBUTE
from otel_runtree.model.jsontext import Row, describe
from otel_runtree.model.span import STATUS_ERROR, Attributes, Origin, Span, Unreadable
from otel_runtree.otlp.decoded import Decoded
from otel_runtree.otlp.fields import as_list, as_object, objects_in, time_ns
from otel_runtree.sources import chats
from otel_runtree.sources.inspect_messages import SampleMessages
from otel_runtree.sources.scores import score_record
from otel_runtree.sources.steps import StepWriter, content_id

_ORIGIN = Origin(scope_name="inspect-ai")
_USAGE = {
    "gen_ai.usage.input_tokens": "input_tokens",
    "gen_ai.usage.output_tokens": "output_tokens",
    # Only later versions leave the cache out of the input. The total shows which is the case.
    "gen_ai.usage.total_tokens": "total_tokens",
    "gen_ai.usage.cache_read.input_tokens": "input_tokens_cache_read",
    "gen_ai.usage.cache_creation.input_tokens": "input_tokens_cache_write",
    "gen_ai.usage.reasoning.output_tokens": "reasoning_tokens",
    "gen_ai.usage.cost": "total_cost",
}
_PARAMETERS = ("temperature", "top_p", "top_k", "max_tokens", "seed")
# Inspect's own metrics count correct, partial, incorrect and no answer as these numbers.
_GRADES = {"C": 1, "P": 0.5, "I": 0, "N": 0}
# These spans only group the others.
_GROUPS = ("init", "solvers", "scorers", "handoff")


def is_log(raw: Row) -> bool:
    return "task" in as_object(raw.get("eval")) and "version" in raw


def is_sample(raw: Row) -> bool:
    """True for a sample by itself, as in an archive that was unpacked."""
    return raw.keys() >= {"id", "epoch", "input", "target", "messages", "events"}


def read_log(log: Row, decoded: Decoded) -> None:
    for position, sample in enumerate(as_list(log.get("samples")), 1):
        try:
            read_sample(sample, log, decoded)
        except ValueError as error:
            decoded.rejected.append(Unreadable(f"sample {position}", str(error)))


def read_sample(sample: Any, header: Row, decoded: Decoded) -> None:
    """`header` is the log, with or without its samples. Raises ValueError."""
    if not isinstance(sample, dict) or "id" not in sample:
        raise ValueError(f"it is {describe(sample)}, not a sample with an id")
    spans = _Sample(sample, as_object(header.get("eval"))).spans()
    decoded.records += spans
    for scorer, score in as_object(sample.get("scores")).items():
        comment = as_object(score).get("explanation")
        for name, value in _named_values(scorer, as_object(score).get("value")):
            label = value if isinstance(value, str) and value in _GRADES else None
            decoded.records.append(
                score_record(
                    spans[0].trace_id,
                    None,
                    spans[0].end_ns or 0,
                    name,
                    _GRADES[label] if label else value,
                    label=label,
                    comment=comment,
                )
            )


class _Sample:
    def __init__(self, raw: Row, evaluation: Row) -> None:
        self._raw, self._evaluation = raw, evaluation
        self._events, self._messages = objects_in(raw.get("events")), SampleMessages(raw)
        began = self._events[0].get("timestamp") if self._events else None
        # A retry of an evaluation copies the finished samples into its own log, so the id must not be the log's.
        identity = raw.get("uuid") or (raw["id"], raw.get("epoch"), began or (evaluation, raw.get("messages")))
        self._writer = StepWriter(content_id(identity), _ORIGIN, time_ns(raw.get("started_at") or began))
        self._name = str(evaluation.get("task") or "sample")
        self._root = self._writer.add("invoke_agent", self._name, None, self._root_attributes())
        self._by_id: dict[str, Span] = {}
        self._tools_without_event: defaultdict[tuple[str | None, str], list[Span]] = defaultdict(list)
        # For each span's id, whose work it is: "sample" outside any agent, "agent" or "scorer".
        self._owners = {self._root.span_id: "sample"}
        self._callers: list[Span] = []
        """The span around each model call that is not a scorer's."""

    def spans(self) -> list[Span]:
        raw, root, writer = self._raw, self._root, self._writer
        self._add_events(self._events, root)
        if not self._callers:
            self._add_messages()
        elif unsent := self._messages.never_sent(objects_in(raw.get("messages"))):
            writer.now_ns = max(span.end_ns or 0 for span in writer.spans if span.parent_id == self._callers[0].span_id)
            writer.add_model_call(self._callers[0], unsent, [], {})
        if {self._owners[caller.span_id] for caller in self._callers} == {"agent"}:
            root.attributes["gen_ai.operation.name"] = "invoke_workflow"
        else:
            root.attributes["gen_ai.agent.name"] = self._name
        writer.now_ns = max(time_ns(raw.get("completed_at")), *(span.end_ns or 0 for span in writer.spans))
        writer.end(root, error := _error_text(raw.get("error")))
        if error is not None:
            self._fail_around_last_call(error)
        return writer.spans

    def _fail_around_last_call(self, error: str) -> None:
        """Inspect's spans have no status. If a failed call ended the sample, the agents around it failed too."""
        by_id, last = {span.span_id: span for span in self._writer.spans}, self._writer.spans[-1]
        while last.status == STATUS_ERROR and last.parent_id:
            last = by_id[last.parent_id]
            last.status, last.status_message = STATUS_ERROR, last.status_message or error

    def _root_attributes(self) -> Attributes:
        raw, usages = self._raw, as_object(self._raw.get("model_usage"))
        kept = {
            **{key: self._evaluation.get(key) for key in ("task", "eval_id")},
            "sample_id": raw["id"],
            **{key: raw.get(key) for key in ("epoch", "target", "metadata", "limit")},
            "retry_errors": [_error_text(error) for error in objects_in(raw.get("error_retries"))],
        }
        return {
            CASE_ID_ATTRIBUTE: str(raw["id"]),
            "runtree.attributes": {key: value for key, value in kept.items() if value not in (None, "", [], {})},
            "runtree.untimed": not self._events,
            "gen_ai.output.messages": self._messages.reply(as_object(raw.get("output")), with_calls=False),
            **(_model(next(iter(usages))) if len(usages) == 1 else {}),
            # The earliest logs have only the usage of a sample's last call.
            **_usage(*usages.values() or ([] if self._events else [as_object(raw.get("output")).get("usage")])),
        }

    def _add_messages(self) -> None:
        given = self._raw.get("messages") or self._raw.get("input")
        messages = [{"role": "user", "content": given}] if isinstance(given, str) else objects_in(given)
        model = _model(self._evaluation.get("model"))
        chats.add_calls(self._writer, self._root, list(map(self._messages.standard, messages)), model)

    def _add_events(self, events: list[Row], top: Span) -> None:
        # Early versions of Inspect have steps in place of spans. Those nest by their order, and the events within a
        # tool are listed inside the tool's own event.
        steps = [top]
        for event in events:
            parent = self._by_id.get(str(event.get("span_id")), steps[-1])
            self._writer.now_ns = time_ns(event.get("timestamp")) or self._writer.now_ns
            match event.get("event"):
                case "span_begin":
                    parent = self._by_id.get(str(event.get("parent_id")), top)
                    self._by_id[str(event.get("id"))] = self._begin(event, parent)
                case "span_end" if (span := self._by_id.get(str(event.get("id")))) and span is not top:
                    self._writer.end(span)
                case "step" if event.get("action") == "begin":
                    steps.append(self._begin(event, parent))
                case "step" if len(steps) > 1:
                    self._writer.end(steps.pop())
                case "model":
                    self._add_model_call(event, parent)
                case "tool":
                    self._add_tool(event, parent)
                case "subtask":
                    self._add_events(objects_in(event.get("events")), parent)

    def _add(self, operation: str | None, name: str, parent: Span, attributes: Attributes) -> Span:
        span = self._writer.add(operation, name, parent, attributes | {"runtree.untimed": None})
        self._owners[span.span_id] = self._owners[parent.span_id]
        return span

    def _begin(self, event: Row, parent: Span) -> Span:
        kind, name = event.get("type"), str(event.get("name"))
        if kind in _GROUPS:
            return parent
        if kind == "agent":
            span = self._add("invoke_agent", name, parent, {"gen_ai.agent.name": name})
        else:
            span = self._add(None, name, parent, {"runtree.aside": kind == "scorer" or None})
        if kind in ("agent", "scorer") and self._owners[span.span_id] != "scorer":
            self._owners[span.span_id] = kind
        if kind == "tool":
            self._tools_without_event[span.parent_id, name].append(span)
        return span

    def _add_model_call(self, event: Row, parent: Span) -> None:
        output, config = as_object(event.get("output")), as_object(event.get("config"))
        error, choices = event.get("error") or output.get("error"), objects_in(output.get("choices"))
        attributes = {
            **_model(event.get("model")),
            # A reply from Inspect's own cache repeats the usage of the first call, and costs nothing.
            **({"runtree.from_cache": True} if event.get("cache") == "read" else _usage(output.get("usage"))),
            **{f"gen_ai.request.{name}": config.get(name) for name in _PARAMETERS},
            "gen_ai.response.model": output.get("model") if output.get("model") != event.get("model") else None,
            "gen_ai.response.finish_reasons": [choice.get("stop_reason") for choice in choices[:1]],
            "gen_ai.input.messages": self._messages.input_of(event),
            "gen_ai.output.messages": self._messages.reply(output),
            "gen_ai.tool.definitions": self._messages.resolved(event.get("tools")),
        }
        span = self._add("chat", "chat", parent, attributes)
        if self._owners[span.span_id] != "scorer":
            self._callers.append(parent)
        else:
            # As a step, a scorer has a voice of its own, so its prompt is not taken for the user's next question.
            parent.attributes["runtree.step"] = True
        self._end(span, event, error and str(error))

    def _add_tool(self, event: Row, parent: Span) -> None:
        name = str(event.get("function"))
        # The event follows the beginning of its span, and names that span or, in other versions, the one around it.
        inside = self._tools_without_event[parent.parent_id, name]
        if parent in inside:
            inside.remove(span := parent)
        elif waiting := self._tools_without_event[parent.span_id, name]:
            span = waiting.pop(0)
        else:
            span = self._add(None, name, parent, {})
        error = _error_text(event.get("error"))
        span.attributes |= {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": name,
            "gen_ai.tool.call.id": str(event.get("id")),
            "gen_ai.tool.call.arguments": self._messages.resolved(as_object(event.get("arguments"))),
            "gen_ai.tool.call.result": error or self._messages.content(event.get("result", "")),
        }
        if not event.get("span_id"):
            self._add_events(objects_in(event.get("events")), span)
        self._end(span, event, "" if error is None and event.get("failed") else error)

    def _end(self, span: Span, event: Row, error: str | None) -> None:
        self._writer.now_ns = max(self._writer.now_ns, time_ns(event.get("completed")))
        self._writer.end(span, error)


def _model(name: Any) -> Attributes:
    """Inspect names a model as `provider/model`."""
    provider, _, model = str(name or "").partition("/")
    return {"gen_ai.provider.name": model and provider, "gen_ai.request.model": model or provider}


def _usage(*usages: Any) -> Attributes:
    """The sum of the usages. A cost counts only if each of them has one."""
    found: Attributes = {}
    for key, name in _USAGE.items():
        figures = [figure for usage in usages if isinstance(figure := as_object(usage).get(name), int | float)]
        if figures and (name != "total_cost" or len(figures) == len(usages)):
            found[key] = sum(figures)
    return found


def _error_text(error: Any) -> str | None:
    return str(as_object(error).get("message", error)) if error else None


def _named_values(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """A scorer may give an object or a list of values, and each becomes a score."""
    if isinstance(value, dict | list):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _named_values(f"{name}.{key}", inner)
    elif value is not None:
        yield name, value
