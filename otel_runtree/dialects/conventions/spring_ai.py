"""Spring AI. Its model calls use the GenAI convention, with every value as text.

Prompts and completions are only logged, as the messages' texts between quotes, with no roles, calls or escapes.
"""

from __future__ import annotations

from msgspec.structs import replace

from otel_runtree.dialects.dialect import Dialect, Key
from otel_runtree.dialects.events import BODY
from otel_runtree.dialects.facts import SpanFacts
from otel_runtree.dialects.values import one_of
from otel_runtree.model.span import Attributes, Span

_KINDS = {"tool_call": "tool", "chat_client": "agent", "advisor": "wrapper", "vector_store": "retriever"}
_SEPARATOR = '", "'


def _texts(listed: str) -> list[str]:
    """Split the list. A text that holds JSON has separators of its own, which follow an odd number of quotes."""
    texts: list[list[str]] = []
    is_open = False
    for piece in listed.split(_SEPARATOR):
        if not is_open:
            texts.append([])
        texts[-1].append(piece)
        is_open ^= piece.count('"') % 2 == 1
    # A quote that never closes is an inch mark or a typing error, so the separators after it are real.
    return [*map(_SEPARATOR.join, texts[:-1]), *texts[-1]] if is_open else list(map(_SEPARATOR.join, texts))


def _prompt(texts: list[str]) -> list[dict[str, str]]:
    """The user and the assistant take turns, and what is left before them is the instructions.

    Tool results have no text. A prompt that ends in them says nothing new, and earlier ones hide whose turn it is.
    """
    if not texts[-1]:
        return []
    texts = texts if all(texts) else texts[-1:]
    roles = ["system"] * (1 - len(texts) % 2) + ["user", "assistant"] * len(texts)
    return [{"role": role, "content": text} for role, text in zip(roles, texts, strict=False)]


def _from_events(span: Span) -> Attributes:
    found: Attributes = {}
    for event in span.events:
        if type(body := event.attributes.get(BODY)) is not str:
            continue
        title, _, listed = body.partition(":\n[")
        text = listed.removesuffix("]")[1:-1]
        if title == "Chat Model Prompt Content":
            found["gen_ai.input.messages"] = _prompt(_texts(text))
        elif title == "Chat Model Completion":
            found["gen_ai.output.messages"] = [{"role": "assistant", "content": text}]
    return found


def _refine(facts: SpanFacts) -> SpanFacts:
    """Every chat client's span has the same name."""
    return replace(facts, name_is_chosen=False) if facts.kind == "agent" and not facts.agent_name else facts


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
        "tools": ["spring.ai.model.request.tool.names"],
    },
    marks=("spring.ai.",),
    refine=_refine,
    from_events=_from_events,
    content_switches={
        "org.springframework": "set spring.ai.chat.observations.log-prompt, spring.ai.chat.observations.log-completion "
        "and spring.ai.tools.observations.include-content to true, and export the logs over OTLP"
    },
)
