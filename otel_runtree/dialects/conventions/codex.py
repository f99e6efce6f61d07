"""What Codex exports over OTLP. Its spans are those of its own code; its events record prompts and calls.

Most events are sent twice: as a log record with their content, and as a span event without.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from otel_runtree.dialects.dialect import Dialect, Key
from otel_runtree.dialects.events import agent_around, says_false, span_of_event
from otel_runtree.dialects.facts import SpanFacts
from otel_runtree.dialects.values import first, present, text_or_none
from otel_runtree.span import Attributes, LogRecord, Span

_AGENT, _PREFIX = "codex", "codex."
_TURN_USAGE, _INPUT, _OUTPUT = "codex.turn.token_usage.", "gen_ai.usage.input_tokens", "gen_ai.usage.output_tokens"
_MADE = "codex.from_event"
_CALL_KEYS = {
    "model": "gen_ai.request.model",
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
    if any(key.startswith(_TURN_USAGE) for key in facts.fields.attributes):
        return replace(facts, kind="agent", name=_AGENT, name_is_chosen=True, is_wrapper=False)
    return facts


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
            call = replace(own[-1], attributes=call.attributes | own.pop().attributes)
        joined.append(call)
    model = next((event.attributes["model"] for _, event in reversed(events) if "model" in event.attributes), None)
    for span in (span for unmatched in counted.values() for span in unmatched):
        joined.append(replace(span, attributes={"gen_ai.request.model": model} | span.attributes))
    known = {span.span_id for span in spans}
    if loose := [span for span in joined if span.span_id not in known and span.parent_id not in known]:
        joined.append(agent_around(loose, _AGENT, loose[0].trace_id, loose[0].parent_id, {}))
    return joined


def _counts(span: Span) -> tuple[str, str]:
    return str(span.attributes.get(_INPUT)), str(span.attributes.get(_OUTPUT))


def _calls(events: Sequence[tuple[str, LogRecord]]) -> Iterator[Span]:
    prompts: list[Attributes] = []
    provider = sent_ns = None
    for name, event in events:
        stated = event.attributes
        provider = stated.get("provider_name", provider)
        if name == "user_prompt" and (text := text_or_none(present(stated.get("prompt")))):
            prompts.append({"role": "user", "content": text})
        elif name == "tool_result":
            error = first(stated, "error.message", "output") or "" if says_false(stated.get("success")) else None
            yield span_of_event(event, "execute_tool", _restated("execute_tool", _TOOL_KEYS, stated), error)
        elif name.endswith(("_request", "_event")):
            if name.endswith("_request"):
                sent_ns = span_of_event(event, name, {}).start_ns
            if "input_token_count" in stated or stated.get("error.message"):
                about = {"gen_ai.provider.name": provider, "gen_ai.input.messages": prompts}
                attributes = _restated("chat", _CALL_KEYS, stated) | {key: one for key, one in about.items() if one}
                call = span_of_event(event, "chat", attributes, stated.get("error.message") or None)
                call.start_ns, prompts, sent_ns = sent_ns or call.start_ns, [], None
                yield call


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
