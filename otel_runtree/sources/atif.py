"""Harbor's Agent Trajectory Interchange Format (ATIF), as spans.

A trajectory is an agent, each of its agent steps a model call, and each tool call a tool. ATIF has no field for a
failure, or for a step that is not an agent's, so `docs/exporting.md` lists the keys of `extra` that say so.
"""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

from otel_runtree.model.cases import ATTEMPT_ATTRIBUTE, CASE_ID_ATTRIBUTE
from otel_runtree.model.jsontext import Row, describe, dumps, first
from otel_runtree.model.span import Attributes, Origin, Span
from otel_runtree.otlp.decoded import Decoded
from otel_runtree.otlp.fields import TRACE_DIGITS, any_id, as_list, as_object, time_ns
from otel_runtree.sources.atif_continuations import continuations_of, joined
from otel_runtree.sources.steps import StepWriter, content_id

_ORIGIN = Origin(scope_name="atif")
# Only an id this random can be trusted to differ between files. Many writers use `main` or a number.
_UNIQUE_ID = re.compile(r"[0-9a-f]{32}|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_METRICS = {
    "gen_ai.usage.input_tokens": "prompt_tokens",
    "gen_ai.usage.output_tokens": "completion_tokens",
    "gen_ai.usage.cache_read.input_tokens": "cached_tokens",
    "gen_ai.usage.cost": "cost_usd",
    "gen_ai.usage.cache_creation.input_tokens": "cache_creation_input_tokens",
    "runtree.usage.cache_write_1h_tokens": "cache_creation_1h_input_tokens",
    "gen_ai.usage.reasoning.output_tokens": "reasoning_tokens",
}


def is_trajectory(raw: Row) -> bool:
    if str(raw.get("schema_version")).upper().startswith("ATIF"):
        return True
    steps = raw.get("steps")
    return "agent" in raw and isinstance(steps, list) and any("source" in as_object(step) for step in steps)


def read(raw: Row, decoded: Decoded, path: Path | None) -> set[str]:
    """Read a trajectory from the file `path`, with its continuations. Return the trace ids that those have alone."""
    trajectory_id = str(raw.get("trajectory_id"))
    continuations, problem = continuations_of(raw, path)
    own_ids = [_trace_id(part) for part in (raw, *continuations)]
    # The parts may share a trajectory id, so any of them may have either id when it is read first.
    replaced = {*own_ids[1:], *map(content_id, continuations)}
    trace_id = content_id(raw) if own_ids[0] in replaced else own_ids[0]
    raw = joined([raw, *continuations]) if continuations else raw
    start_ns = _first_time(raw)
    writer = StepWriter(trace_id, _ORIGIN, start_ns)
    root = _Trajectory(raw, writer, is_timed=bool(start_ns)).write(None)
    version, extra = as_object(raw.get("agent")).get("version"), as_object(raw.get("extra"))
    attributes = {
        # A session id is required before version 1.7, so writers that have none repeat the trajectory's own.
        "gen_ai.conversation.id": raw.get("session_id") if raw.get("session_id") != trajectory_id else None,
        "runtree.version": None if version == "unknown" else version,
        "runtree.prompt_version": extra.get("prompt_version"),
        CASE_ID_ATTRIBUTE: extra.get("case_id"),
        ATTEMPT_ATTRIBUTE: extra.get("case_attempt"),
        "user.id": extra.get("user_id"),
        "runtree.attributes": as_object(extra.get("attributes")),
        "runtree.warning.continued_elsewhere": problem and f"The run goes on in {problem}.",
    }
    root.attributes |= {key: value for key, value in attributes.items() if value}
    decoded.records += writer.spans
    return replaced


def _trace_id(raw: Row) -> str:
    trajectory_id = str(raw.get("trajectory_id"))
    return (_UNIQUE_ID.fullmatch(trajectory_id) and any_id(trajectory_id, TRACE_DIGITS)) or content_id(raw)


