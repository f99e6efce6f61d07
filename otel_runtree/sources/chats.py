"""Plain chat logs: a list of messages for each conversation, in any provider's message format."""

from __future__ import annotations

import re
from collections import Counter
from typing import Any

from otel_runtree.model.jsontext import Row, describe, first
from otel_runtree.model.span import Attributes, Origin, Span
from otel_runtree.otlp import fields
from otel_runtree.otlp.decoded import Decoded
from otel_runtree.sources.steps import StepWriter, content_id

_ORIGIN = Origin(scope_name="chat-log")
_ROLES = {
    **dict.fromkeys(("system", "developer", "exit"), "system"),
    **dict.fromkeys(("user", "human", "customer"), "user"),
    **dict.fromkeys(("assistant", "ai", "model", "agent", "bot", "gpt"), "assistant"),
    **dict.fromkeys(("tool", "function", "ipython"), "tool"),
}
# These are part of the conversation, so they are not kept as attributes too.
_CONTENT_KEYS = ("system", "tools")
# Beside one of these, a list of messages is only a request or a prompt, and not the whole conversation.
_REPLY_KEYS = (
    *("response", "responses", "completion", "output", "outputs", "choices"),
    *("chosen", "rejected", "target", "expected", "ideal"),
)
# A speaker's name may end in a note, as in `Planner (to Coder)`.
_NOTE = re.compile(r" \(.*\)\Z")
# A role such as `Observation` or `Tool_Result` is no speaker's name, even with a capital letter.
_KIND_OF_STEP = re.compile(
    r"(?i)((tool|function|call|use|result|response|output|observation|environment|action|thought|reasoning)s?[ _-]?)+"
)
# Chats have no times. They are placed this far apart, which keeps the order of the file, also within a session.
_CHAT_NS = 10**6


def is_message(value: Any) -> bool:
    if not isinstance(value, dict):
        return False
    return isinstance(value.get("role"), str) or (str(value.get("type")) in _ROLES and _has_content(value))


def is_chat(raw: Row) -> bool:
    return isinstance(messages := raw.get("messages"), list) and any(map(is_message, messages))


def key_of_messages(raw: Row) -> str | None:
    """The key of an object's conversation, whatever it is called, if there can be no doubt which that is."""
    lists = [key for key, value in raw.items() if isinstance(value, list) and any(map(_says_something, value))]
    if len(lists) != 1 or any(raw.get(key) for key in _REPLY_KEYS):
        return None
    messages = raw[lists[0]]
    if not all(isinstance(message, dict) and ("role" in message or "type" in message) for message in messages):
        return None
    roles = [_known_role(message.get("role") or message.get("type")) for message in messages]
    if lists[0] in ("input", "prompt") and roles[-1] == "user":
        return None
    return lists[0] if {"user", "assistant"} <= set(roles) or _speakers(raw, messages) else None


class ChatLog:
    """The conversations of one file."""

    def __init__(self) -> None:
        self._seen: Counter[str] = Counter()
        self._count = 0

    def add(self, raw: Row, decoded: Decoded, key: str = "messages", usage: Attributes | None = None) -> None:
        """`key` is that of the messages, and `usage` has the totals that the file states for the conversation."""
        speakers = _speakers(raw, raw[key])
        messages = [
            _with_role(message | {"role": "assistant"} if position in speakers else message, position + 1)
            for position, message in enumerate(raw[key])
        ]
        # A gateway's log has the request's messages, and beside them the provider's response.
        response = fields.as_object(raw.get("response"))
        is_response = "choices" in response or response.get("role") == "assistant"
        row = fields.normalised(raw)
        self._count += 1
        writer = StepWriter(self._trace_id(raw, key), _ORIGIN, self._count * _CHAT_NS)
        name = _text(first(row, "agentname", "agent")) or "assistant"
        attributes = {
            "gen_ai.agent.name": name,
            "gen_ai.conversation.id": _text(first(row, "sessionid", "conversationid", "threadid")),
            "user.id": _text(row.get("userid")),
            "runtree.attributes": {other: value for other, value in raw.items() if other not in (key, *_CONTENT_KEYS)},
        }
        opening = [{"role": "system", "content": raw["system"]}] if raw.get("system") else []
        call_attributes = {"gen_ai.request.model": _text(row.get("model")), "gen_ai.tool.definitions": raw.get("tools")}
        if key != "messages" and _text(raw.get("question")) and "user" not in map(_role_of, messages):
            opening.append({"role": "user", "content": raw["question"]})
        if speakers:
            root = writer.add("invoke_workflow", "group chat", None, attributes | {"gen_ai.agent.name": None})
            _add_speakers(writer, root, opening, messages, speakers)
        else:
            attributes |= usage | {"gen_ai.request.model": _text(row.get("model"))} if usage else {}
            root = writer.add("invoke_agent", name, None, attributes)
            add_calls(writer, root, [*opening, *messages], call_attributes)
            if is_response:
                writer.spans[-1].attributes.setdefault("gen_ai.completion", response)
        writer.end(root)
        decoded.records += writer.spans

    def _trace_id(self, raw: Row, key: str) -> str:
        """A line with an `id` keeps its item id, and so its labels, when a score on it changes."""
        digest = content_id((raw["id"], raw[key]) if raw.get("id") is not None else raw)
        self._seen[digest] += 1
        return content_id(digest, self._seen[digest])


