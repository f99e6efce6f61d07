"""What Gemini CLI exports over OTLP, once `otlp.coding_sessions` has made one trace of a session.

Spans and log events each tell the whole run, so an event adds to its span or stands in for it. A span's content is cut
at 10,000 characters, and by default it has none. Only spans have the instructions, and only events the cached tokens.
"""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from msgspec.structs import replace

from otel_runtree.dialects.dialect import Dialect, Key
from otel_runtree.dialects.events import event_name, made_up_id, says_false, span_of_event, with_event
from otel_runtree.dialects.facts import SpanFacts
from otel_runtree.dialects.message import Message
from otel_runtree.dialects.payload import decoded
from otel_runtree.dialects.values import text_or_none
from otel_runtree.model.span import Attributes, LogRecord, Span
from otel_runtree.sources.harness import split_preamble

_AGENT, _PREFIX = "gemini-cli", "gemini_cli."
_OPERATION, _NAME = "gen_ai.operation.name", "gen_ai.agent.name"
_INPUT, _OUTPUT = "gen_ai.input.messages", "gen_ai.output.messages"
_PROMPT, _INPUT_TOKENS = "gen_ai.prompt.name", "gen_ai.usage.input_tokens"
_TOOL, _ARGUMENTS, _SUB_AGENT = "gen_ai.tool.name", "gen_ai.tool.call.arguments", "gemini_cli.agent_name"
_IDENTIFYING = (_PROMPT, _INPUT_TOKENS, _TOOL)
# The name of the span that is made of the event which reports each operation.
_EVENT_OF_OPERATION = {"llm_call": "llm_call", "tool_call": "tool_call", "agent_call": "agent.finish"}
# An event's span is looked for among this many that start on either side of it, which is more than run at once.
_NEIGHBOURS = 32
# Spans and events take their times from different clocks of the process.
_SLACK_NS = 10**9
_UNCLOSED_CONTEXT = re.compile(r"\s*<(session_context|loaded_context)>(?!.*</\1>)", re.DOTALL)
_CALL_KEYS = {
    "model": "gen_ai.request.model",
    "prompt_id": _PROMPT,
    "session.id": "gen_ai.conversation.id",
    "input_token_count": _INPUT_TOKENS,
    "output_token_count": "gen_ai.usage.output_tokens",
    "total_token_count": "gen_ai.usage.total_tokens",
    "cached_content_token_count": "gen_ai.usage.cache_read.input_tokens",
    "thoughts_token_count": "gen_ai.usage.reasoning.output_tokens",
}


def _at(value: Any, *path: str | int) -> Any:
    """The value at this path in a JSON text, or None."""
    try:
        for key in path:
            value = decoded(value)[key]
    except (LookupError, TypeError):
        return None
    return value


def _refine(facts: SpanFacts) -> SpanFacts:
    """Every span names the main agent, also within a sub-agent, and has the scheduler's records for its messages."""
    attributes = facts.span.attributes
    operation, facts = attributes.get(_OPERATION), replace(facts, agent_name=None)
    if operation == "invoke_agent":
        return replace(facts, ends_with_last_call=True)
    if operation == "llm_call":
        return replace(facts, kind="llm", kind_is_stated=True)
    if operation not in ("tool_call", "agent_call", "schedule_tool_calls", "user_prompt"):
        return facts
    facts = facts.with_attributes({_INPUT: None, _OUTPUT: None})
    if operation == "agent_call":
        name = text_or_none(_at(attributes.get(_INPUT), "agent_name") or attributes.get(_SUB_AGENT)) or "sub-agent"
        return replace(facts, kind="agent", kind_is_stated=True, name=name, name_is_chosen=True, is_wrapper=False)
    if operation != "tool_call":
        return replace(facts, kind="chain", is_wrapper=True)
    response = _at(attributes.get(_OUTPUT), "response")
    said = _at(response, "responseParts", 0, "functionResponse", "response")
    result = _at(said, "output") or _at(said, "error")
    failed = _at(attributes.get(_OUTPUT), "status") in ("error", "cancelled") or _at(response, "data", "exitCode")
    facts = facts.with_attributes({_OUTPUT: result})
    status = "error" if failed else facts.status
    return replace(
        facts, kind="tool", kind_is_stated=True, status=status, arguments=_at(attributes.get(_INPUT), "args")
    )


def _rewrite(facts: SpanFacts) -> SpanFacts:
    """The first message of the user's role begins with the session's context."""
    if not facts.inputs or facts.inputs[0].role != "user":
        return facts
    text = split_preamble(facts.inputs[0].text)[1]
    is_all_context = facts.input_is_cut and _UNCLOSED_CONTEXT.match(text)
    typed: Message = replace(facts.inputs[0], text="" if is_all_context else text)
    return replace(facts, inputs=[typed, *facts.inputs[1:]] if typed.text else facts.inputs[1:])


def _session_span(spans: Sequence[Span]) -> Iterator[Span]:
    first, top_id = spans[0], spans[0].trace_id[:16]
    if any(span.parent_id == top_id for span in spans):
        start_ns, end_ns = min(span.start_ns for span in spans), max(span.end_ns or 0 for span in spans)
        about = {_OPERATION: "invoke_agent", _NAME: _AGENT}
        yield Span(first.trace_id, top_id, None, _AGENT, start_ns, end_ns, about, origin=first.origin)


