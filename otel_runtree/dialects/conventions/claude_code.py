"""What Claude Code exports over OTLP: log events, and spans if its tracing beta is on.

The spans have the structure and the events have the words and the cost. An event adds to its span, or stands in for it.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence

from msgspec.structs import replace

from otel_runtree.dialects.dialect import Dialect, Key
from otel_runtree.dialects.events import agent_around, event_name, says_false, span_of_event, with_event
from otel_runtree.dialects.facts import SpanFacts
from otel_runtree.dialects.fields import Parser
from otel_runtree.dialects.values import one_of, present, text_or_none
from otel_runtree.model.jsontext import first
from otel_runtree.model.span import Attributes, LogRecord, Span
from otel_runtree.otlp.coding_sessions import claude_request_key
from otel_runtree.sources.harness import split_preamble

_AGENT, _PREFIX, _TYPE = "claude-code", "claude_code.", "span.type"
_SCOPE = "com.anthropic.claude_code"
_KINDS = {
    "interaction": "agent",
    "llm_request": "llm",
    "tool": "tool",
    **dict.fromkeys(("tool.execution", "tool.blocked_on_user", "hook"), "wrapper"),
}
_ARGUMENTS = {
    "full_command": "command",
    "file_path": "file_path",
    "skill_name": "skill",
    "subagent_type": "subagent_type",
}
# The `content` in the output event of these tools is what they were given to write.
_WRITERS = ("Write",)
_MAIN_THREAD = ("repl_main_thread", "sdk", "main")
_REJECTED = "The call was rejected."


def _type_of(span: Span) -> str:
    stated = text_or_none(span.attributes.get(_TYPE)) or (span.name if span.name.startswith(_PREFIX) else "")
    return stated.removeprefix(_PREFIX)


def _refine(facts: SpanFacts) -> SpanFacts:
    attributes, kind = facts.span.attributes, _type_of(facts.span)
    if kind == "interaction":
        return replace(facts, kind="agent", name=_AGENT, name_is_chosen=True, ends_with_last_call=True)
    if kind == "tool" and (name := text_or_none(attributes.get("tool_name"))):
        name = text_or_none(attributes.get("subagent_type")) or name
        known = {argument: attributes[key] for key, argument in _ARGUMENTS.items() if key in attributes}
        for event in facts.span.events if name in _WRITERS else ():
            if "content" in event.attributes:
                known["content"] = event.attributes["content"]
        arguments = None if "tool_input" in attributes else known
        return replace(facts, kind="tool", name=name, name_is_chosen=True, arguments=arguments)
    if kind.startswith("tool.") and (attributes.get("decision") == "reject" or says_false(attributes.get("success"))):
        # A tool's own span never fails. As a nameless tool, this child is merged into it and brings the failure.
        message = _REJECTED if "decision" in attributes else text_or_none(attributes.get("error")) or ""
        return replace(facts, kind="tool", name_is_chosen=False, status="error", status_message=message)
    if kind == "llm_request" and says_false(attributes.get("success")):
        message = text_or_none(attributes.get("error")) or facts.status_message
        return replace(facts, status="error", status_message=message)
    return facts


def _from_events(span: Span) -> Attributes:
    keys = ("output", "diff") if span.attributes.get("tool_name") in _WRITERS else ("output", "content", "diff")
    for event in span.events:
        if event.name == "tool.output" and (result := first(event.attributes, *keys)):
            return {"gen_ai.tool.call.result": result}
    return {}


def _from_logs(spans: Sequence[Span], logs: Sequence[LogRecord]) -> Iterable[Span]:
    events = [(name, log) for log in logs if (name := _event_of(log))]
    if not events:
        return ()
    joiner = _EventJoiner(spans)
    for name, log in events:
        joiner.add(name, log)
    return joiner.spans()


def _event_of(log: LogRecord) -> str | None:
    for name in (log.body, event_name(log)):
        if type(name) is str and name.startswith(_PREFIX):
            return name.removeprefix(_PREFIX)
    return event_name(log) if "prompt.id" in log.attributes else None


def _tool_key(attributes: Attributes) -> Hashable:
    return text_or_none(first(attributes, "tool_use_id", "tool_name"))


class _EventJoiner:
    """Adds each event to the span of the same call, or makes a span for it."""

    def __init__(self, spans: Sequence[Span]) -> None:
        self._known = {span.span_id: span for span in spans}
        self._interactions = sorted((s for s in spans if _type_of(s) == "interaction"), key=lambda s: s.start_ns)
        self._unclaimed: dict[Hashable, list[Span]] = {}
        for span in sorted(spans, key=lambda span: (span.start_ns, span.span_id), reverse=True):
            if (kind := _type_of(span)) in ("llm_request", "tool"):
                key = (_tool_key if kind == "tool" else claude_request_key)(span.attributes)
                self._unclaimed.setdefault((kind, key), []).append(span)
        self._joined: list[Span] = []
        self._made: dict[str, list[Span]] = {}
        """By prompt, the spans that stand in for missing ones."""
        self._prompts: dict[str, LogRecord] = {}
        self._replies: list[LogRecord] = []

    def add(self, name: str, log: LogRecord) -> None:
        stated = log.attributes
        if name == "user_prompt":
            self._prompts[str(stated.get("prompt.id"))] = log
        elif name == "assistant_response":
            self._replies.append(log)
        elif name in ("api_request", "api_error"):
            about = {"gen_ai.request.model": stated.get("model"), "gen_ai.response.id": stated.get("request_id")}
            error = stated.get("error", "") if name == "api_error" else None
            self._join("llm_request", claude_request_key(stated), log, about, error)
        elif name == "tool_result":
            error = first(stated, "error", "error_type") or "" if says_false(stated.get("success")) else None
            self._join("tool", _tool_key(stated), log, {}, error)
        elif name == "tool_decision" and stated.get("decision") == "reject":
            self._join("tool", _tool_key(stated), log, {}, _REJECTED)

    def _join(self, kind: str, key: Hashable, log: LogRecord, about: Attributes, error: object) -> None:
        attributes = log.attributes | {name: value for name, value in about.items() if value} | {_TYPE: kind}
        span = span_of_event(log, _PREFIX + kind, attributes, error)
        if own := self._unclaimed.get((kind, key)) or self._unclaimed.get(
            (kind, text_or_none(attributes.get("tool_name")))
        ):
            span = with_event(own.pop(), span)
        else:
            self._made.setdefault(str(attributes.get("prompt.id")), []).append(span)
        self._joined.append(span)

    def spans(self) -> list[Span]:
        self._add_replies()
        agents = [agent for prompt, members in self._made.items() for agent in self._agents(prompt, members)]
        return [*self._joined, *agents]

    def _add_replies(self) -> None:
        calls = [span for span in self._joined if _type_of(span) == "llm_request"]
        by_id = {claude_request_key(span.attributes): span for span in calls}
        for log in self._replies:
            source = log.attributes.get("query_source")
            like = (span for span in calls if span.attributes.get("query_source") == source)
            call = by_id.get(claude_request_key(log.attributes)) if "request_id" in log.attributes else None
            call = call or min(like, key=lambda span: abs((span.end_ns or 0) - log.time_ns), default=None)
            # A title or a suggestion that Claude Code asked for by itself is not the agent's answer.
            is_side_request = (
                call and call.span_id in self._known and _side_agent(call) and "agent_id" not in call.attributes
            )
            if call and not is_side_request and (text := text_or_none(present(log.attributes.get("response")))):
                call.attributes["gen_ai.output.messages"] = [{"role": "assistant", "content": text}]

    def _agents(self, prompt_id: str, members: list[Span]) -> list[Span]:
        """The agents around one prompt's made-up spans. Events name the agent of a model call, but not of a tool."""
        parent_id, sides = members[0].parent_id, dict[str | None, list[Span]]()
        for span in members:
            sides.setdefault(_side_agent(span), []).append(span)
        top = sides.pop(None, [])
        agents = [agent_around(calls, str(name), prompt_id, None, {}) for name, calls in sides.items()]
        if self._interactions:
            for span in (*top, *agents):
                begun = [
                    interaction for interaction in self._interactions if interaction.start_ns <= (span.end_ns or 0)
                ] or self._interactions
                span.parent_id = begun[-1].span_id
            return agents
        prompt = self._prompts.get(prompt_id)
        about = {_TYPE: "interaction", "user_prompt": prompt and prompt.attributes.get("prompt")}
        root = agent_around([*top, *agents], _AGENT, prompt_id, parent_id, about)
        root.start_ns = min(root.start_ns, prompt.time_ns) if prompt else root.start_ns
        return [*agents, root]


