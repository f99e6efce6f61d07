"""Spans to runs."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from itertools import takewhile

from otel_runtree.dialects import failure
from otel_runtree.dialects.conventions import DIALECTS
from otel_runtree.dialects.conversation import Histories
from otel_runtree.dialects.message import joined
from otel_runtree.dialects.plan import plan_for
from otel_runtree.dialects.reading import Reading
from otel_runtree.dialects.run import YEAR_NS, Kind, Run
from otel_runtree.dialects.values import text_or_none
from otel_runtree.span import STATUS_ERROR, Span

_FROM_EVENTS = [dialect.from_events for dialect in DIALECTS if dialect.from_events]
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
_CHOSEN_ID = re.compile(r"\D+")
_STOCK_WRAPPERS = ("Agent workflow", "Unknown")


def read_runs(spans: Sequence[Span]) -> list[Run]:
    """One run for each span, unlinked. Spans in order of start let a replayed history be read once."""
    histories = Histories()
    runs = [run for span in spans if (run := _read(span, histories))]
    _find_unmarked_agents(runs)
    _find_unknown_wrappers(runs)
    return runs


def reading_of(span: Span) -> Reading:
    attributes = span.attributes
    plan = plan_for(attributes, span.origin.scope_name)
    if span.events:
        for from_events in _FROM_EVENTS:
            if added := from_events(span):
                attributes = added | attributes
                plan = plan_for(attributes, span.origin.scope_name)
    return Reading(span, attributes, plan)


def _read(span: Span, histories: Histories) -> Run | None:
    reading = reading_of(span)
    sources = reading.plan.sources
    stated = reading.get("kind")
    if stated == "noise":
        return None
    start, end = span.start_ns, span.end_ns
    if not start and end and end > YEAR_NS:
        start = end
    kind = "chain" if stated == "wrapper" else stated or _inferred_kind(reading)
    run = Run(span.span_id, span.name or kind, kind, start, end if end and end > start else start, [reading])
    run.status = None if end is None else "success"
    run.typed = stated is not None
    run.wrapper = (
        stated == "wrapper" or reading.plan.is_framework or "transport" in sources or span.name in _STOCK_WRAPPERS
    )
    run.step = "step" in sources and bool(reading.get("step"))
    run.agent_name = reading.get("agent_name") if "agent_name" in sources else None
    if run.kind != "llm":
        _name(run, reading)
    if span.status == STATUS_ERROR or "error" in sources:
        _read_failure(run, reading)
    for dialect in reading.plan.dialects:
        if dialect.refine:
            dialect.refine(run)

    if run.kind in ("llm", "embedding"):
        _read_model_call(run, reading, histories)
    elif run.kind == "tool":
        run.call_id = reading.get("call_id")
        run.result = reading.result()
    if span.dropped_attributes or span.dropped_events or span.problems:
        _note_losses(reading)
    return run


def _inferred_kind(reading: Reading) -> Kind:
    sources = reading.plan.sources
    if "tool_name" in sources:
        return "tool"
    if "documents" in sources:
        return "retriever"
    return "llm" if any(field in sources for field in _MODEL_FIELDS) else "chain"


def _name(run: Run, reading: Reading) -> None:
    stated = run.agent_name if run.kind == "agent" else reading.get("tool_name") if run.kind == "tool" else None
    run.name = stated or reading.get("name") or _undecorated(run.name) or run.name
    if run.kind == "agent":
        run.named = not _STOCK_NAME.fullmatch(stated or reading.get("name") or reading.span.name)
        agent_id = None if stated else reading.get("agent_id")
        if agent_id and _CHOSEN_ID.fullmatch(agent_id) and (not run.named or run.name.endswith(agent_id)):
            run.name, run.named = agent_id, True
    else:
        run.named = stated is not None


@lru_cache(maxsize=512)
def _undecorated(name: str) -> str:
    return _DECORATION.sub("", name)


def _read_failure(run: Run, reading: Reading) -> None:
    span, stated = reading.span, reading.get("error")
    if span.status != STATUS_ERROR and stated is None:
        return
    kind, message = failure.exception_of(span)
    descriptions = (kind, message, span.status_message, stated or "")
    if failure.is_pause(*descriptions):
        run.status, run.paused = None, True
        reading.warn("paused", "The run was interrupted here to wait for a person.")
    elif not failure.is_jump(*descriptions):
        run.status = "error"
        status_message = failure.bare_message(span.status_message)
        message = failure.bare_message(message)
        # An event with no type that only copies the status is no exception.
        run.exception = message if kind or message != status_message else ""
        run.status_message = status_message or kind or stated or ""


def _read_model_call(run: Run, reading: Reading, histories: Histories) -> None:
    run.usage = reading.usage(is_model_call=True)
    run.response_id = reading.get("response_id")
    if run.kind == "llm":
        _read_output(run, reading)
        _read_input(run, reading, histories)
        for dialect in reading.plan.dialects:
            if dialect.rewrite:
                dialect.rewrite(run)
    run.model = reading.get("model") or reading.response_model() or text_or_none(reading.requested_model)


def _read_output(run: Run, reading: Reading) -> None:
    outputs = reading.outputs()
    if len(outputs) > 1 and outputs[0].role in ("system", "user"):
        # The output is the whole conversation; only its end is this call's.
        outputs = list(takewhile(lambda message: message.role == "assistant", reversed(outputs)))[::-1]
    if said := [one for one in outputs if one.role == "assistant" and (one.text or one.calls or one.reasoning)]:
        run.reply, run.replied_at = joined(said), run.end
    if len(said) < len(outputs):
        run.hosted_results = [message for message in outputs if message.role == "tool"]


def _read_input(run: Run, reading: Reading, histories: Histories) -> None:
    inputs = reading.inputs(histories)
    if inputs and inputs[0].unparsed and not (run.usage or run.reply):
        return
    instructions = []
    for message in inputs:
        if message.role != "system":
            break
        instructions.append(message.text)
    run.inputs = inputs[len(instructions) :]
    if not instructions and "instructions" in reading.plan.sources and (stated := reading.instructions()):
        instructions = [stated]
    run.instructions = instructions
    run.is_cut = bool(reading.warnings) and any(code == "cut_content" for code, _ in reading.warnings)
    # Half of a replayed reply would pass for a new one.
    if run.is_cut and run.inputs and run.inputs[-1].role == "assistant":
        run.inputs = run.inputs[:-1]


def _note_losses(reading: Reading) -> None:
    span = reading.span
    for what, count in (("attribute", span.dropped_attributes), ("event", span.dropped_events)):
        if count:
            switch = "OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT" if what == "attribute" else "OTEL_SPAN_EVENT_COUNT_LIMIT"
            reading.warn(f"dropped_{what}s", f"The SDK dropped {count} of this span's {what}s. Raise {switch}.")
    for problem in span.problems:
        reading.warn("unreadable_attribute", problem)


def _find_unmarked_agents(runs: Sequence[Run]) -> None:
    """Agents that only their children, or a name that their parent lacks, give away."""
    suspects = [run for run in runs if run.in_agent_loop or (run.agent_name and run.kind == "chain" and not run.typed)]
    by_id = {run.id: run for run in runs} if suspects else {}
    for run in suspects:
        parent = by_id.get(run.readings[0].span.parent_id or "")
        if run.in_agent_loop:
            if parent and parent.kind == "chain":
                parent.kind, parent.named = "agent", not _STOCK_NAME.fullmatch(parent.name)
        elif not run.wrapper and not (parent and parent.agent_name == run.agent_name):
            run.kind, run.name, run.named = "agent", run.agent_name or run.name, True


def _find_unknown_wrappers(runs: Sequence[Run]) -> None:
    """The loop of a framework that no dialect knows: spans that recur, from the library that records the model calls.

    A library's scope has a version, which an application's seldom has.
    """
    plain = [run for run in runs if run.kind == "chain" and not (run.wrapper or run.typed or run.step)]
    if len(plain) < 2:
        return
    origins = (run.readings[0].span.origin for run in runs if run.kind == "llm")
    libraries = {origin.scope_name.partition(".")[0] for origin in origins if origin.scope_version}
    recurring = Counter(run.name.rstrip("0123456789") for run in plain)
    for run in plain:
        library = run.readings[0].span.origin.scope_name.partition(".")[0]
        if library in libraries and library != "logfire" and recurring[run.name.rstrip("0123456789")] > 1:
            run.wrapper = True
