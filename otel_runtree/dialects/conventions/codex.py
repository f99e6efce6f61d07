"""What Codex exports over OTLP. Its spans are those of its own code; its events record prompts and calls.

Most events are sent twice: as a log record with their content, and as a span event without.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from otel_runtree.dialects.dialect import Dialect, Key
from otel_runtree.dialects.events import agent_around, says_false, span_of_event, with_event
from otel_runtree.dialects.facts import SpanFacts
from otel_runtree.dialects.payload import decoded
from otel_runtree.dialects.values import present, text_or_none
from otel_runtree.model.jsontext import first
from otel_runtree.model.span import Attributes, LogRecord, Span
from otel_runtree.sources.harness import codex_command_failed, split_preamble

_AGENT, _PREFIX = "codex", "codex."
_TURN_USAGE, _INPUT, _OUTPUT = "codex.turn.token_usage.", "gen_ai.usage.input_tokens", "gen_ai.usage.output_tokens"
_MADE, _TURN = "codex.from_event", "codex.turn"
_CONVERSATION, _NAME = "gen_ai.conversation.id", "gen_ai.agent.name"
_CALL_KEYS = {
    "model": "gen_ai.request.model",
    "service_tier": "runtree.usage.speed",
    "conversation.id": "gen_ai.conversation.id",
    "input_token_count": _INPUT,
    "output_token_count": _OUTPUT,
    "cached_token_count": "gen_ai.usage.cache_read.input_tokens",
    "cache_write_token_count": "gen_ai.usage.cache_write.input_tokens",
    "reasoning_token_count": "gen_ai.usage.reasoning.output_tokens",
}
_TOOL_KEYS = {
    "conversation.id": "gen_ai.conversation.id",
    "tool_name": "gen_ai.tool.name",
    "call_id": "gen_ai.tool.call.id",
    "arguments": "gen_ai.tool.call.arguments",
    "output": "gen_ai.tool.call.result",
}


def _refine(facts: SpanFacts) -> SpanFacts:
    if _is_turn(facts.span):
        name = facts.agent_name or _AGENT
        return replace(facts, kind="agent", name=name, name_is_chosen=True, is_wrapper=False, ends_with_last_call=True)
    return facts


def _is_turn(span: Span) -> bool:
    """A turn in which no call succeeded has no usage."""
    return (
        span.name == "session_task.turn"
        or _TURN in span.attributes
        or any(key.startswith(_TURN_USAGE) for key in span.attributes)
    )


def _events(spans: Sequence[Span], logs: Sequence[LogRecord]) -> list[tuple[str, LogRecord]]:
    named = [(name, log) for log in logs if (name := _name_of(log.event_name, log.attributes))]
    logged = {name for name, _ in named}
    named += [
        (name, LogRecord(span.trace_id, span.span_id, event.time_ns, name, None, event.attributes, span.origin))
        for span in spans
        for event in span.events
        if (name := _name_of(event.name, event.attributes)) and name not in logged
    ]
    return sorted(named, key=lambda pair: (pair[1].time_ns, pair[1].span_id or ""))


def _name_of(own: str, attributes: Attributes) -> str | None:
    """Rust's tracing names an event after its place in the source, so the attribute comes first."""
    name = text_or_none(attributes.get("event.name")) or own
    return name.removeprefix(_PREFIX) if name.startswith(_PREFIX) else None


def _from_logs(spans: Sequence[Span], logs: Sequence[LogRecord]) -> Iterable[Span]:
    events = _events(spans, logs)
    # Our own export already holds the spans that are made here.
    if not events or any(_MADE in span.attributes for span in spans):
        return ()
    made = list(_calls(events))
    # Newer releases also put a response's usage, but not its model, on a span.
    counted: dict[tuple[str, str], list[Span]] = {}
    for span in sorted(spans, key=lambda span: (span.start_ns, span.span_id), reverse=True):
        if _INPUT in span.attributes:
            counted.setdefault(_counts(span), []).append(span)
    joined = []
    for call in made:
        if own := counted.get(_counts(call)):
            # That span covers only the handling of the response's end, which may come after its tools have run.
            call = replace(with_event(own.pop(), call), start_ns=call.start_ns, end_ns=call.end_ns)
        joined.append(call)
    model = next((event.attributes["model"] for _, event in reversed(events) if "model" in event.attributes), None)
    for span in (span for unmatched in counted.values() for span in unmatched):
        joined.append(replace(span, attributes={"gen_ai.request.model": model} | span.attributes))
    return [*joined, *_agents(spans, joined)]


