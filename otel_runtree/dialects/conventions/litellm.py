"""LiteLLM's `otel` callback. Its `raw_gen_ai_request` span has the provider's own request and response."""

from __future__ import annotations

from otel_runtree.dialects.dialect import Dialect

_PROVIDERS = (
    *("openai", "azure", "anthropic", "bedrock", "gemini", "vertex_ai", "vertex_ai_beta", "groq", "mistral"),
    *("deepseek", "openrouter", "together_ai", "fireworks_ai", "xai", "ollama", "ollama_chat", "hosted_vllm", "None"),
)


def _raw(*names: str) -> list[str]:
    return [f"llm.{provider}.{name}" for name in names for provider in _PROVIDERS]


DIALECT = Dialect(
    "litellm",
    fields={
        "model": _raw("model"),
        "response_id": _raw("id"),
        "instructions": _raw("system", "instructions"),
        "messages": _raw("messages", "contents", "input"),
        "reply": _raw("choices", "content", "candidates", "output"),
        "tools": _raw("tools"),
        "usage": ["metadata.usage_object", *_raw("usage", "usageMetadata")],
    },
    scopes=("litellm",),
    content_switches={"litellm": "leave litellm.turn_off_message_logging off"},
)
