"""Reads each span into its facts."""

from __future__ import annotations

import re
from collections.abc import Hashable, Sequence
from functools import lru_cache
from itertools import takewhile

from msgspec.structs import replace

from otel_runtree.dialects import failure
from otel_runtree.dialects.conversation import HistoryCache
from otel_runtree.dialects.copies import fuller_attributes
from otel_runtree.dialects.discovery import with_discovered
from otel_runtree.dialects.facts import YEAR_NS, Kind, SpanFacts
from otel_runtree.dialects.index import FieldIndex, current_dialects, index_for
from otel_runtree.dialects.message import Message, joined
from otel_runtree.dialects.reader import FieldReader
from otel_runtree.dialects.usage import StatedUsage
from otel_runtree.dialects.values import model_name, text_or_none
from otel_runtree.model.span import STATUS_ERROR, Span

_MODEL_FIELDS = ("messages", "reply", "model", "input_tokens", "output_tokens", "usage")
# Span names that put an operation before the name, or a method or a fresh id after it.
_DECORATION = re.compile(
    r"^(?:invoke_agent|invoke_workflow|execute_tool|execute_task|tools/call|retrieval) +"
    r"|\.(?:a?run|run_stream|__call__|_execute_core|agent|tool|task|workflow)$"
    r"|_[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
)
# What frameworks call an agent that the application did not name.
_STOCK_NAME = re.compile(
    r"(?i:agent|agent run|invoke_agent|langgraph|unknown)|ai\.\w+|\w*(?:Agent|Executor|Runner)\.\w+"
)
# An agent id with a digit in it is most likely generated.
_CHOSEN_ID = re.compile(r"\D+")
_DEFINITION = re.compile(r'\{"type": "function", |\{"name": "[^"]*", "(?:description|input_schema)": ')
_STOCK_WRAPPERS = ("Agent workflow", "Unknown")


def read_facts(spans: Sequence[Span]) -> list[SpanFacts]:
    """The facts of each span that records work. Spans in order of start let a replayed history be read once."""
    histories = HistoryCache()
    return _with_consistent_counts([facts for span in spans if (facts := _read(span, histories))])


def _with_consistent_counts(spans: list[SpanFacts]) -> list[SpanFacts]:
    """If one call's counts prove to leave out the cache or the reasoning, add it to the emitter's other calls too."""
    stated = [(at, facts.stated_usage) for at, facts in enumerate(spans) if facts.stated_usage]
    for flag, add in (
        ("cache_was_outside", StatedUsage.add_cache),
        ("reasoning_was_outside", StatedUsage.add_reasoning),
    ):
        proven = {_emitter(spans[at]) for at, usage in stated if getattr(usage, flag)}
        for at, usage in stated if proven else ():
            if getattr(usage, flag) is None and _emitter(spans[at]) in proven:
                add(usage)
                counts = {"input_tokens": usage.input_tokens, "output_tokens": usage.output_tokens}
                spans[at] = replace(spans[at], usage=replace(spans[at].usage or usage, **counts))
    return spans


def _emitter(facts: SpanFacts) -> Hashable:
    """A gateway or a cloud serves many makers' models, which it may count in their own ways."""
    return facts.recorder[0], facts.fields.get("provider"), (facts.model or "").partition("-")[0]


def fields_of(span: Span) -> tuple[FieldReader, FieldIndex]:
    attributes = span.attributes
    if span.events:
        for from_events in current_dialects.get().from_events:
            if added := from_events(span):
                attributes = fuller_attributes(attributes, added)
    index = index_for(attributes, span.origin.scope_name)
    return FieldReader(span, attributes, index.sources, index.unknown_keys), index


def is_stock_name(name: str) -> bool:
    return _STOCK_NAME.fullmatch(name) is not None


