"""Chats for fine-tuning, in OpenAI's form and in TRL's: one for each agent of an item."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Iterator
from itertools import dropwhile, takewhile
from typing import Any

from otel_runtree.analysis.exports.runs import UNKNOWN_ARGUMENTS, UNNAMED_ARGUMENTS, lacks_arguments, offered_tools
from otel_runtree.model.chat import Message
from otel_runtree.model.dialogue import aside_agents, with_sent_texts
from otel_runtree.model.item import Item
from otel_runtree.model.item_parts import QUOTE_MARK, Turn

# OpenAI allows only letters, digits, `_` and `-` in the name of a function, and at most 64 of them.
_NOT_IN_NAMES, _LONGEST_NAME = re.compile(r"[^a-zA-Z0-9_-]"), 64


class ChatWriter:
    def __init__(self, losses: Counter[str], *, for_trl: bool, agent: str | None, with_history: bool) -> None:
        self._losses, self._for_trl, self._agent, self._with_history = losses, for_trl, agent, with_history

    def lines(self, item: Item) -> Iterator[dict[str, Any]]:
        speakers = [turn.agent_id for turn in item.conversation if turn.agent_id]
        names: list[str | None] = [*dict.fromkeys([*(agent.id for agent in item.agents), *speakers])]
        if self._agent is not None:
            self._losses["items left out, since they do not have that agent"] += self._agent not in names
            names = [name for name in names if name == self._agent]
        turns, beside = with_sent_texts(item.conversation), aside_agents(item.conversation)
        if self._agent not in beside:
            self._losses["turns of asides left out, such as a summariser's or a guard's"] += sum(
                turn.aside and self._agent in (None, turn.agent_id) for turn in turns
            )
            turns, names = [turn for turn in turns if not turn.aside], [name for name in names if name not in beside]
        for name in names or ([None] if self._agent is None else []):
            if messages := self._messages(item, turns, name):
                yield self._line(item, turns, name, messages)

    def _messages(self, item: Item, turns: list[Turn], name: str | None) -> list[Message]:
        scripted = [{"role": "assistant", "content": turn.text} for turn in turns if turn.sent_as == "assistant"]
        own, with_history = item.messages(agent=name), item.messages(agent=name, replayed=True)
        moved_in_own, moved_in_history = _open_with_system(own, scripted), _open_with_system(with_history, scripted)
        # A run that carries on from an earlier trace, as after an approval, has its question only in the history.
        messages = with_history if self._with_history or not _opens_with_question(own) else own
        left_out = len(with_history) - len(messages)
        replies = _replies(messages, scripted)
        replayed = len(replies) - len(_replies(own, scripted))
        if len(replies) == replayed:
            self._losses["chats left out, since the agent says nothing in them"] += 1
            return []
        if not _add_question(turns, name, messages):
            self._losses["chats left out, since no question was recorded"] += 1
            return []
        self._losses["replayed messages left out (--by session or --with-history keeps them)"] += left_out
        self._losses[
            "opening messages that the application wrote as the assistant's, which became system messages"
        ] += moved_in_own if messages is own else moved_in_history
        while messages[-1] is not replies[-1]:
            self._losses["messages after a chat's last reply left out"] += 1
            messages.pop()
        self._losses[f"messages in which {QUOTE_MARK} could not be filled in"] += sum(
            message["role"] in ("system", "user") and QUOTE_MARK in message["content"] for message in messages
        )
        self._losses["instructions that changed after a reply, which became user messages"] += _move_instructions(
            messages
        )
        by_application = [message for message in messages if message in scripted]
        if self._for_trl:
            self._losses["replayed replies kept as context, which TRL will train on too"] += replayed
            self._losses["replies that the application wrote, which TRL will train on too"] += len(by_application)
        else:
            for reply in (*replies[:replayed], *by_application):
                reply["weight"] = 0
        return messages

    def _line(self, item: Item, turns: list[Turn], name: str | None, messages: list[Message]) -> dict[str, Any]:
        calls = [call for message in messages for call in message.get("tool_calls", ())]
        called = {call["id"]: call["function"]["name"] for call in calls}
        for call in calls:
            call["function"]["arguments"] = self._arguments(call["function"]["arguments"])
        for message in messages:
            if self._for_trl and message["role"] == "tool":
                message["name"] = called[message["tool_call_id"]]
            elif not self._for_trl and message.pop("reasoning_content", None):
                self._losses["replies whose reasoning was left out, since the format has no place for it"] += 1
        tools = offered_tools(item, name)
        undefined = set(called.values()) - {tool["function"]["name"] for tool in tools}
        self._losses["chats that call a tool whose definition was not recorded"] += bool(undefined)
        self._count_turns(turns, name, called)
        line: dict[str, Any] = {"messages": messages} | ({"tools": tools} if tools else {})
        if self._for_trl:
            # TRL passes over columns that it does not know, and OpenAI refuses them.
            return line | {"item_id": item.id, "agent": name}
        for function in (tool["function"] for tool in (*calls, *tools)):
            allowed = _NOT_IN_NAMES.sub("_", function["name"])[:_LONGEST_NAME]
            self._losses["tool names changed to the characters that OpenAI allows"] += allowed != function["name"]
            function["name"] = allowed
        return line

    def _arguments(self, text: str) -> Any:
        """TRL's chat templates need an object where OpenAI has its JSON text."""
        if not isinstance(arguments := json.loads(text), dict):
            self._losses[UNNAMED_ARGUMENTS] += 1
            arguments = {"input": arguments}
        return arguments if self._for_trl else json.dumps(arguments, ensure_ascii=False)

    def _count_turns(self, turns: list[Turn], name: str | None, called: dict[str, str]) -> None:
        for turn in turns:
            if name not in (None, turn.agent_id) or turn.context:
                continue
            if turn.call_id in called:
                self._losses[UNKNOWN_ARGUMENTS] += lacks_arguments(turn)
            elif turn.step_type == "error" and not turn.call_id:
                self._losses["failures of a model call or an agent, for which a chat has no message"] += 1