def _from_logs(spans: Sequence[Span], logs: Sequence[LogRecord]) -> Iterable[Span]:
    events = [(name.removeprefix(_PREFIX), log) for log in logs if (name := event_name(log)).startswith(_PREFIX)]
    made = list(_spans_of_events(events))
    own = {
        of_event.span_id: span
        for operation, event in _EVENT_OF_OPERATION.items()
        for of_event, span in _pairs(
            [span for span in made if span.name == event],
            [span for span in spans if span.attributes.get(_OPERATION) == operation],
        )
    }
    for span in made:
        if parent := own.get(span.parent_id or ""):
            span.parent_id = parent.span_id
    return [with_event(own[span.span_id], span) if span.span_id in own else span for span in made]


def _pairs(of_events: Sequence[Span], spans: list[Span]) -> Iterator[tuple[Span, Span]]:
    """Pair events with spans, the closest in time first. They share no id, and a span may have only its times."""
    spans.sort(key=lambda span: (span.start_ns, span.span_id))
    starts, candidates = [span.start_ns for span in spans], []
    for number, event in enumerate(of_events):
        middle = bisect_left(starts, event.start_ns)
        for at in range(max(0, middle - _NEIGHBOURS), min(len(spans), middle + _NEIGHBOURS)):
            if _may_be_one_call(event, span := spans[at]):
                distance = abs(event.start_ns - span.start_ns) + abs((event.end_ns or 0) - (span.end_ns or 0))
                candidates.append((distance, number, at))
    paired_events, paired_spans = set(), set()
    for _, number, at in sorted(candidates):
        if number not in paired_events and at not in paired_spans:
            paired_events.add(number)
            paired_spans.add(at)
            yield of_events[number], spans[at]


def _may_be_one_call(event: Span, span: Span) -> bool:
    stated, own = event.attributes, span.attributes
    if any(key in stated and key in own and str(stated[key]) != str(own[key]) for key in _IDENTIFYING):
        return False
    if event.name == "tool_call":  # Its event may wait for the other calls of the batch, so the times need not meet.
        arguments = _at(own.get(_INPUT), "args")
        return arguments is None or decoded(stated.get(_ARGUMENTS)) in (None, arguments)
    return event.start_ns - _SLACK_NS <= (span.end_ns or 0) and span.start_ns - _SLACK_NS <= (event.end_ns or 0)


def _spans_of_events(events: Sequence[tuple[str, LogRecord]]) -> Iterator[Span]:
    """A sub-agent's prompt ids begin with its own id."""
    agents = {str(log.attributes.get("agent_id")) for name, log in events if name == "agent.finish"}
    requests: dict[str, Any] = {}
    for name, log in events:
        stated, prompt = log.attributes, str(log.attributes.get("prompt_id"))
        if name == "api_request":
            requests[prompt] = stated.get("request_text")
            continue
        if name in ("api_response", "api_error"):
            error = stated.get("error.message") or stated.get("error", "") if name == "api_error" else None
            span = span_of_event(log, "llm_call", _model_call(stated, requests.get(prompt)), error)
        elif name == "tool_call":
            about = {_TOOL: stated.get("function_name"), _ARGUMENTS: stated.get("function_args")}
            failed = says_false(stated.get("success")) or _at(stated.get("metadata"), "exitCode")
            span = span_of_event(
                log, name, about | {_OPERATION: "execute_tool"}, stated.get("error", "") if failed else None
            )
        elif name == "agent.finish":
            about = dict.fromkeys((_NAME, _SUB_AGENT), stated.get("agent_name"))
            span = span_of_event(log, name, about | {_OPERATION: "invoke_agent"})
            span.span_id = made_up_id(str(stated.get("agent_id")))
        else:
            continue
        agent = prompt.partition("#")[0]
        span.parent_id = made_up_id(agent) if agent in agents else log.trace_id[:16]
        yield span


def _model_call(stated: Attributes, request: Any) -> Attributes:
    chunks = decoded(stated.get("response_text"))
    said = [_at(chunk, "candidates", 0, "content") for chunk in (chunks if type(chunks) is list else [chunks])]
    about = {ours: stated.get(theirs) for theirs, ours in _CALL_KEYS.items()}
    about |= {_OPERATION: "llm_call", _INPUT: request, _OUTPUT: list(filter(None, said)) or None}
    return {key: value for key, value in about.items() if value is not None}


DIALECT = Dialect(
    "gemini_cli",
    fields={
        "result": [Key(_OUTPUT, beside="gen_ai.tool.call_id")],
        "output_tools": [Key(_OPERATION, lambda _: ["complete_task"], scope=_AGENT)],
        "wraps_results": [Key(_OPERATION, lambda _: True, scope=_AGENT)],
        "spans_a_chat": [Key(_OPERATION, lambda _: True, scope=_AGENT)],
    },
    scopes=(_AGENT,),
    refine=_refine,
    rewrite=_rewrite,
    from_logs=_from_logs,
    from_spans=_session_span,
    content_switches={_AGENT: "set logPrompts and traces to true under telemetry in its settings.json"},
)