class _Trajectory:
    def __init__(self, raw: Row, writer: StepWriter, *, is_timed: bool) -> None:
        self._raw, self._writer, self._is_timed = raw, writer, is_timed
        self._agent, self._extra = as_object(raw.get("agent")), as_object(raw.get("extra"))
        embedded = _objects(raw, "subagent_trajectories")
        self._subagents_left = {
            str(child.get("trajectory_id") or position): child for position, child in enumerate(embedded)
        }
        self._inputs: list[Row] = []
        self._results_for_next_call: list[Row] = []
        self._has_history = False
        self._tools: dict[str, Span] = {}

    def write(self, parent: Span | None) -> Span:
        writer, name = self._writer, str(self._agent.get("name") or "agent")
        steps, first_span = list(map(_by_its_author, _objects(self._raw, "steps"))), len(writer.spans)
        is_agent = self._extra.get("is_agent") is not False
        attributes = {"gen_ai.agent.name": name} if is_agent else {"runtree.step": True}
        writer.now_ns = max(writer.now_ns, _first_time(self._raw))
        self._span = writer.add(
            "invoke_agent" if is_agent else "invoke_workflow",
            name,
            parent,
            attributes | {"runtree.untimed": not self._is_timed},
        )
        for step in steps:
            writer.now_ns = max(writer.now_ns, time_ns(step.get("timestamp")))
            self._add_step(step, is_last=step is steps[-1])
        if self._inputs:
            self._add_model_call([], {})
        for trajectory_id in list(self._subagents_left):
            self._add_subagent({"trajectory_id": trajectory_id}, self._span)
        if not any("gen_ai.usage.input_tokens" in span.attributes for span in writer.spans[first_span:]):
            self._span.attributes |= _usage(as_object(self._raw.get("final_metrics")), "total_")
        writer.end(self._span, self._extra.get("error"))
        return self._span

    def _add_step(self, step: Row, *, is_last: bool) -> None:
        source, extra = step.get("source"), as_object(step.get("extra"))
        if source not in ("system", "user", "agent"):
            raise ValueError(f"a step's source is {describe(source)}, not system, user or agent")
        results = _objects(as_object(step.get("observation")), "results")
        parent = self._tools.get(str(extra.get("inside_call_id")), self._span)
        if step.get("is_copied_context"):
            self._inputs += [_message(step), *map(_result_message, results)]
            self._has_history = True
            return
        if self._inputs and (step.get("tool_calls") or "error" in extra or results) and not _is_by_model(step):
            # What was said before this step must not wait for the next model call, which comes after it.
            self._add_model_call([], {})
        if source == "agent":
            self._add_reply(step, parent, is_last=is_last)
            results = self._add_calls(step, results, parent)
        elif step.get("message"):
            self._inputs.append(_message(step))
        elif "error" in extra:
            self._writer.end(self._writer.add(None, str(extra.get("name")), parent, {}), str(extra["error"]))
        for result in results:
            self._add_result_without_call(result, parent)

    def _add_reply(self, step: Row, parent: Span, *, is_last: bool) -> None:
        if _is_by_model(step) or (step.get("message") and (step.get("tool_calls") or not is_last)):
            attributes = _usage(as_object(step.get("metrics")), "")
            attributes["gen_ai.request.model"] = step.get("model_name") or self._agent.get("model_name")
            attributes["runtree.aside"] = as_object(step.get("extra")).get("aside") is True or None
            span = self._add_model_call([_message(step)], attributes, parent)
            self._writer.end(span, as_object(step.get("extra")).get("error"))
        elif step.get("message"):
            self._span.attributes["gen_ai.output.messages"] = [_message(step)]

    def _add_model_call(self, reply: list[Row], attributes: Attributes, parent: Span | None = None) -> Span:
        attributes["gen_ai.tool.definitions"] = self._agent.get("tool_definitions")
        attributes["runtree.messages_are_new"] = not self._has_history
        output = [message for message in reply if message["content"] or message.keys() - {"role", "content"}]
        span = self._writer.add_model_call(
            parent or self._span, [*self._results_for_next_call, *self._inputs], output, attributes
        )
        self._inputs, self._results_for_next_call, self._has_history = [], [], False
        return span

    def _add_calls(self, step: Row, results: list[Row], parent: Span) -> list[Row]:
        """Add the step's tool calls with their results, and return the results that answer none of them."""
        calls, writer = _objects(step, "tool_calls"), self._writer
        by_call: dict[str, list[Row]] = {str(call.get("tool_call_id")): [] for call in calls}
        unnamed = [result for result in results if str(result.get("source_call_id")) not in by_call]
        for result in results:
            by_call.get(str(result.get("source_call_id")), []).append(result)
        if len(calls) == len(results) == len(unnamed):
            by_call, unnamed = {call_id: [result] for call_id, result in zip(by_call, results, strict=False)}, []
        start_ns = end_ns = writer.now_ns
        for position, call in enumerate(calls):
            # Parallel sub-agents overlap in time.
            writer.now_ns = start_ns + position if self._is_timed else end_ns
            self._add_tool(call, by_call.get(str(call.get("tool_call_id")), []), parent, step)
            end_ns = max(end_ns, writer.now_ns)
        writer.now_ns = end_ns
        return unnamed

    def _add_tool(self, call: Row, results: list[Row], parent: Span, step: Row) -> None:
        name, call_id = str(call.get("function_name") or "tool"), call.get("tool_call_id")
        result = "\n".join(filter(None, (_text(part.get("content")) for part in results)))
        tool = {"name": name, "call.id": call_id, "call.arguments": _arguments(call)}
        attributes = {f"gen_ai.tool.{key}": value for key, value in tool.items()}
        span = self._tools[str(call_id)] = self._writer.add("execute_tool", name, parent, attributes)
        # A result that is empty differs from one that was not recorded.
        if has_result := bool(result) or any(part.get("content") == "" for part in results):
            span.attributes["gen_ai.tool.call.result"] = result
        if has_result and _is_by_model(step):
            self._results_for_next_call.append({"role": "tool", "tool_call_id": call_id, "content": result})
        for part in results:
            for reference in _objects(part, "subagent_trajectory_ref"):
                self._add_subagent(reference, span)
        # Harbor's converter for Claude Code flags the step, which has one call.
        flagged = [*results, step] if len(step["tool_calls"]) == 1 else results
        has_failed = any(first(as_object(row.get("extra")), "tool_result_is_error", "is_error") for row in flagged)
        self._writer.end(span, "" if has_failed else None)

    def _add_result_without_call(self, result: Row, parent: Span) -> None:
        """A result that names no call: what a terminal showed after several commands, or a system event's outcome."""
        references = _objects(result, "subagent_trajectory_ref")
        for reference in references:
            self._add_subagent(reference, parent)
        if text := _text(result.get("content")):
            attributes = {"gen_ai.tool.name": "observation", "gen_ai.tool.call.result": text}
            self._writer.add("execute_tool", "observation", parent, attributes)

    def _add_subagent(self, reference: Row, parent: Span) -> None:
        if raw := self._subagents_left.pop(str(reference.get("trajectory_id")), None):
            _Trajectory(raw, self._writer, is_timed=self._is_timed).write(parent)
        elif reference.get("trajectory_path"):
            parent.attributes["runtree.warning.subagent_elsewhere"] = (
                "A sub-agent's trajectory is in a file of its own, so its turns and usage are not in this item."
            )