def _read(span: Span, histories: HistoryCache) -> SpanFacts | None:
    fields, index = fields_of(span)
    stated = fields.get("kind")
    if stated == "noise":
        return None
    start, end = span.start_ns, span.end_ns
    if not start and end and end > YEAR_NS:
        start = end
    kind = "chain" if stated == "wrapper" else stated or _inferred_kind(fields)
    if kind == "chain" and not stated and "model" in index.model_sources and "output_tokens" in index.model_sources:
        kind = "llm"
    if kind in ("llm", "embedding"):
        fields.sources = index.model_sources
    elif not stated and index.may_hide_content and (found := with_discovered(fields, "chain")):
        fields, kind = found, _inferred_kind(found)
    sources = fields.sources
    agent_name = fields.get("agent_name") if "agent_name" in sources else None
    name, is_chosen = (span.name or kind, False) if kind == "llm" else _name(fields, kind, agent_name)
    facts = SpanFacts(
        span,
        fields,
        kind,
        name,
        start,
        end if end and end > start else start,
        None if end is None else "success",
        kind_is_stated=stated is not None,
        is_wrapper=stated == "wrapper" or index.is_framework or "transport" in sources or span.name in _STOCK_WRAPPERS,
        is_step="step" in sources and bool(fields.get("step")),
        agent_name=agent_name,
        name_is_chosen=is_chosen,
        is_framework=index.is_framework,
    )
    if span.status == STATUS_ERROR or ("error" in sources and fields.get("error") is not None):
        facts = _with_failure(facts)
    for refine in index.refines:
        facts = refine(facts)

    if facts.kind == "llm":
        facts = _rewritten(_with_model_call(facts, histories), index)
    elif facts.kind == "embedding":
        facts = _with_model_call(facts, histories)
    elif facts.kind == "tool":
        facts = _with_tool_call(facts)
    if span.dropped_attributes or span.dropped_events or span.problems:
        _warn_of_losses(fields)
    return facts


def _rewritten(facts: SpanFacts, index: FieldIndex) -> SpanFacts:
    """A provider's instrumentation records a framework's prompt under its own scope, so a signature counts too."""
    instructions = facts.instructions[0] if facts.instructions else ""
    for rewrite in index.rewrites:
        facts = rewrite(facts)
    for signature, rewrite in current_dialects.get().signed_rewrites:
        if signature in instructions and rewrite not in index.rewrites:
            facts = rewrite(facts)
    return facts


def _inferred_kind(fields: FieldReader) -> Kind:
    if "tool_name" in fields.sources:
        return "tool"
    if "documents" in fields.sources:
        return "retriever"
    return "chain" if fields.sources.keys().isdisjoint(_MODEL_FIELDS) else "llm"


def _name(fields: FieldReader, kind: Kind, agent_name: str | None) -> tuple[str, bool]:
    """The span's name as a run, and whether the application chose it."""
    stated = agent_name if kind == "agent" else fields.get("tool_name") if kind == "tool" else None
    given = stated or fields.get("name")
    name = given or _undecorated(fields.span.name) or kind
    if kind != "agent":
        return name, stated is not None
    is_chosen = not is_stock_name(given or fields.span.name)
    agent_id = None if stated else fields.get("agent_id")
    if agent_id and _CHOSEN_ID.fullmatch(agent_id) and (not is_chosen or name.endswith(agent_id)):
        return agent_id, True
    return name, is_chosen


@lru_cache(maxsize=1024)
def _undecorated(span_name: str) -> str:
    return _DECORATION.sub("", span_name) or span_name


def _with_failure(facts: SpanFacts) -> SpanFacts:
    span, stated = facts.span, facts.fields.get("error") or ""
    kind, message = failure.exception_of(span)
    descriptions = {kind, message, span.status_message, stated} - {""}
    if any(map(failure.PAUSE.match, descriptions)):
        return replace(facts, status=None, is_paused=True, waits_for_a_person=True)
    if any(map(failure.NORMAL_EXIT.match, descriptions)):
        return facts
    if any(map(failure.CANCELLATION.match, descriptions)):
        return replace(facts, status=None, is_paused=True)
    status_message, message = failure.bare_message(span.status_message), failure.bare_message(message)
    # An event with no type that only copies the status is no exception.
    exception = message if kind or message != status_message else ""
    return replace(facts, status="error", exception=exception, status_message=status_message or kind or stated)


def _with_tool_call(facts: SpanFacts) -> SpanFacts:
    fields = facts.fields
    if "input" not in fields.sources and not ("arguments" in fields.sources and "result" in fields.sources):
        fields = with_discovered(fields, "tool") or fields
    return replace(facts, fields=fields, call_id=fields.get("call_id"), result=fields.result())


