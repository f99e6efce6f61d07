"""The Vercel AI SDK up to version 6. Version 7 uses the GenAI convention."""

from __future__ import annotations

from typing import Any

from otel_runtree.dialects.dialect import Dialect, Key
from otel_runtree.dialects.facts import SpanFacts
from otel_runtree.dialects.parameters import PARAMETER_NAMES, one_parameter
from otel_runtree.dialects.usage import usage_in
from otel_runtree.dialects.values import member
from otel_runtree.model.jsontext import first

_OPERATION = "ai.operationId"


def _kind(operation: Any) -> str:
    if operation == "ai.toolCall":
        return "tool"
    if operation.endswith((".doGenerate", ".doStream")):
        return "llm"
    if operation.endswith((".doEmbed", ".doRerank")):
        return "embedding"
    return "wrapper" if operation.startswith(("ai.embed", "ai.rerank")) else "agent"


def _refine(facts: SpanFacts) -> SpanFacts:
    attributes = facts.fields.attributes
    if facts.kind != "llm" or _OPERATION not in attributes:
        return facts
    # The reply is spread over several attributes; gather it as one message under the key of its text.
    reply = {
        "role": "assistant",
        "content": first(attributes, "ai.response.text", "ai.response.object", "ai.result.text", "ai.result.object"),
        "reasoning": attributes.get("ai.response.reasoning"),
        "tool_calls": first(attributes, "ai.response.toolCalls", "ai.result.toolCalls"),
    }
    return facts.with_attributes({key: reply for key in _REPLY_KEYS if key in attributes})


def _leaves_cache_out(provider: Any) -> bool | None:
    return "anthropic" in provider or "bedrock" in provider or None


_REPLY_KEYS = [f"ai.{section}.{part}" for section in ("response", "result") for part in ("text", "object", "toolCalls")]

DIALECT = Dialect(
    "vercel",
    fields={
        "kind": [Key(_OPERATION, _kind)],
        "agent_name": ["ai.telemetry.functionId"],
        "tool_name": ["ai.toolCall.name"],
        "call_id": ["ai.toolCall.id"],
        "model": ["ai.response.model", "ai.model.id"],
        "provider": ["ai.model.provider"],
        "response_id": ["ai.response.id"],
        "session_id": ["ai.telemetry.metadata.sessionId"],
        "user_id": ["ai.telemetry.metadata.userId"],
        "tags": ["ai.telemetry.metadata.tags"],
        "messages": ["ai.prompt.messages"],
        "reply": _REPLY_KEYS,
        "arguments": ["ai.toolCall.args", "ai.toolCall.input"],
        "result": ["ai.toolCall.result", "ai.toolCall.output"],
        "input": ["ai.prompt"],
        "tools": ["ai.prompt.tools"],
        "input_tokens": ["ai.usage.inputTokens", "ai.usage.promptTokens", "ai.usage.tokens"],
        "output_tokens": ["ai.usage.outputTokens", "ai.usage.completionTokens"],
        "cache_read_tokens": ["ai.usage.inputTokenDetails.cacheReadTokens", "ai.usage.cachedInputTokens"],
        "provider_usage": [Key("ai.response.providerMetadata", member("anthropic", "usage", parse=usage_in))],
        "total_tokens": ["ai.usage.totalTokens"],
        "cache_write_tokens": ["ai.usage.inputTokenDetails.cacheWriteTokens"],
        "reasoning_tokens": ["ai.usage.outputTokenDetails.reasoningTokens", "ai.usage.reasoningTokens"],
        # Version 5 passes Anthropic's uncached count through. Version 6 includes the cache, and adds the details.
        "input_excludes_cache": [
            Key("ai.usage.inputTokenDetails.noCacheTokens", lambda _: False),
            Key("ai.usage.inputTokenDetails.cacheReadTokens", lambda _: False),
            Key("ai.model.provider", _leaves_cache_out),
        ],
        "parameters": [Key(f"ai.settings.{name}", one_parameter(name)) for name in PARAMETER_NAMES],
        "finish_reason": ["ai.response.finishReason", "ai.finishReason"],
        "first_token_ms": ["ai.response.msToFirstChunk", "ai.stream.msToFirstChunk"],
    },
    marks=(_OPERATION,),
    refine=_refine,
    usage_prefixes=("ai.usage.",),
    content_switches=dict.fromkeys(
        ("ai", "gen_ai"), "leave recordInputs and recordOutputs on in the call's telemetry settings"
    ),
)