def _side_agent(span: Span) -> str | None:
    source = text_or_none(span.attributes.get("query_source"))
    if not source or source.startswith(_MAIN_THREAD):
        return None
    return text_or_none(span.attributes.get("agent.name")) or source.rpartition(":")[2]


def _typed(prompt: object) -> str | None:
    return split_preamble(text_or_none(present(prompt)) or "")[1] or None


def _speed(stated: object) -> str | None:
    """The telemetry says `normal` where the API, and so the price table, says `standard`."""
    return "standard" if stated == "normal" else text_or_none(stated)


def _usage(name: str, parse: Parser | None = None) -> list[Key]:
    return [Key(name, parse, beside=_TYPE), Key(name, parse, beside="cache_creation_tokens")]


DIALECT = Dialect(
    "claude_code",
    fields={
        "kind": [Key(_TYPE, one_of(_KINDS | {_PREFIX + name: kind for name, kind in _KINDS.items()}))],
        "call_id": [Key("tool_use_id", beside="tool_name")],
        "model": [Key("model", beside="cache_creation_tokens")],
        "speed": _usage("speed", _speed),
        "task": [Key("user_prompt", _typed, beside=_TYPE), Key("user_prompt", _typed, beside="user_prompt_length")],
        "arguments": [Key("tool_input", beside=_TYPE), Key("tool_parameters", beside=_TYPE)],
        "reply": [Key("response.model_output", beside=_TYPE)],
        "input_tokens": _usage("input_tokens"),
        "output_tokens": _usage("output_tokens"),
        "cache_read_tokens": _usage("cache_read_tokens"),
        "cache_write_tokens": _usage("cache_creation_tokens"),
        "cost": _usage("cost_usd"),
        "input_excludes_cache": [Key("cache_read_tokens", lambda _: True, beside="cache_creation_tokens")],
        "first_token_ms": [Key("ttft_ms", beside=_TYPE)],
    },
    marks=(_TYPE, "user_prompt_length", "tool_use_id", "cache_creation_tokens"),
    agent_arguments=("subagent_type",),
    scopes=(_SCOPE,),
    refine=_refine,
    from_events=_from_events,
    from_logs=_from_logs,
    content_switches={_SCOPE: "set OTEL_LOG_USER_PROMPTS, OTEL_LOG_TOOL_DETAILS and OTEL_LOG_TOOL_CONTENT to 1"},
    non_content=(r"\w+_tokens|duration_ms",),
)
