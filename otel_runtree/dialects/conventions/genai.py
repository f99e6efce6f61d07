"""OpenTelemetry's GenAI conventions in all their forms: attributes, indexed keys, span events and log records."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from otel_runtree.dialects.dialect import Dialect, Key
from otel_runtree.dialects.events import BODY, body_of, event_name
from otel_runtree.dialects.parameters import PARAMETER_NAMES, one_parameter
from otel_runtree.dialects.payload import decoded
from otel_runtree.dialects.usage import MODALITIES
from otel_runtree.dialects.values import one_of, seconds_as_ms, text
from otel_runtree.model.span import Attributes, Event, LogRecord, Span

OPERATION = "gen_ai.operation.name"
CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
_OLDER_INSTRUMENTATIONS = ("openai_v2", "botocore")
_UNKNOWN_PARENT = "f" * 16
_INPUT, _OUTPUT = "gen_ai.input.messages", "gen_ai.output.messages"
_MESSAGE_KEYS = frozenset({_INPUT, _OUTPUT, "gen_ai.system_instructions"})
_DETAILS, _CHOICE = "gen_ai.client.inference.operation.details", "gen_ai.choice"
_MESSAGE_EVENTS = {f"gen_ai.{role}.message": role for role in ("system", "developer", "user", "assistant", "tool")}
_ATTRIBUTE_EVENTS = frozenset({_DETAILS, "gen_ai.content.prompt", "gen_ai.content.completion"})
_MODEL_OPERATIONS = (
    "chat",
    "chat.completions",
    "generate_content",
    "text_completion",
    "completion",
    "responses",
    "call_llm",
)
_KINDS = {
    **dict.fromkeys(_MODEL_OPERATIONS, "llm"),
    "embeddings": "embedding",
    "embedding": "embedding",
    "rerank": "embedding",
    "search_memory": "retriever",
    **dict.fromkeys(("create_memory", "update_memory", "upsert_memory", "delete_memory"), "tool"),
    **dict.fromkeys(("retrieval", "retrieve", "vector_db_retrieve"), "retriever"),
    "execute_tool": "tool",
    "invoke_agent": "agent",
    "invoke_workflow": "chain",
    **dict.fromkeys(
        ("create_agent", "agent_step", "fetch_response", "create_memory_store", "delete_memory_store", "stt", "tts"),
        "wrapper",
    ),
}


def from_message_events(events: Iterable[Event]) -> Attributes:
    found: Attributes = {}
    inputs: list[Any] = []
    outputs: list[Any] = []
    for event in events:
        if role := _MESSAGE_EVENTS.get(event.name):
            body = body_of(event)
            inputs.append(body | {"role": role} if "role" not in body else body)
        elif event.name == _CHOICE:
            outputs.append(_chosen(body_of(event)))
        elif event.name in _ATTRIBUTE_EVENTS or not _MESSAGE_KEYS.isdisjoint(event.attributes):
            found |= event.attributes | (body_of(event) if BODY in event.attributes else {})
    if inputs:
        found.setdefault(_INPUT, inputs)
    if outputs:
        found.setdefault(_OUTPUT, outputs)
    return found


def _chosen(choice: dict[str, Any]) -> Any:
    message = choice.get("message", choice)
    if type(message) is str and message.startswith('{"') and type(inner := decoded(message)) is dict:
        message = inner if "role" in inner else message
    ending = {"role": "assistant", "finish_reason": choice.get("finish_reason")}
    return ending | (message if type(message) is dict else {"content": message})


def _from_logs(spans: Sequence[Span], logs: Sequence[LogRecord]) -> Iterator[Span]:
    """A model call whose span is missing, or that was logged on the span of the agent around it."""
    by_id = {span.span_id: span for span in spans}
    calls: dict[str | None, list[LogRecord]] = {}
    # Gemini CLI logs a request and its response apart, and its own events say the same with more.
    for log in (log for log in logs if log.origin.scope_name != "gemini-cli"):
        if (name := event_name(log)) in (_DETAILS, _CHOICE) or name in _MESSAGE_EVENTS:
            calls.setdefault(log.span_id, []).append(log)
    for span_id, records in calls.items():
        details = [log for log in records if event_name(log) == _DETAILS]
        if span_id is not None and span_id not in by_id and len(details) < 2:
            # Marked so that it is not forwarded: a backend would ignore the real span, which has the same id.
            yield _logged_call(span_id, _UNKNOWN_PARENT, records, {"runtree.awaited": True})
        elif span_id not in by_id or (len(details) > 1 and OPERATION not in by_id[span_id].attributes):
            for log in details:
                made_up = hashlib.blake2b(f"{span_id}{log.time_ns}".encode(), digest_size=8).hexdigest()
                yield _logged_call(made_up, span_id, [log], log.attributes)


def _logged_call(span_id: str, parent_id: str | None, logs: Sequence[LogRecord], attributes: Attributes) -> Span:
    start, end = logs[0], logs[-1]
    attributes = {OPERATION: "chat"} | attributes
    return Span(start.trace_id, span_id, parent_id, "chat", start.time_ns, end.time_ns, attributes, origin=start.origin)


def _providers_id(value: Any) -> str | None:
    """Where a provider gives none, LangChain's own run id is recorded, which no other span of the call shares."""
    return None if type(value) is str and value.startswith(("run--", "lc_run-")) else text(value)


