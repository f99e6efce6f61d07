"""Chats for fine-tuning, in OpenAI's form and in TRL's: one for each agent of an item."""

from __future__ import annotations

from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from itertools import dropwhile, takewhile
from typing import Any, NamedTuple

from otel_runtree.analysis.exports.chat_forms import AFTER_LAST_REPLY, Chat, calls_in, openai_chat, trl_chat
from otel_runtree.analysis.exports.runs import UNKNOWN_ARGUMENTS, lacks_arguments, offered_tools
from otel_runtree.model.chat import Chats, Message
from otel_runtree.model.dialogue import with_sent_texts
from otel_runtree.model.item import Item
from otel_runtree.model.item_parts import QUOTE_MARK, Turn


class _AgentTurn(NamedTuple):
    turn: Turn
    question: str | None
    """The user's last words before the turn."""


class _Turns(NamedTuple):
    by_agent: defaultdict[str | None, list[_AgentTurn]]
    """The turns that each agent speaks or is addressed by."""
    scripted: set[str]
    """The texts that the application wrote in the assistant's role."""

    @classmethod
    def of(cls, turns: list[Turn]) -> _Turns:
        by_agent, question = defaultdict(list), None
        for turn in turns:
            if turn.step_type == "user":
                question = turn.text
                continue
            for name in {turn.agent_id, turn.addressee or turn.agent_id}:
                by_agent[name].append(_AgentTurn(turn, question))
        return cls(by_agent, {turn.text for turn in turns if turn.sent_as == "assistant"})


class ChatSource:
    """What the chats of one item share. It is worked out once, since an item may have thousands of agents."""

    def __init__(self, item: Item) -> None:
        turns = with_sent_texts(item.conversation)
        speakers = (turn.agent_id for turn in turns if turn.agent_id)
        self.names = dict.fromkeys([*(agent.id for agent in item.agents), *speakers])
        self.chats = Chats(item.conversation, item.run_tree, item.agents, item.agent_name)
        self.tools = offered_tools(item)
        self.aside_turns = Counter(turn.agent_id for turn in turns if turn.aside)
        self.dialogue, self.with_asides = _Turns.of([turn for turn in turns if not turn.aside]), _Turns.of(turns)


