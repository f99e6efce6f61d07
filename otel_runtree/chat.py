"""An item's turns as a program wants them: calls with their results, and chat messages in OpenAI's form."""

from __future__ import annotations

import json
from typing import Any

from otel_runtree.item import Item, ToolCall, Turn

Message = dict[str, Any]


def tool_calls(item: Item, agent: str | None, replayed: bool) -> list[ToolCall]:
    _check_agent(item, agent)
    calls = _calls(item)
    return [
        call
        for index, call in calls.items()
        if agent in (None, call.agent) and (replayed or not item.conversation[index].context)
    ]


def messages(item: Item, agent: str | None, replayed: bool) -> list[Message]:
    _check_agent(item, agent)
    turns, calls, chat = item.conversation, _calls(item), _Chat()
    owners = _owners(item)
    hidden, handoffs = _delegated(item) if agent is None else (set(), set())
    for index, turn in enumerate(turns):
        if (turn.context and not replayed) or index in hidden:
            continue
        if agent in (None, owners[index]):
            chat.add(turn, calls.get(index), is_handoff=index in handoffs)
        elif turn.addressee == agent:
            chat.add_task(turn)
    return chat.messages


def _check_agent(item: Item, agent: str | None) -> None:
    """A misspelt name would give an empty list, on which a test might well pass."""
    names = [one.id for one in item.agents]
    if agent is not None and agent not in names and all(turn.agent_id != agent for turn in item.conversation):
        raise ValueError(f"item {item.id} has no agent {agent!r}; its agents are {names}")


def _calls(item: Item) -> dict[int, ToolCall]:
    """Each call by the position of its action. In items without call ids, a result has the run of its call."""
    turns, runs = item.conversation, {run.id: run for run in item.run_tree}
    calls: dict[int, ToolCall] = {}
    waiting: dict[tuple[str | None, ...], list[ToolCall]] = {}
    for index, turn in enumerate(turns):
        key = (turn.call_id,) if turn.call_id else (turn.run_id, turn.tool if turn.context else None)
        if turn.step_type == "action":
            name = turn.tool or turn.text.partition("(")[0]
            call = calls[index] = ToolCall(turn.call_id or f"call_{index}", name, turn.arguments, agent=turn.agent_id)
            waiting.setdefault(key, []).append(call)
            if (
                not turn.context
                and (run := runs.get(turn.run_id or ""))
                and (turn.addressee or run.run_type != "chain")
            ):
                call.failed = run.status == "error"
                # A result that only repeats the last thing said inside the call has no turn of its own.
                last = turns[run.turn_range[1]] if run.turn_range and run.turn_range[1] > index else None
                call.result = last.text if last and last.step_type in ("answer", "observation", "error") else None
        elif turn.step_type in ("observation", "error") and waiting.get(key):
            call = waiting[key].pop(0)
            call.result, call.failed = turn.text, turn.step_type == "error"
    return calls


def _owners(item: Item) -> list[str | None]:
    """The agent in whose chat each turn stands. A user's turn names none, so it is that of the run that it is in."""
    names = {agent.id for agent in item.agents}
    agent_of: dict[str | None, str | None] = {}
    for run in item.run_tree:
        is_agent = run.run_type == "chain" and run.name in names
        agent_of[run.id] = run.name if is_agent else agent_of.get(run.parent_id)
    return [turn.agent_id or agent_of.get(turn.run_id) or item.agent_name for turn in item.conversation]


def _delegated(item: Item) -> tuple[set[int], set[int]]:
    """The positions of the turns inside calls, and of the calls after which the caller never had the word again."""
    turns, ranges = item.conversation, {run.id: run.turn_range for run in item.run_tree}
    answered = {turn.call_id for turn in turns if turn.step_type != "action"} - {None}
    hidden: set[int] = set()
    handoffs: set[int] = set()
    for index, turn in enumerate(turns):
        if turn.step_type != "action" or turn.context or index in hidden or not (span := ranges.get(turn.run_id or "")):
            continue
        following = next((one for one in turns[span[1] + 1 : span[1] + 2] if one.step_type != "user"), None)
        is_resumed = following is not None and not following.context and following.agent_id == turn.agent_id
        if turn.addressee and not is_resumed and turn.call_id not in answered:
            handoffs.add(index)
        elif turn.addressee or turn.call_id:
            hidden.update(range(index + 1, span[1] + 1))
    return hidden, handoffs


class _Chat:
    """What one model call said and asked for is one message, and the results of its calls follow it."""

    def __init__(self) -> None:
        self.messages: list[Message] = []
        self._replies: dict[str | None, Message] = {}
        self._replay: Message | None = None
        """The replayed reply that the next replayed call belongs to."""

    def add(self, turn: Turn, call: ToolCall | None, *, is_handoff: bool) -> None:
        if call:
            arguments = json.dumps({} if call.arguments is None else call.arguments, ensure_ascii=False)
            asked = {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": arguments}}
            self._reply(turn, turn.requested_by).setdefault("tool_calls", []).append(asked)
            result = "" if is_handoff else call.result or ""
            self.messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
        elif turn.step_type in ("thought", "answer"):
            key = "reasoning_content" if (turn.turn_id or "").endswith(":reasoning") else "content"
            reply = self._reply(turn, turn.run_id, is_text=True)
            reply[key] = f"{reply[key]}\n\n{turn.text}" if reply.get(key) else turn.text
        else:
            self._replay = None
            if turn.step_type == "user":
                self.messages.append({"role": "user", "content": turn.text})
            elif turn.step_type == "system":
                # A sub-agent's instructions are told after its task, but its model was given them first.
                is_opening = all(message["role"] != "assistant" for message in self.messages)
                first = sum(message["role"] == "system" for message in self.messages)
                self.messages.insert(
                    first if is_opening else len(self.messages), {"role": "system", "content": turn.text}
                )

    def add_task(self, delegation: Turn) -> None:
        """To a sub-agent, the call that started it is the user's message."""
        given = delegation.arguments
        values = list(given.values()) if isinstance(given, dict) else given if isinstance(given, list) else [given]
        if len(values) == 1 and isinstance(values[0], str):
            text = values[0]
        else:
            text = json.dumps(given, ensure_ascii=False) if given else delegation.text
        self.messages.append({"role": "user", "content": text})

    def _reply(self, turn: Turn, run_id: str | None, *, is_text: bool = False) -> Message:
        reply = self._replay if turn.context else self._replies.get(run_id) if run_id else None
        # Words that come after a call's result, or after anything else, are a new message.
        if reply is None or (is_text and reply is not self.messages[-1]):
            reply = {"role": "assistant", "content": ""}
            self.messages.append(reply)
        if turn.context:
            self._replay = reply
        else:
            self._replay, self._replies[run_id] = None, reply
        return reply