def _usage_keys(*names: str) -> list[str]:
    return [f"gen_ai.usage.{name}" for name in names]


def _modality_fields() -> dict[Any, list[str]]:
    """The convention's key comes first, then LiveKit's, then those under which Pydantic AI passes on the provider's."""
    spellings = {
        "input": ("{}.input_tokens", "input_{}_tokens", "details.input_{}_tokens", "details.{}_prompt_tokens"),
        "cache_read": ("{}.cache_read.input_tokens", "details.cache_{}_read_tokens", "details.{}_cache_tokens"),
        "output": ("{}.output_tokens", "output_{}_tokens", "details.output_{}_tokens", "details.{}_candidates_tokens"),
    }
    return {
        f"{side}_{modality}_tokens": _usage_keys(*(name.format(modality) for name in names))
        for side, names in spellings.items()
        for modality in MODALITIES
    }


DIALECT = Dialect(
    "genai",
    fields={
        "kind": [Key(OPERATION, one_of(_KINDS))],
        "agent_name": ["gen_ai.agent.name"],
        "agent_id": ["gen_ai.agent.id"],
        "tool_name": ["gen_ai.tool.name"],
        "call_id": ["gen_ai.tool.call.id"],
        "model": ["gen_ai.response.model", "gen_ai.request.model"],
        "provider": ["gen_ai.provider.name", "gen_ai.system"],
        "response_id": [Key("gen_ai.response.id", _providers_id)],
        "task": ["gen_ai.retrieval.query.text", "gen_ai.memory.query.text", "gen_ai.memory.query"],
        "session_id": ["gen_ai.conversation.id"],
        "prompt_name": ["gen_ai.prompt.name"],
        "prompt_version": ["gen_ai.prompt.version"],
        "instructions": ["gen_ai.system_instructions"],
        "messages": [_INPUT, f"{_INPUT}_delta", f"{_INPUT}.", "gen_ai.prompt.", "gen_ai.prompt"],
        "reply": [_OUTPUT, f"{_OUTPUT}.", "gen_ai.completion.", "gen_ai.completion"],
        "arguments": ["gen_ai.tool.call.arguments", "gen_ai.tool.input", "gen_ai.tool.args", "gen_ai.memory.records"],
        "result": ["gen_ai.tool.call.result", "gen_ai.tool.output"],
        "documents": ["gen_ai.retrieval.documents", Key("gen_ai.memory.records", beside=OPERATION)],
        "input": ["gen_ai.prompt"],
        "output": ["gen_ai.completion", "gen_ai.output"],
        "tools": ["gen_ai.tool.definitions", "gen_ai.agent.tools"],
        "tool_description": ["gen_ai.tool.description"],
        "tool_schema": ["gen_ai.tool.json_schema"],
        "input_tokens": _usage_keys("input_tokens", "prompt_tokens"),
        "output_tokens": _usage_keys("output_tokens", "completion_tokens"),
        "cache_read_tokens": _usage_keys(
            "cache_read.input_tokens",
            "cache_read_input_tokens",
            "cached_input_tokens",
            "input_cached_tokens",
            "details.cache_read_tokens",
            "details.cached_tokens",
        ),
        "cache_write_tokens": _usage_keys(
            "cache_write.input_tokens",
            "cache_creation.input_tokens",
            "cache_creation_input_tokens",
            "cache_write_input_tokens",
            "details.cache_write_tokens",
        ),
        "reasoning_tokens": _usage_keys(
            "reasoning.output_tokens",
            "reasoning_tokens",
            "details.reasoning_tokens",
            "thinking_tokens",
            "details.thoughts_tokens",
        ),
        "total_tokens": _usage_keys("total_tokens"),
        **_modality_fields(),
        "speed": ["openai.response.service_tier", "gen_ai.openai.response.service_tier"],
        # The AWS SDKs' instrumentations pass Bedrock's own input count on, which leaves the cache out.
        "input_excludes_cache": [Key("rpc.system", one_of({"aws-api": True}), beside=OPERATION)],
        "cost": _usage_keys("cost", "total_cost"),
        "input_cost": _usage_keys("input_cost"),
        "output_cost": _usage_keys("output_cost"),
        "parameters": [Key(f"gen_ai.request.{name}", one_parameter(name)) for name in PARAMETER_NAMES],
        "finish_reason": ["gen_ai.response.finish_reasons", "gen_ai.response.finish_reason"],
        "first_token_ms": [
            Key(name, seconds_as_ms)
            for name in ("gen_ai.response.time_to_first_chunk", "gen_ai.server.time_to_first_token")
        ],
    },
    from_events=lambda span: from_message_events(span.events),
    from_logs=_from_logs,
    usage_prefixes=("gen_ai.usage.", "gen_ai.aggregated_usage.", "gen_ai.cost."),
    content_switches={
        "": f"set {CAPTURE}=span_only (older instrumentations want true)",
        **{f"opentelemetry.instrumentation.{name}": f"set {CAPTURE}=span_only" for name in ("genai", "google_genai")},
        **{f"opentelemetry.instrumentation.{name}": f"set {CAPTURE}=true" for name in _OLDER_INSTRUMENTATIONS},
    },
    non_content=(
        r"gen_ai\.(agent|tool|workflow)\.(name|id|type)",
        r"gen_ai\.(request|response)\.(finish_reasons|stream|temperature|top_[kp]|max_tokens)",
    ),
)