class ChatWriter:
    def __init__(
        self, losses: Counter[str], *, for_trl: bool, agent: str | None, with_history: bool, whole_replies: bool = False
    ) -> None:
        self._losses, self._for_trl, self._agent = losses, for_trl, agent
        self._with_history, self._whole_replies = with_history, whole_replies

    def lines(self, item: Item) -> Iterator[dict[str, Any]]:
        source = ChatSource(item)
        for name, messages in self.messages(source):
            chat = self.in_form(messages, source.tools[name])
            # TRL passes over columns that it does not know, and OpenAI refuses them.
            yield {**chat, "item_id": item.id, "agent": name} if self._for_trl else {**chat}

    def messages(self, source: ChatSource) -> Iterator[tuple[str | None, list[Message]]]:
        """Each chosen agent's name and messages, up to its last reply and that reply's results."""
        aside_agents, names = source.chats.aside_agents, list[str | None]()
        if self._agent is None:
            names += [name for name in source.names if name not in aside_agents] or [None]
        elif self._agent in source.names:
            names.append(self._agent)
        else:
            self._losses["items left out, since they do not have that agent"] += 1
        if not (has_asides := self._agent in aside_agents):
            left_out = source.aside_turns.total() if self._agent is None else source.aside_turns[self._agent]
            self._losses["turns of asides left out, such as a summariser's or a guard's"] += left_out
        turns = source.with_asides if has_asides else source.dialogue
        for name in names:
            if messages := self._messages(source.chats, turns, name):
                self._count_turns(turns.by_agent[name], name, messages)
                yield name, messages

    def in_form(self, messages: list[Message], tools: list[dict[str, Any]]) -> Chat:
        """The messages and tools as this writer's format wants them. Neither argument is changed."""
        if self._for_trl:
            return trl_chat(messages, tools, self._losses, whole_replies=self._whole_replies)
        return openai_chat(messages, tools, self._losses)

    def _messages(self, chats: Chats, turns: _Turns, name: str | None) -> list[Message]:
        scripted = turns.scripted
        own, with_history = chats.messages(name, replayed=False), chats.messages(name, replayed=True)
        moved_in_own, moved_in_history = _open_with_system(own, scripted), _open_with_system(with_history, scripted)
        # A run that carries on from an earlier trace, as after an approval, has its question only in the history.
        messages = with_history if self._with_history or not _opens_with_question(own) else own
        left_out = len(with_history) - len(messages)
        replies = _replies(messages, scripted)
        replayed = len(replies) - len(_replies(own, scripted))
        if len(replies) == replayed:
            self._losses["chats left out, since the agent says nothing in them"] += 1
            return []
        if not _add_question(turns.by_agent[name], name, messages):
            self._losses["chats left out, since no question was recorded"] += 1
            return []
        self._losses["replayed messages left out (--by session or --with-history keeps them)"] += left_out
        self._losses[
            "opening messages that the application wrote as the assistant's, which became system messages"
        ] += moved_in_own if messages is own else moved_in_history
        end = next(position for position, message in enumerate(messages, 1) if message is replies[-1])
        results = [message for message in messages[end:] if message["role"] == "tool"]
        self._losses[AFTER_LAST_REPLY] += len(messages) - end - len(results)
        messages[end:] = results
        self._losses[f"messages in which {QUOTE_MARK} could not be filled in"] += sum(
            message["role"] in ("system", "user") and QUOTE_MARK in message["content"] for message in messages
        )
        self._losses["instructions after a chat's opening, which became user messages"] += _move_instructions(messages)
        by_application = [message for message in messages if _is_scripted(message, scripted)]
        if self._for_trl:
            self._losses["replayed replies kept as context, which TRL will train on too"] += replayed
            self._losses["replies that the application wrote, which TRL will train on too"] += len(by_application)
        else:
            for reply in (*replies[:replayed], *by_application):
                reply["weight"] = 0
        return messages

    def _count_turns(self, turns: list[_AgentTurn], name: str | None, messages: list[Message]) -> None:
        called = {call["id"] for call in calls_in(messages)}
        for turn, _ in turns:
            if name not in (None, turn.agent_id) or turn.context:
                continue
            if turn.call_id in called:
                self._losses[UNKNOWN_ARGUMENTS] += lacks_arguments(turn)
            elif turn.step_type == "error" and not turn.call_id:
                self._losses["failures of a model call or an agent, for which a chat has no message"] += 1


def _is_scripted(message: Message, scripted: set[str]) -> bool:
    return message["content"] in scripted and message == {"role": "assistant", "content": message["content"]}


def _replies(messages: list[Message], scripted: set[str]) -> list[Message]:
    """What the model said."""
    return [message for message in messages if message["role"] == "assistant" and not _is_scripted(message, scripted)]


def _open_with_system(messages: list[Message], scripted: set[str]) -> int:
    """Chat templates refuse an assistant before the first question, so a summary there becomes a system message.

    Returns how many messages were changed.
    """
    opening = takewhile(lambda message: message["role"] == "system" or _is_scripted(message, scripted), messages)
    moved = [message for message in opening if message["role"] != "system"]
    for message in moved:
        message["role"] = "system"
    return len(moved)


def _move_instructions(messages: list[Message]) -> int:
    """Chat templates refuse or drop a later system message. It keeps its place, since earlier replies never saw it.

    Returns how many messages were changed.
    """
    later = dropwhile(lambda message: message["role"] == "system", messages)
    moved = [message for message in later if message["role"] == "system"]
    for message in moved:
        message["role"] = "user"
    return len(moved)


def _opens_with_question(messages: list[Message]) -> bool:
    return next((message["role"] for message in messages if message["role"] != "system"), None) == "user"


def _add_question(turns: list[_AgentTurn], name: str | None, messages: list[Message]) -> bool:
    """An agent that was handed the conversation without a task gets the user's last words. False if there are none."""
    tasks: defaultdict[str, deque[Message]] = defaultdict(deque)
    for message in messages:
        if message["role"] == "user":
            tasks[message["content"]].append(message)
    for turn, question in turns:
        if turn.addressee == name and name and not turn.arguments and question:
            if tasks[turn.text]:
                tasks[turn.text].popleft()["content"] = question
        elif turn.agent_id == name and turn.step_type != "system" and question and not _opens_with_question(messages):
            first = next(position for position, message in enumerate(messages) if message["role"] != "system")
            messages.insert(first, {"role": "user", "content": question})
    return _opens_with_question(messages)