def _agents(spans: Sequence[Span], calls: Sequence[Span]) -> Iterator[Span]:
    """An agent around each conversation's calls that no span holds, and each sub-agent under the call that began it."""
    spawned: dict[str, tuple[str, str]] = {}
    for call in calls:
        is_spawn = call.attributes.get("gen_ai.tool.name") == "spawn_agent"
        if is_spawn and type(result := decoded(call.attributes.get("gen_ai.tool.call.result"))) is dict:
            spawned[str(result.get("agent_id"))] = call.span_id, text_or_none(result.get("nickname")) or "sub-agent"
    of_turn = {
        str(s.attributes.get("turn.id")): str(conversation_id)
        for s in spans
        if (conversation_id := s.attributes.get("conversation.id"))
    }
    for turn in filter(_is_turn, spans):
        if spawn := spawned.get(of_turn.get(str(turn.attributes.get("turn.id")), "")):
            yield replace(turn, parent_id=spawn[0], attributes=turn.attributes | {_NAME: spawn[1]})
    known, loose = {span.span_id for span in spans}, dict[str, list[Span]]()
    for call in calls:
        if call.span_id not in known and call.parent_id not in known:
            conversation = str(call.attributes.get(_CONVERSATION))
            loose.setdefault(conversation if conversation in spawned else "", []).append(call)
    for conversation, members in loose.items():
        parent_id, name = spawned.get(conversation) or (members[0].parent_id if spans else None, _AGENT)
        yield agent_around(members, name, conversation or members[0].trace_id, parent_id, {_TURN: True})


def _counts(span: Span) -> tuple[str, str]:
    return str(span.attributes.get(_INPUT)), str(span.attributes.get(_OUTPUT))


def _calls(events: Sequence[tuple[str, LogRecord]]) -> Iterator[Span]:
    """A sub-agent's events are mixed with its parent's, so each conversation is followed by itself."""
    conversations: dict[str, list[tuple[str, LogRecord]]] = {}
    for name, event in events:
        conversations.setdefault(str(event.attributes.get("conversation.id")), []).append((name, event))
    for own in conversations.values():
        yield from _calls_in_conversation(own)


def _calls_in_conversation(events: Sequence[tuple[str, LogRecord]]) -> list[Span]:
    made: list[Span] = []
    prompts: list[Attributes] = []
    provider = request = None
    answers = []
    for name, event in events:
        stated = event.attributes
        provider = stated.get("provider_name", provider)
        if name == "user_prompt" and (text := split_preamble(text_or_none(present(stated.get("prompt"))) or "")[1]):
            prompts.append({"role": "user", "content": text})
        elif name == "agent_response" and (text := text_or_none(present(stated.get("response"))) or ""):
            answers.append((event.time_ns, text))
        elif name == "tool_result":
            failed = says_false(stated.get("success")) or codex_command_failed(text_or_none(stated.get("output")) or "")
            error = first(stated, "error.message", "output") or "" if failed else None
            made.append(span_of_event(event, "execute_tool", _restated("execute_tool", _TOOL_KEYS, stated), error))
        elif name.endswith(("_request", "_event")):
            if name.endswith("_request"):
                request = span_of_event(event, name, {})
            if "input_token_count" in stated or stated.get("error.message"):
                about = {"gen_ai.provider.name": provider, "gen_ai.input.messages": prompts}
                attributes = _restated("chat", _CALL_KEYS, stated) | {
                    key: value for key, value in about.items() if value
                }
                call = span_of_event(event, "chat", attributes, stated.get("error.message") or None)
                if request:
                    call.start_ns, call.parent_id = request.start_ns, call.parent_id or request.parent_id
                prompts, request = [], None
                made.append(call)
    model_calls = [span for span in made if span.name == "chat"]
    for at_ns, text in answers if model_calls else ():
        # An answer is logged just before or after the end of its response, and in any case after the request.
        call = model_calls[max(bisect_right(model_calls, at_ns, key=lambda span: span.start_ns) - 1, 0)]
        call.attributes.setdefault("gen_ai.output.messages", []).append({"role": "assistant", "content": text})
    return made


def _restated(operation: str, keys: dict[str, str], stated: Attributes) -> Attributes:
    attributes = {ours: stated[theirs] for theirs, ours in keys.items() if theirs in stated}
    return attributes | {"gen_ai.operation.name": operation, "runtree.messages_are_new": True, _MADE: True}


DIALECT = Dialect(
    "codex",
    fields={
        "model": [Key("model", beside=f"{_TURN_USAGE}input_tokens"), Key("model", beside="codex.usage.total_tokens")],
        "input_tokens": [f"{_TURN_USAGE}input_tokens"],
        "output_tokens": [f"{_TURN_USAGE}output_tokens"],
        "cache_read_tokens": [f"{_TURN_USAGE}cached_input_tokens"],
        "cache_write_tokens": [f"{_TURN_USAGE}cache_write_input_tokens"],
        "reasoning_tokens": ["codex.usage.reasoning_output_tokens", f"{_TURN_USAGE}reasoning_output_tokens"],
    },
    marks=(_PREFIX,),
    scopes=("codex",),
    refine=_refine,
    from_logs=_from_logs,
    usage_prefixes=(_TURN_USAGE, "codex.usage."),
    content_switches=dict.fromkeys(
        ("codex_otel", "codex_cli_rs", "codex_exec", "codex-app-server"),
        "export Codex's logs too, with log_user_prompt = true under [otel] in its config.toml",
    ),
)
