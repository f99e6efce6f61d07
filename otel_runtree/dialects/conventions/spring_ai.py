"""Spring AI. Its model calls use the GenAI convention, with every value as text."""

from __future__ import annotations

from otel_runtree.dialects.dialect import Dialect, Key
from otel_runtree.dialects.values import one_of

_KINDS = {"tool_call": "tool", "chat_client": "agent", "advisor": "wrapper", "vector_store": "retriever"}

DIALECT = Dialect(
    "spring_ai",
    fields={
        "kind": [Key("spring.ai.kind", one_of(_KINDS))],
        "tool_name": ["spring.ai.tool.definition.name"],
        "call_id": ["spring.ai.tool.call.id"],
        "session_id": ["spring.ai.chat.client.conversation.id"],
        "task": [Key("db.vector.query.content", beside="spring.ai.kind")],
        # Spring AI 1.x adds the usage of the earlier rounds to that of the call after a tool.
        "usage_accumulates": [Key("spring.ai.kind", one_of({"chat_client": True}))],
        "arguments": ["spring.ai.tool.call.arguments"],
        "result": ["spring.ai.tool.call.result"],
    },
)
