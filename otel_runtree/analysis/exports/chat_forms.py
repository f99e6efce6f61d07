"""Fits a list of chat messages to what OpenAI's fine-tuning format allows, or to what TRL's chat templates render."""

from __future__ import annotations

import hashlib
import json
import re
from collections import Counter, defaultdict, deque
from collections.abc import Iterable
from copy import deepcopy
from typing import Any, NotRequired, TypedDict

from otel_runtree.analysis.exports.runs import UNNAMED_ARGUMENTS
from otel_runtree.model.chat import Message

AFTER_LAST_REPLY = "messages after a chat's last reply left out"

# OpenAI allows only letters, digits, `_` and `-` in the name of a function, and limits names and call ids in length.
_NOT_IN_NAMES, _LONGEST_NAME, _LONGEST_CALL_ID = re.compile(r"[^a-zA-Z0-9_-]"), 64, 40
# This many hexadecimal digits of a hash keep apart two names or ids that were changed to the same text.
_HASH_DIGITS = 12


class Chat(TypedDict):
    messages: list[Message]
    tools: NotRequired[list[dict[str, Any]]]


def openai_chat(messages: list[Message], tools: list[dict[str, Any]], losses: Counter[str]) -> Chat:
    messages, tools = _with_parsed_arguments(messages, losses), deepcopy(tools)
    chat, calls = _chat(messages, tools, losses), calls_in(messages)
    for message in messages:
        if message.pop("reasoning_content", None):
            losses["replies whose reasoning was left out, since the format has no place for it"] += 1
        if message["role"] == "tool":
            message["tool_call_id"] = _allowed_id(message["tool_call_id"])
    for call in calls:
        losses["call ids shortened to the length that OpenAI allows"] += len(call["id"]) > _LONGEST_CALL_ID
        call["id"] = _allowed_id(call["id"])
        call["function"]["arguments"] = json.dumps(call["function"]["arguments"], ensure_ascii=False)
    functions = [tool["function"] for tool in (*calls, *tools)]
    allowed = _allowed_names({function["name"] for function in functions})
    for function in functions:
        name = function["name"]
        losses["tool names changed to the characters that OpenAI allows"] += allowed[name] != name
        function["name"] = allowed[name]
    return chat


def trl_chat(
    messages: list[Message], tools: list[dict[str, Any]], losses: Counter[str], *, whole_replies: bool = False
) -> Chat:
    """A chat that every template with tools renders. `whole_replies` is for those that take parallel calls."""
    fitted: list[Message] = []
    for message, results in _with_results(_with_parsed_arguments(messages, losses)):
        if results and not whole_replies:
            fitted += _one_call_each(message, results, losses)
        elif message["role"] in ("system", "user") and fitted and fitted[-1]["role"] == message["role"]:
            # Templates refuse or drop a second system message, and some want the user and the assistant to alternate.
            losses["system or user messages joined to the one before them"] += 1
            fitted[-1]["content"] += f"\n\n{message['content']}"
        else:
            fitted += [message, *results]
    return _chat(fitted, tools, losses)


def _chat(messages: list[Message], tools: list[dict[str, Any]], losses: Counter[str]) -> Chat:
    while messages and messages[-1]["role"] == "tool":
        losses[AFTER_LAST_REPLY] += 1
        messages.pop()
    undefined = {call["function"]["name"] for call in calls_in(messages)} - {tool["function"]["name"] for tool in tools}
    losses["chats that call a tool whose definition was not recorded"] += bool(undefined)
    return {"messages": messages, "tools": tools} if tools else {"messages": messages}


def calls_in(messages: Iterable[Message]) -> list[dict[str, Any]]:
    return [call for message in messages for call in message.get("tool_calls", ())]


def _with_parsed_arguments(messages: list[Message], losses: Counter[str]) -> list[Message]:
    """A copy in which each call's arguments are an object."""
    messages = deepcopy(messages)
    for function in (call["function"] for call in calls_in(messages)):
        if not isinstance(arguments := json.loads(function["arguments"]), dict):
            losses[UNNAMED_ARGUMENTS] += 1
            arguments = {"input": arguments}
        function["arguments"] = arguments
    return messages


def _with_results(messages: list[Message]) -> list[tuple[Message, list[Message]]]:
    """Each message that is not a result, with the results of its calls in order, each named after its tool."""
    waiting: defaultdict[str, deque[Message]] = defaultdict(deque)
    for message in messages:
        if message["role"] == "tool":
            waiting[message["tool_call_id"]].append(message)
    return [
        (message, [waiting[call["id"]].popleft() | {"name": call["function"]["name"]} for call in calls_in([message])])
        for message in messages
        if message["role"] != "tool"
    ]


def _one_call_each(reply: Message, results: list[Message], losses: Counter[str]) -> list[Message]:
    """A message for each call of the reply, followed by its result. The reply's words stay with the first.

    Llama's templates refuse several calls in a message. gpt-oss's keeps the first, and credits it with all results.
    """
    first, *others = reply["tool_calls"]
    losses["replies whose parallel calls were put one after another (--parallel-calls keeps them)"] += bool(others)
    if reply["content"] and reply.get("reasoning_content"):
        # gpt-oss's template refuses a call that has both.
        losses["words beside a call that were added to its reasoning (--parallel-calls keeps them apart)"] += 1
        reply = reply | {"content": "", "reasoning_content": f"{reply['reasoning_content']}\n\n{reply['content']}"}
    # As a message of their own, the words would teach a model to end its turn where it should call the tool.
    losses["replies with words beside a call, which some templates omit, such as gpt-oss's and Llama's"] += bool(
        reply["content"]
    )
    replies = [reply | {"tool_calls": [first]}]
    replies += [{"role": "assistant", "content": "", "tool_calls": [call]} for call in others]
    return [message for pair in zip(replies, results, strict=True) for message in pair]


def _allowed_id(call_id: str) -> str:
    return call_id if len(call_id) <= _LONGEST_CALL_ID else _with_hash(call_id, call_id, _LONGEST_CALL_ID)


def _allowed_names(names: set[str]) -> dict[str, str]:
    allowed = {name: _NOT_IN_NAMES.sub("_", name)[:_LONGEST_NAME] for name in names}
    uses = Counter(allowed.values())
    return {
        name: new if new == name or uses[new] == 1 else _with_hash(new, name, _LONGEST_NAME)
        for name, new in allowed.items()
    }


def _with_hash(text: str, original: str, longest: int) -> str:
    digest = hashlib.sha256(original.encode(errors="surrogatepass")).hexdigest()[:_HASH_DIGITS]
    return f"{text[: longest - _HASH_DIGITS - 1]}_{digest}"
