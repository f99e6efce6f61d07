"""Providers' message formats. A payload is read by what it looks like, since any convention may carry any format."""

from __future__ import annotations

from otel_runtree.dialects.formats import anthropic, bedrock, frameworks, gemini, genai, langchain, openai, pydantic_ai

# Anthropic comes last because its usage has the plainest key names, which other formats also use.
_FORMATS = [
    *(module.FORMAT for module in (genai, openai, langchain, gemini, bedrock, pydantic_ai)),
    *(frameworks.VERCEL, frameworks.GENKIT, frameworks.HAYSTACK, frameworks.SMOLAGENTS, anthropic.FORMAT),
]

TYPED_PARTS = {name: reader for message_format in _FORMATS for name, reader in message_format.typed_parts.items()}
KEYED_PARTS = {name: reader for message_format in _FORMATS for name, reader in message_format.keyed_parts.items()}
ROLES = {name: role for message_format in _FORMATS for name, role in message_format.roles.items()}
USAGE_READERS = [message_format.usage for message_format in _FORMATS if message_format.usage]
MESSAGE_REWRITERS = [message_format.as_standard for message_format in _FORMATS if message_format.as_standard]
THINKING_ONLY_IN_TOTAL = [word for message_format in _FORMATS for word in message_format.thinking_only_in_total]
