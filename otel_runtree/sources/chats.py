"""Plain chat logs: a `messages` list for each conversation, in any provider's message format."""

from __future__ import annotations

from collections import Counter
from typing import Any

from otel_runtree.model.jsontext import Row, describe, first
from otel_runtree.model.span import Origin, Span
from otel_runtree.otlp import fields
from otel_runtree.otlp.decoded import Decoded
from otel_runtree.sources.steps import StepWriter, content_id

_ORIGIN = Origin(scope_name="chat-log")
_ROLES = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human", "customer"), "user"),
    **dict.fromkeys(("assistant", "ai", "model", "agent", "bot", "gpt"), "assistant"),
    **dict.fromkeys(("tool", "function", "ipython"), "tool"),
}
# These are part of the conversation, so they are not kept as attributes too.
_CONTENT_KEYS = ("messages", "system", "tools")
# Chats have no times. They are placed this far apart, which keeps the order of the file, also within a session.
_CHAT_NS = 10**6


def is_message(value: Any) -> bool:
    if not isinstance(value, dict):
        return False
    return isinstance(value.get("role"), str) or (str(value.get("type")) in _ROLES and _has_content(value))


def is_chat(raw: Row) -> bool:
    return isinstance(messages := raw.get("messages"), list) and any(map(is_message, messages))


class ChatLog:
    """The conversations of one file."""

    def __init__(self) -> None:
        self._seen: Counter[str] = Counter()
        self._count = 0

    def add(self, raw: Row, decoded: Decoded) -> None:
        messages = [_with_role(message, position) for position, message in enumerate(raw["messages"], 1)]
        row = fields.normalised(raw)
        self._count += 1
        writer = StepWriter(self._trace_id(raw), _ORIGIN, self._count * _CHAT_NS)
        name = _text(first(row, "agentname", "agent")) or "assistant"
        attributes = {
            "gen_ai.agent.name": name,
            "gen_ai.conversation.id": _text(first(row, "sessionid", "conversationid", "threadid")),
            "user.id": _text(row.get("userid")),
            "runtree.attributes": {key: value for key, value in raw.items() if key not in _CONTENT_KEYS},
        }
        agent = writer.add("invoke_agent", name, None, attributes)
        opening = [{"role": "system", "content": raw["system"]}] if raw.get("system") else []
        call_attributes = {"gen_ai.request.model": _text(row.get("model")), "gen_ai.tool.definitions": raw.get("tools")}
        _add_calls(writer, agent, [*opening, *messages], call_attributes)
        writer.end(agent)
        decoded.records += writer.spans

    def _trace_id(self, raw: Row) -> str:
        """A line with an `id` keeps its item id, and so its labels, when a score on it changes."""
        digest = content_id((raw["id"], raw["messages"]) if raw.get("id") is not None else raw)
        self._seen[digest] += 1
        return content_id(digest, self._seen[digest])


def _add_calls(writer: StepWriter, agent: Span, messages: list[Row], call_attributes: Row) -> None:
    """One model call for each reply. Messages after the last reply become the input of a call with no output."""
    inputs: list[Row] = []
    reply: list[Row] = []
    for message in messages:
        is_reply = _role_of(message) == "assistant"
        # OpenAI's Responses API gives the reasoning and each call of one reply as entries of their own, with no role.
        if reply and not (is_reply and ("role" not in message or "role" not in reply[-1])):
            writer.add_model_call(agent, inputs, reply, call_attributes)
            inputs, reply = [], []
        (reply if is_reply else inputs).append(message)
    writer.add_model_call(agent, inputs, reply, call_attributes)


def _with_role(message: Any, position: int) -> Row:
    """The message with one of the four standard roles, since the dialects read any other role as the user's."""
    if not isinstance(message, dict):
        raise ValueError(f"message {position} is {describe(message)}, not an object")
    kind = message.get("type")
    given_role = message.get("role") or (kind if str(kind) in _ROLES else None)
    if given_role is None and isinstance(kind, str) and not _has_content(message):
        return message
    if not (role := _ROLES.get(str(given_role).strip().lower())):
        raise ValueError(f"message {position} has the role {describe(given_role)}; use system, user, assistant or tool")
    # LangChain's `messages_to_dict` puts a message's fields under `data`.
    return message | fields.as_object(message.get("data")) | {"role": role}


def _role_of(message: Row) -> str:
    return str(message.get("role") or ("tool" if message["type"].endswith("_output") else "assistant"))


def _has_content(message: Row) -> bool:
    return message.get("type") != "reasoning" and ("content" in message or "data" in message)


def _text(value: Any) -> str | None:
    return str(value) if isinstance(value, str | int) else None
