"""How what a model said comes back in the input of a later call."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from otel_runtree.dialects.message import Message
from otel_runtree.tree.run import Run
from otel_runtree.tree.wording import same_or_quoted

# Room for a label such as `\nAssistant: ` between a prompt and the reply that was appended to it.
_LONGEST_SPEAKER_LABEL = 20


def match_keys(message: Message) -> Iterator[str]:
    """The keys by which a replay of the message may be recognised, the most specific first."""
    for call in message.calls:
        if call.id:
            yield f"\0{call.id}"
    if message.text:
        yield message.text
    for call in message.calls:
        if not call.id:
            yield f"\0\0{call.name}"


def is_loose_copy(message: Message, earlier: Message) -> bool:
    return message.role == earlier.role and same_or_quoted(message.text, earlier.text)


def are_out_of_order(llms: Sequence[Run]) -> bool:
    """True if a call replays what only a later one says. Under a coarse clock, their random ids decided the order."""
    first_said = {key: at for at, llm in reversed(list(enumerate(llms))) if llm.reply for key in match_keys(llm.reply)}
    for at, llm in enumerate(llms):
        replay = next((message for message in reversed(llm.inputs) if message.role == "assistant"), None)
        if replay and any(first_said.get(key, at) > at for key in match_keys(replay)):
            return True
    return False


def all_results(llm: Run, speaker: Run | None, last_results: list[Message]) -> list[Message]:
    """Some loops replay parallel calls one by one, each with its result."""
    if not speaker or len(last_results) >= len(speaker.requests):
        return last_results
    known = len(speaker.inputs)
    if not known or llm.inputs[:known] != speaker.inputs:
        return last_results
    return [message for message in llm.inputs[known:] if message.role == "tool"]


def added_to_prompt(last: Run, llm: Run) -> str | None:
    """A loop without messages grows one prompt: the last one, its reply, and then what is new."""
    if not (last.inputs and last.reply and last.reply.text and len(last.inputs) == len(llm.inputs)):
        return None
    before, prompt = last.inputs[-1].text, llm.inputs[-1].text
    if not before or not prompt.startswith(before):
        return None
    label, reply, rest = prompt[len(before) :].partition(last.reply.text)
    return rest.strip() if reply and rest[:1] in "\r\n" and len(label) <= _LONGEST_SPEAKER_LABEL else None
