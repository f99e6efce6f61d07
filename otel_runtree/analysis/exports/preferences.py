"""A better and a worse run of one case as TRL's preference pair.

The two chats are walked together up to the first reply in which the model did something else:

    better   system v2   user   find(7)   "late"   refund(7)   "done"   "Refunded."
    worse    system v1   user   find(7)   "late"   "Please wait."

The prompt is the better chat up to there, so it has that run's instructions: a chosen reply then answers a prompt that
its model really had. `chosen` and `rejected` are the rest of each chat, because people judged the runs as wholes.
"""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from otel_runtree.analysis.diff.changes import CaseChange
from otel_runtree.analysis.diff.choices import CaseChoices, items_of
from otel_runtree.analysis.diff.outcomes import Outcome
from otel_runtree.analysis.exports.chat_forms import Chat, calls_in
from otel_runtree.analysis.exports.chats import ChatSource, ChatWriter
from otel_runtree.analysis.exports.runs import add_missing_keys
from otel_runtree.labels.preferences import Better
from otel_runtree.model.cases import words_digest
from otel_runtree.model.chat import Message
from otel_runtree.model.item import Item
from otel_runtree.model.jsontext import parsed
from otel_runtree.tree.sessions import join_session

_BETTER: dict[Outcome, Better] = {"broken": "first", "fixed": "second"}
_NO_CHOICE = "cases left out, since they have neither a choice nor opposite verdicts"
_NO_VERDICT = "cases left out, since only a score or a status tells their runs apart"
_NO_CHAT = "cases left out, since the runs have no agent in common that is asked and replies in both"
_OTHER_QUESTIONS = "cases left out, since the user says different things in the two runs"
_NO_OTHER_REPLY = "cases left out, since the runs do not give different replies to one prompt"
_OTHER_INSTRUCTIONS = "pairs whose runs had different instructions, where the prompt has the chosen run's"
_OTHER_RESULTS = "pairs whose runs first part ways at a tool's result, which may not be the model's doing"
_LATER_MESSAGES = "pairs that go on past a later message of the user, which TRL will train on too"


class _Reply(NamedTuple):
    position: int
    """In the chat's messages."""
    inputs: list[Message]
    """The messages between the previous reply and this one."""
    act: object
    """The calls, or else the words. As in `diff`, thoughts and the ids of calls make no difference."""


class PairWriter:
    def __init__(self, losses: Counter[str], *, agent: str | None = None, whole_replies: bool = False) -> None:
        self._losses, self._agent, self._whole_replies = losses, agent, whole_replies

    def lines(self, changes: Iterable[CaseChange], choices: CaseChoices) -> Iterator[dict[str, Any]]:
        """People's choices decide. A case without any gives a pair if people or a judge passed only one side."""
        for change in changes:
            if not (matchup := choices.matchup(change)):
                self._losses["cases left out, since only one side has them"] += 1
                continue
            better, source = matchup.choices.majority(), "choice"
            if better is None and change.outcome in _BETTER and change.source in ("person", "judge"):
                better, source = _BETTER[change.outcome], change.source
            if better is None:
                self._losses[_NO_VERDICT if change.outcome in _BETTER else _NO_CHOICE] += 1
            elif better == "equal":
                self._losses["cases left out, since people found the runs equal or were split"] += 1
            else:
                a, b = map(items_of, choices.sides, (matchup.a, matchup.b))
                if not (a and b):
                    self._losses["cases left out, since a run is no longer among the files"] += 1
                elif pair := self.pair(a, b) if better == "first" else self.pair(b, a):
                    yield pair | {"case_id": change.case, "source": source}
        self._losses["stale choices left out, since a run changed after the choosing"] += choices.stale

    def pair(self, chosen: Sequence[Item], rejected: Sequence[Item]) -> dict[str, Any] | None:
        """The pair from the first agent whose chats part ways at a reply, or else at a result."""
        better, worse = _as_one(chosen), _as_one(rejected)
        if _users_words(better) != _users_words(worse):
            self._losses[_OTHER_QUESTIONS] += 1
            return None
        found, reason = [], _NO_CHAT
        our_source, their_source = ChatSource(better), ChatSource(worse)
        for our_agent, their_agent in [(self._agent, self._agent)] if self._agent else _counterparts(better, worse):
            in_pair: Counter[str] = Counter()
            ours = self._chat(our_source, our_agent, in_pair)
            theirs = ours and self._chat(their_source, their_agent, in_pair, calls_in(ours["messages"]))
            if ours and theirs:
                reason = _NO_OTHER_REPLY
                found += [(pair | {"agent": our_agent}, in_pair)] if (pair := _pair(ours, theirs, in_pair)) else []
        if not found:
            self._losses[reason] += 1
            return None
        pair, in_pair = min(found, key=lambda candidate: candidate[1][_OTHER_RESULTS])
        self._losses.update(in_pair)
        return pair | {"chosen_ids": [item.id for item in chosen], "rejected_ids": [item.id for item in rejected]}

    def _chat(
        self, source: ChatSource, agent: str | None, losses: Counter[str], order: Sequence[Message] = ()
    ) -> Chat | None:
        """Calls that were asked for at once are put in the given order, since theirs makes no difference."""
        writer = ChatWriter(losses, for_trl=True, agent=agent, with_history=True, whole_replies=self._whole_replies)
        for name, messages in writer.messages(source):
            return writer.in_form(_with_calls_in(order, messages), source.tools[name])
        return None


