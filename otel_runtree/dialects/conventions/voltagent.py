"""VoltAgent's own observability.

Its `llm` span covers an agent's whole loop, and has only the first input and the last step's tokens. The loop's tokens
are on the agent's span. What the model said is on the spans that save the agent's message to memory, which grows with
each step. So the `llm` span is a wrapper, and each step becomes a model call, under one span that has their tokens.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

from msgspec.structs import replace

from otel_runtree.dialects.conventions.genai import OPERATION
from otel_runtree.dialects.dialect import Dialect, Key
from otel_runtree.dialects.events import made_up_id
from otel_runtree.dialects.facts import SpanFacts
from otel_runtree.dialects.payload import decoded
from otel_runtree.dialects.values import dig, one_of, text_or_none
from otel_runtree.model.span import STATUS_ERROR, Attributes, Span

# The parts of one reply.
Step: TypeAlias = list[dict[str, Any]]

_TYPE, _ENTITY, _AGENT = "span.type", "entity.type", "agent.state"
_KINDS = {kind: kind for kind in ("llm", "tool", "retriever", "embedding")} | {"memory": "wrapper"}
_TOKENS = {
    "usage.prompt_tokens": "gen_ai.usage.input_tokens",
    "usage.completion_tokens": "gen_ai.usage.output_tokens",
    "usage.cached_tokens": "gen_ai.usage.cache_read.input_tokens",
    "usage.reasoning_tokens": "gen_ai.usage.reasoning.output_tokens",
}
_TOOL_PART = "tool-"


def _refine(facts: SpanFacts) -> SpanFacts:
    attributes = facts.fields.attributes
    if facts.kind == "llm" and _is_loop(facts.span):
        return replace(facts, kind="chain")
    # An agent that is used as a tool returns its answer with its usage.
    if facts.kind == "tool" and type(result := decoded(attributes.get("output"))) is dict:
        return facts.with_attributes({"output": result["text"]}) if result.keys() == {"text", "usage"} else facts
    return facts


def _is_loop(span: Span) -> bool:
    """An attempt that failed stays the one model call that it says it is."""
    return span.attributes.get(_TYPE) == "llm" and _ENTITY in span.attributes and span.status != STATUS_ERROR


def _from_spans(spans: Sequence[Span]) -> Iterator[Span]:
    by_id = {span.span_id: span for span in spans}
    children: dict[str | None, list[Span]] = {}
    for span in spans:
        children.setdefault(span.parent_id, []).append(span)
    for parent_id, siblings in children.items():
        loops, agent = list(filter(_is_loop, siblings)), by_id.get(parent_id or "")
        for loop in loops:
            # Where a middleware had the agent run its loop again, the agent's figures are those of the last run.
            if agent and loop is loops[-1]:
                tools = {
                    id_: sibling
                    for sibling in siblings
                    if (id_ := text_or_none(sibling.attributes.get("tool.call.id")))
                }
                steps = list(_saved_steps(siblings)) or _implied_steps(tools, agent)
                yield from _model_calls(loop, steps, tools, _usage(agent, ""))
            else:
                yield from _model_calls(loop, [], {}, _usage(loop, "llm."))


def _usage(span: Span, prefix: str) -> Attributes:
    return {new: span.attributes[prefix + old] for old, new in _TOKENS.items() if prefix + old in span.attributes}


def _model_calls(loop: Span, steps: Sequence[Step], tools: dict[str, Span], usage: Attributes) -> Iterator[Span]:
    model: Attributes = {"gen_ai.request.model": loop.attributes.get("llm.model")}
    call: Attributes = {OPERATION: "chat", **model}
    opening: Attributes = {"gen_ai.input.messages": loop.attributes.get("llm.messages")}
    if len(steps) < 2:
        reply = {"gen_ai.output.messages": [{"role": "assistant", "content": steps[0]}]} if steps else {}
        yield _inside(loop, "chat", call | opening | reply | usage)
        return
    holder = _inside(loop, "model calls", {OPERATION: "agent_step", **model, **usage})
    yield holder
    start, last_ns = loop.start_ns, loop.end_ns or loop.start_ns
    for number, parts in enumerate(steps):
        # A step has no times of its own. It lies between the tools of the step before and its own.
        asked = (part["toolCallId"] for part in parts if part["type"] == "tool-call")
        ran = list(filter(None, map(tools.get, asked)))
        end = max(start, min([last_ns, *(tool.start_ns for tool in ran)]))
        attributes = call | (opening if number == 0 else {})
        attributes["gen_ai.output.messages"] = [{"role": "assistant", "content": parts}]
        # The added nanoseconds keep the steps in order where the tools' times cannot.
        yield replace(_inside(holder, "chat", attributes, number), start_ns=start + number, end_ns=end + number)
        start = min(last_ns, max([end, *(tool.end_ns or 0 for tool in ran)]))


def _inside(outer: Span, name: str, attributes: Attributes, number: int = 0) -> Span:
    span_id = made_up_id(outer.span_id, name, number)
    return Span(
        outer.trace_id, span_id, outer.span_id, name, outer.start_ns, outer.end_ns, attributes, origin=outer.origin
    )


def _call_part(name: Any, call_id: Any, arguments: Any) -> dict[str, Any]:
    return {"type": "tool-call", "toolName": name, "toolCallId": str(call_id), "input": arguments}


def _implied_steps(tools: dict[str, Span], agent: Span) -> list[Step]:
    """An agent without memory records only its tools and its answer. Tools that overlap were asked for together."""
    steps: list[Step] = []
    busy_until = 0
    for call_id, tool in tools.items():
        if tool.start_ns >= busy_until:
            steps.append([])
        steps[-1].append(_call_part(tool.attributes.get("tool.name"), call_id, tool.attributes.get("input")))
        busy_until = max(busy_until, tool.end_ns or 0)
    answer = agent.attributes.get("output")
    return [*steps, [{"type": "text", "text": answer}] if answer else []]


def _saved_steps(siblings: Sequence[Span]) -> Iterator[Step]:
    """The parts that each save added to the agent's message, split wherever the message marks a new step."""
    saves: dict[str, list[list[Any]]] = {}
    for span in siblings:
        saved = decoded(span.attributes.get("input")) if span.attributes.get("memory.operation") == "write" else None
        if dig(saved, "message", "role") == "assistant" and type(parts := dig(saved, "message", "parts")) is list:
            saves.setdefault(str(dig(saved, "message", "id")), []).append(parts)
    for versions in saves.values():
        ends, step = set(map(len, versions)), []
        for number, part in enumerate(max(reversed(versions), key=len), 1):
            kind = str(dig(part, "type"))
            if kind.startswith(_TOOL_PART) or kind == "dynamic-tool":
                name = part.get("toolName") or kind.removeprefix(_TOOL_PART)
                step.append(_call_part(name, part.get("toolCallId"), part.get("input")))
            elif kind in ("text", "reasoning", "file"):
                step.append(part)
            if step and (number in ends or kind == "step-start"):
                yield step
                step = []


DIALECT = Dialect(
    "voltagent",
    fields={
        "kind": [Key(_AGENT, lambda _: "agent", beside=_ENTITY), Key(_TYPE, one_of(_KINDS), beside=_ENTITY)],
        # A sub-agent's spans keep the name of the first agent as their entity's.
        "agent_name": [Key("subagent.name", beside=_AGENT), Key("entity.name", beside=_AGENT)],
        "call_id": [Key("tool.call.id", beside=_ENTITY)],
        "instructions": [Key("agent.instructions", beside=_ENTITY)],
        "messages": [Key("llm.messages", beside=_ENTITY)],
    },
    scopes=("@voltagent/",),
    refine=_refine,
    from_spans=_from_spans,
    usage_prefixes=("usage.",),
    non_content=(r"(entity|subagent)\.(id|name|type)|memory\.operation",),
)