def add_calls(writer: StepWriter, agent: Span, messages: list[Row], call_attributes: Row) -> None:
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


def _speakers(raw: Row, messages: list[Any]) -> dict[int, str]:
    """For a chat between several agents, which of them wrote each message, by its position. Otherwise nothing."""
    if not all(map(_says_something, messages)):
        return {}
    # AutoGen's log is one agent's view, in which all others have the user's role. Their prompts show them to be agents.
    names = [message.get("name") for message in messages]
    if all(isinstance(name, str) for name in names) and fields.as_object(raw.get("system_prompt")).keys() & names:
        return dict(enumerate(names))
    # Other logs have an agent's name as the role. One unknown role may be anyone, but several beside a user are agents.
    roles = [str(message.get("role") or message.get("type", "")) for message in messages]
    unknown = {role for role in roles if not _known_role(role)}
    if len(unknown) < 2 or "user" not in map(_known_role, roles) or not all(map(_is_a_name, unknown)):
        return {}
    return {position: role for position, role in enumerate(roles) if _known_role(role) in (None, "assistant")}


def _is_a_name(role: str) -> bool:
    return role[:1].isupper() and not _KIND_OF_STEP.fullmatch(role)


def _add_speakers(
    writer: StepWriter, root: Span, inputs: list[Row], messages: list[Row], speakers: dict[int, str]
) -> None:
    """One agent for each stretch of messages by one speaker, and one model call for each message."""
    agent = root
    for position, message in enumerate(messages):
        if position not in speakers:
            inputs = [*inputs, message]
            continue
        if (name := _NOTE.sub("", speakers[position])) != agent.name or agent is root:
            agent = writer.add("invoke_agent", name, root, {"gen_ai.agent.name": name})
        writer.add_model_call(agent, inputs, [message], {})
        writer.end(agent)
        inputs = []
    if inputs:
        writer.add_model_call(agent, inputs, [], {})


def _says_something(value: Any) -> bool:
    """Lists of people have roles too, so a message must also have content."""
    return is_message(value) and not value.keys().isdisjoint(("content", "parts", "tool_calls", "data"))


def _known_role(role: Any) -> str | None:
    return _ROLES.get(str(role).strip().lower())


def _with_role(message: Any, position: int) -> Row:
    """The message with one of the four standard roles, since the dialects read any other role as the user's."""
    if not isinstance(message, dict):
        raise ValueError(f"message {position} is {describe(message)}, not an object")
    kind = message.get("type")
    given_role = message.get("role") or (kind if str(kind) in _ROLES else None)
    if given_role is None and isinstance(kind, str) and not _has_content(message):
        return message
    if not (role := _known_role(given_role)):
        raise ValueError(f"message {position} has the role {describe(given_role)}; use system, user, assistant or tool")
    # LangChain's `messages_to_dict` puts a message's fields under `data`.
    return message | fields.as_object(message.get("data")) | {"role": role}


def _role_of(message: Row) -> str:
    return str(message.get("role") or ("tool" if str(message.get("type")).endswith("_output") else "assistant"))


def _has_content(message: Row) -> bool:
    return message.get("type") != "reasoning" and ("content" in message or "data" in message)


def _text(value: Any) -> str | None:
    return str(value) if isinstance(value, str | int) else None
