"""An item's turns as a program wants them: calls with their results, and chat messages in OpenAI's form.

In the user's chat a sub-agent is a call, whose result is its answer, and an agent that was handed the conversation
speaks in it. In an agent's own chat, its task is the user's message. Parallel calls share one assistant message, and a
call with no result is followed by an empty tool message. `[shown above]` stays if a turn that it quotes is missing.
"""

from __future__ import annotations

import json
import re
from typing import Any, NamedTuple

from msgspec.structs import replace

from otel_runtree.model.dialogue import aside_agents, sent_role, with_sent_texts, without_asides
from otel_runtree.model.item_parts import Agent, RunNode, ToolCall, Turn

Message = dict[str, Any]
_ARGUMENT_NAME = re.compile(r"([^\s\"=\[{][^=\"]*)=")
_REQUEST_ID = re.compile(r"(\w+):call\d+")


class _Conversation(NamedTuple):
    """The turns as they were sent, with or without the asides."""

    turns: list[Turn]
    runs: list[RunNode]
    calls: dict[int, ToolCall]
    owners: list[str | None]
    positions: dict[str | None, list[int]]
    """For each agent, the turns that it owns or that are addressed to it."""
    has_model_runs: bool


class Chats:
    """The chats of an item's agents. What they share is worked out once, so each costs only its own turns."""

    def __init__(self, turns: list[Turn], runs: list[RunNode], agents: list[Agent], main_agent: str | None) -> None:
        self._turns, self._runs = with_sent_texts(with_call_keys(turns, runs)), runs
        self._agents, self._main_agent = agents, main_agent
        self.aside_agents = aside_agents(self._turns)
        self._conversations: dict[bool, _Conversation] = {}

    def messages(self, agent: str | None, replayed: bool) -> list[Message]:
        """The chat that the agent's model had, or without an agent the one that the user had."""
        turns, runs, calls, owners, positions, with_model_runs = self._seen_by(agent)
        chat = _Chat(with_model_runs)
        hidden, handoffs = _delegated(turns, runs) if agent is None else (set(), set())
        for index in range(len(turns)) if agent is None else positions.get(agent, ()):
            turn = turns[index]
            if (turn.context and not replayed) or index in hidden:
                continue
            if agent in (None, owners[index]):
                chat.add(turn, calls.get(index), is_handoff=index in handoffs)
            elif not _only_queues(turn, turns[index + 1 : index + 2]):
                chat.add_task(turn)
        return chat.messages

    def tool_calls(self, agent: str | None, replayed: bool) -> list[ToolCall]:
        seen = self._seen_by(agent)
        return [
            call
            for index, call in seen.calls.items()
            if agent in (None, call.agent) and (replayed or not seen.turns[index].context)
        ]

    def _seen_by(self, agent: str | None) -> _Conversation:
        """Only an agent that does nothing else has its asides."""
        if (has_asides := agent in self.aside_agents) not in self._conversations:
            turns, runs = (self._turns, self._runs) if has_asides else without_asides(self._turns, self._runs)
            owners = _turn_owners(turns, runs, self._agents, self._main_agent)
            positions: dict[str | None, list[int]] = {}
            for index, turn in enumerate(turns):
                for name in {owners[index], turn.addressee}:
                    positions.setdefault(name, []).append(index)
            self._conversations[has_asides] = _Conversation(
                turns, runs, _calls(turns, runs), owners, positions, has_model_runs(runs)
            )
        return self._conversations[has_asides]


def with_call_keys(turns: list[Turn], runs: list[RunNode]) -> list[Turn]:
    """The turns, or if they have no call ids, copies with `call_id`, `arguments` and `requested_by` worked out."""
    if any(turn.call_id for turn in turns):
        return turns
    turns = [replace(turn) for turn in turns]
    model_calls = {run.span_id: run.id for run in runs if run.run_type == "llm"}
    waiting: dict[tuple[str | None, str | None], list[str]] = {}
    for index, turn in enumerate(turns):
        key = (turn.run_id, turn.tool if turn.context else None)
        if turn.step_type == "action":
            turn.call_id = f"call_{index}"
            turn.arguments = _arguments_in(turn.text) if turn.arguments is None else turn.arguments
            if asked := _REQUEST_ID.match(turn.turn_id or ""):
                turn.requested_by = turn.requested_by or model_calls.get(asked[1])
            waiting.setdefault(key, []).append(turn.call_id)
        elif turn.step_type in ("observation", "error") and waiting.get(key):
            turn.call_id = waiting[key].pop(0)
    return turns