def _act(call: Message) -> tuple[str, str]:
    """The tool and its arguments, whatever the order of their keys."""
    return call["function"]["name"], json.dumps(parsed(call["function"]["arguments"]), sort_keys=True)


def _with_calls_in(order: Sequence[Message], messages: list[Message]) -> list[Message]:
    ranks = {act: rank for rank, act in enumerate(dict.fromkeys(map(_act, order)))}
    results = {message["tool_call_id"]: message for message in messages if message["role"] == "tool"}
    ordered = []
    for message in messages:
        if calls := message.get("tool_calls"):
            calls = sorted(calls, key=lambda call: ranks.get(_act(call), len(ranks)))
            ordered += [message | {"tool_calls": calls}, *(results[call["id"]] for call in calls)]
        elif message["role"] != "tool":
            ordered.append(message)
    return ordered


def _as_one(items: Sequence[Item]) -> Item:
    for item in items:
        add_missing_keys(item)
    return items[0] if len(items) == 1 else join_session("", items)


def _users_words(item: Item) -> list[bytes]:
    return [words_digest(turn.text) for turn in item.conversation if turn.step_type == "user" and not turn.aside]


def _counterparts(better: Item, worse: Item) -> Iterator[tuple[str | None, str | None]]:
    """Agents are paired by name. The first ones are also paired if a change of name is all that can explain them."""
    ours, theirs = _agent_names(better), _agent_names(worse)
    if ours[0] not in theirs and theirs[0] not in ours:
        yield ours[0], theirs[0]
    shared = set(theirs)
    yield from ((name, name) for name in ours if name in shared)


def _agent_names(item: Item) -> list[str | None]:
    speakers = (turn.agent_id for turn in item.conversation if turn.agent_id and not turn.aside)
    return [*dict.fromkeys(speakers)] or [None]


def _pair(better: Chat, worse: Chat, losses: Counter[str]) -> dict[str, Any] | None:
    """None if the model does the same in both chats."""
    ours, theirs = _replies(better["messages"]), _replies(worse["messages"])
    has_other_instructions = has_other_results = False
    our_start, their_start = ours[0].position, theirs[0].position
    for our, their in zip(ours, theirs, strict=False):
        # The prompt must be common to both, so it ends before a call whose results differ.
        has_other_results |= _results(our) != _results(their)
        # A prompt must end in a user's message or a result, so a reply that follows a reply cannot start the rest.
        if our.inputs and their.inputs and not has_other_results:
            our_start, their_start = our.position, their.position
            # The user's own words are the same, so the application wrote whatever else differs here.
            has_other_instructions |= _texts(our) != _texts(their)
        if our.act != their.act:
            break
    else:
        return None
    prompt = better["messages"][:our_start]
    chosen, rejected = _without_common_end(better["messages"][our_start:], worse["messages"][their_start:])
    losses[_OTHER_INSTRUCTIONS] += has_other_instructions
    losses[_OTHER_RESULTS] += has_other_results
    losses[_LATER_MESSAGES] += any(message["role"] == "user" for message in (*chosen, *rejected))
    # A call of a tool that the prompt does not offer would be rejected for that alone.
    offered = better.get("tools", [])
    lacking = {call["function"]["name"] for call in calls_in(rejected)}
    lacking -= {tool["function"]["name"] for tool in offered}
    tools = [*offered, *(tool for tool in worse.get("tools", ()) if tool["function"]["name"] in lacking)]
    return {"prompt": prompt, "chosen": chosen, "rejected": rejected} | ({"tools": tools} if tools else {})


def _replies(messages: list[Message]) -> list[_Reply]:
    replies, start = [], 0
    for position, message in enumerate(messages):
        if message["role"] == "assistant":
            calls = [call["function"] for call in message.get("tool_calls", ())]
            replies.append(_Reply(position, messages[start:position], calls or message["content"].split()))
            start = position + 1
    return replies


def _results(reply: _Reply) -> list[str]:
    return [message["content"] for message in reply.inputs if message["role"] == "tool"]


def _texts(reply: _Reply) -> list[str]:
    return [message["content"] for message in reply.inputs if message["role"] != "tool"]


def _without_common_end(chosen: list[Message], rejected: list[Message]) -> tuple[list[Message], list[Message]]:
    """Leave out the last exchanges with the user, as long as the model does the same in them on both sides."""
    ours, theirs = _replies(chosen), _replies(rejected)
    while ours and theirs and ours[-1].act == theirs[-1].act:
        our, their = ours.pop(), theirs.pop()
        if ours and theirs and _texts(our) and _texts(their):
            chosen, rejected = chosen[: ours[-1].position + 1], rejected[: theirs[-1].position + 1]
    return chosen, rejected