def _replies(messages: list[Message], scripted: list[Message]) -> list[Message]:
    """What the model said. `scripted` has the messages that the application wrote in the assistant's role."""
    return [message for message in messages if message["role"] == "assistant" and message not in scripted]


def _open_with_system(messages: list[Message], scripted: list[Message]) -> int:
    """Chat templates refuse an assistant before the first question, so a summary there becomes a system message.

    Returns how many messages were changed.
    """
    opening = takewhile(lambda message: message["role"] == "system" or message in scripted, messages)
    moved = [message for message in opening if message["role"] != "system"]
    for message in moved:
        message["role"] = "system"
    return len(moved)


def _move_instructions(messages: list[Message]) -> int:
    """Chat templates refuse a system message after a reply. It keeps its place, since earlier replies never saw it.

    Returns how many messages were changed.
    """
    later = dropwhile(lambda message: message["role"] != "assistant", messages)
    moved = [message for message in later if message["role"] == "system"]
    for message in moved:
        message["role"] = "user"
    return len(moved)


def _opens_with_question(messages: list[Message]) -> bool:
    return next((message["role"] for message in messages if message["role"] != "system"), None) == "user"


def _add_question(turns: list[Turn], name: str | None, messages: list[Message]) -> bool:
    """An agent that was handed the conversation without a task gets the user's last words. False if there are none."""
    question = None
    for turn in turns:
        if turn.step_type == "user":
            question = turn.text
        elif turn.addressee == name and name and not turn.arguments and question:
            for message in messages:
                if message["role"] == "user" and message["content"] == turn.text:
                    message["content"] = question
                    break
        elif turn.agent_id == name and turn.step_type != "system" and question and not _opens_with_question(messages):
            first = next(position for position, message in enumerate(messages) if message["role"] != "system")
            messages.insert(first, {"role": "user", "content": question})
    return _opens_with_question(messages)