def _by_its_author(step: Row) -> Row:
    """Our export gives a summary or a command's output the role that the model saw, which is not who said it."""
    extra = as_object(step.get("extra"))
    if extra.get("is_observation") is True:
        return step | {
            "source": "system",
            "message": "",
            "observation": {"results": [{"content": step.get("message")}]},
        }
    is_plain_message = not (step.get("tool_calls") or step.get("metrics"))
    return step | {"source": "system"} if is_plain_message and extra.get("origin") in ("summary", "prompt") else step


def _is_by_model(step: Row) -> bool:
    return bool(step["source"] == "agent" and step.get("llm_call_count") != 0)


def _message(step: Row) -> Row:
    role = "assistant" if step["source"] == "agent" else step["source"]
    calls = [
        {"id": call.get("tool_call_id"), "name": call.get("function_name"), "arguments": _arguments(call)}
        for call in _objects(step, "tool_calls")
    ]
    more = {"reasoning_content": step.get("reasoning_content"), "tool_calls": calls}
    return {"role": role, "content": _text(step.get("message"))} | {key: value for key, value in more.items() if value}


def _arguments(call: Row) -> Any:
    """ATIF's arguments must be an object, so our export keeps any others in `extra`."""
    return as_object(call.get("extra")).get("unnamed_arguments", call.get("arguments"))


def _result_message(result: Row) -> Row:
    status = "error" if as_object(result.get("extra")).get("tool_result_is_error") else "success"
    content = _text(result.get("content"))
    return {"role": "tool", "tool_call_id": result.get("source_call_id"), "content": content, "status": status}


def _text(content: Any) -> str:
    """Text, or a list of parts whose images and sounds are named by their path."""
    if isinstance(content, list):
        return "\n".join(map(_text, content))
    if not isinstance(content, dict):
        return "" if content is None else str(content)
    if source := as_object(content.get("source")):
        return f"[{source.get('media_type') or content.get('type')}: {source.get('path')}]"
    return content["text"] if isinstance(content.get("text"), str) else dumps(content)


def _usage(metrics: Row, prefix: str) -> Attributes:
    figures = as_object(metrics.get("extra")) | metrics
    return {key: figures[prefix + name] for key, name in _METRICS.items() if figures.get(prefix + name) is not None}


def _first_time(raw: Row) -> int:
    """When the trajectory began, or zero if it has no times."""
    steps = (step for step in _objects(raw, "steps") if not step.get("is_copied_context"))
    if first_step_ns := next(filter(None, (time_ns(step.get("timestamp")) for step in steps)), 0):
        return first_step_ns
    return min(filter(None, map(_first_time, _objects(raw, "subagent_trajectories"))), default=0)


def _objects(row: Row, key: str) -> list[Row]:
    objects = as_list(row.get(key))
    if not all(isinstance(element, dict) for element in objects):
        raise ValueError(f"this trajectory's {key} must be objects")
    return objects