def _arguments_in(text: str) -> Any:
    """The arguments of `name(city="Oslo", days=2)`, or None if the text has another form."""
    rest, named, unnamed = text.partition("(")[2].removesuffix(")"), {}, []
    if not text.endswith(")"):
        return None
    while rest:
        name = _ARGUMENT_NAME.match(rest)
        try:
            value, end = json.JSONDecoder().raw_decode(rest, name.end() if name else 0)
        except (ValueError, RecursionError):
            return None
        if name:
            named[name[1]] = value
        else:
            unnamed.append(value)
        rest = rest[end:].removeprefix(", ")
    return [*unnamed, *([named] if named else [])] if unnamed else named


def has_model_runs(runs: list[RunNode]) -> bool:
    return any(run.run_type == "llm" for run in runs)


def source_span(turn: Turn) -> str | None:
    """The span that a turn's id starts with. It tells replies apart where `detail="agents"` has folded their runs."""
    span_id, colon, _ = (turn.turn_id or "").partition(":")
    return span_id if colon else None


def _only_queues(call: Turn, following: list[Turn]) -> bool:
    """A call may only queue a job. The worker's real task is then the next turn, which starts the same run."""
    return any(
        not turn.context and (turn.addressee, turn.run_id) == (call.addressee, call.run_id) for turn in following
    )


def _calls(turns: list[Turn], runs: list[RunNode]) -> dict[int, ToolCall]:
    """Each call by the position of its action. In items without call ids, a result has the run of its call."""
    by_id = {run.id: run for run in runs}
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
                and (run := by_id.get(turn.run_id or ""))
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


def _turn_owners(
    turns: list[Turn], runs: list[RunNode], agents: list[Agent], main_agent: str | None
) -> list[str | None]:
    """The agent in whose chat each turn stands. A user's turn names none, so it is that of the run that it is in."""
    names = {agent.id for agent in agents}
    agent_of: dict[str | None, str | None] = {}
    for run in runs:
        is_agent = run.run_type == "chain" and run.name in names
        agent_of[run.id] = run.name if is_agent else agent_of.get(run.parent_id)
    return [turn.agent_id or agent_of.get(turn.run_id) or main_agent for turn in turns]


def _delegated(turns: list[Turn], runs: list[RunNode]) -> tuple[set[int], set[int]]:
    """The positions of the turns inside calls, and of the calls after which the caller never spoke again."""
    by_id = {run.id: run for run in runs}
    answered = {turn.call_id for turn in turns if turn.step_type != "action"} - {None}
    hidden: set[int] = set()
    handoffs: set[int] = set()
    for index, turn in enumerate(turns):
        run = by_id.get(turn.run_id or "")
        if turn.step_type != "action" or turn.context or index in hidden or not run or not (span := run.turn_range):
            continue
        following = next((later for later in turns[span[1] + 1 : span[1] + 2] if later.step_type != "user"), None)
        is_resumed = following is not None and not following.context and following.agent_id == turn.agent_id
        if turn.addressee and not is_resumed and turn.call_id not in answered:
            handoffs.add(index)
        # A call with no run of its own names the run around it, whose later turns are not inside the call.
        elif turn.addressee or run.run_type != "chain":
            hidden.update(range(index + 1, span[1] + 1))
    return hidden, handoffs


class _Chat:
    """What one model call said and asked for is one message, and the results of its calls follow it."""

    def __init__(self, has_model_runs: bool) -> None:
        self._has_model_runs = has_model_runs
        self.messages: list[Message] = []
        self._replies: dict[str | None, Message] = {}
        self._system_messages = 0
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
            if role := "user" if turn.step_type == "user" else sent_role(turn):
                # A template follows the turn of the question that it holds. The model saw only the template.
                last = self.messages[-1] if turn.origin == "prompt" and self.messages else {}
                if last.get("role") == role == "user" and last["content"] in turn.text:
                    self.messages.pop()
                self.messages.append({"role": role, "content": turn.text})
                self._system_messages += role == "system"
                # A result must follow its call, so no later call may join a reply from before this message.
                self._replies.clear()
            elif turn.step_type == "system":
                # Instructions may be shown after a task or a search, but the model was given them first.
                is_opening = all(message["role"] != "assistant" for message in self.messages)
                first, self._system_messages = self._system_messages, self._system_messages + 1
                self.messages.insert(
                    first if is_opening or not first else len(self.messages), {"role": "system", "content": turn.text}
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
        run_id = run_id if self._has_model_runs else source_span(turn) or run_id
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