def _with_model_call(facts: SpanFacts, histories: HistoryCache) -> SpanFacts:
    fields = facts.fields
    inputs: list[Message] = []
    reply, hosted_results = _output(fields) if facts.kind == "llm" else (None, ())
    if facts.kind == "llm":
        inputs = fields.inputs(histories)
        if not (inputs and reply) and not fields.has_discovered and (discovered := with_discovered(fields, "llm")):
            return _with_model_call(replace(facts, fields=discovered), histories)
        if fields.has_discovered and (said := _assistants_ending(inputs)):
            # One unknown attribute may hold the whole exchange.
            inputs, reply = inputs[: -len(said)], reply or joined(said)
    model = fields.get("model") or fields.response_model() or model_name(text_or_none(fields.requested_model))
    stated = fields.usage(model=model, is_model_call=True)
    # Without usage or a reply, an input in no known format is a framework's state and not a prompt.
    has_prompt = facts.kind == "llm" and (stated or reply or not (inputs and inputs[0].unparsed))
    instructions, messages, is_cut = _prompt(fields, inputs) if has_prompt else ((), (), False)
    facts = replace(
        facts,
        instructions=instructions,
        inputs=messages,
        input_is_cut=is_cut,
        reply=reply,
        hosted_results=hosted_results,
        usage=stated.plain() if stated else None,
        stated_usage=stated,
        response_id=fields.get("response_id"),
        model=model,
    )
    # An instrumentation may record the exception that a model call raised, and leave its status as it was.
    gave_nothing = not (reply or stated) and facts.status == "success"
    return _with_failure(facts) if gave_nothing and any(failure.exception_of(facts.span)) else facts


def _output(fields: FieldReader) -> tuple[Message | None, Sequence[Message]]:
    """The model's reply, and the results of the tools that the provider ran for it."""
    outputs = fields.outputs()
    if len(outputs) > 1 and outputs[0].role in ("system", "user"):
        # The output is the whole conversation; only its end is this call's.
        outputs = _assistants_ending(outputs)
    said, results = [], []
    for message in outputs:
        if message.role == "tool":
            results.append(message)
        elif message.role == "assistant" and (message.text or message.calls or message.reasoning or message.verbatim):
            said.append(message)
    reply = joined(said) if said else None
    return reply if reply and (reply.text or reply.calls or reply.reasoning) else None, results


def _assistants_ending(messages: Sequence[Message]) -> list[Message]:
    """The assistant's messages with which the list ends."""
    return list(takewhile(lambda message: message.role == "assistant", reversed(messages)))[::-1]


def _prompt(fields: FieldReader, inputs: list[Message]) -> tuple[list[str], list[Message], bool]:
    """A call's instructions, its other messages, and whether a length limit has cut them short."""
    instructions = []
    for message in inputs:
        if message.role != "system":
            break
        instructions.append(message.text)
    inputs = inputs[len(instructions) :]
    # Some callbacks append the definitions of the offered tools to the input, as tool messages.
    while inputs and inputs[-1].role == "tool" and not inputs[-1].call_id and _DEFINITION.match(inputs[-1].text):
        inputs.pop()
    if not instructions and len(inputs) > 1 and inputs[-1].role == "system":
        # Where the provider takes the instructions apart from the messages, an instrumentation may list them last.
        instructions.append(inputs.pop().text)
    if not instructions and "instructions" in fields.sources and (stated := fields.instructions()):
        instructions = [stated]
    is_cut = bool(fields.warnings) and any(code == "cut_content" for code, _ in fields.warnings)
    # Half of a replayed reply would be taken for a new one.
    if is_cut and inputs and inputs[-1].role == "assistant":
        inputs.pop()
    return instructions, inputs, is_cut


def _warn_of_losses(fields: FieldReader) -> None:
    span = fields.span
    for what, count in (("attribute", span.dropped_attributes), ("event", span.dropped_events)):
        if count:
            switch = "OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT" if what == "attribute" else "OTEL_SPAN_EVENT_COUNT_LIMIT"
            fields.warn(f"dropped_{what}s", f"The SDK dropped {count} of this span's {what}s. Raise {switch}.")
    for problem in span.problems:
        fields.warn("unreadable_attribute", problem)
