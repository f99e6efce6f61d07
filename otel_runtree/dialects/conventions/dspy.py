"""DSPy puts every value between field markers, and ends each prompt with directions of its own."""

from __future__ import annotations

import re

from msgspec.structs import replace

from otel_runtree.dialects.dialect import Dialect, Key
from otel_runtree.dialects.facts import SpanFacts
from otel_runtree.dialects.message import Message

_SCOPE = "openinference.instrumentation.dspy"
_MARKER = re.compile(r"^\[\[ ## (\w+) ## \]\]$", re.MULTILINE)
_DIRECTIONS = "Respond with the corresponding output fields"
_BOOKKEEPING = ("completed", "turn_budget")


def _plain(message: Message) -> Message:
    if message.role == "tool" or "[[ ## " not in message.text:
        return message
    before, *pieces = _MARKER.split(message.text.partition(_DIRECTIONS)[0])
    fields = {name: text.strip() for name, text in zip(pieces[::2], pieces[1::2], strict=True)}
    said = {name: text for name, text in fields.items() if text and name not in _BOOKKEEPING}
    lines = said.values() if len(said) == 1 else (f"{name}: {text}" for name, text in said.items())
    return replace(message, text="\n".join([before, *lines]).strip())


def _rewrite(facts: SpanFacts) -> SpanFacts:
    inputs = [message for message in map(_plain, facts.inputs) if message.text or message.role != "user"]
    return replace(facts, inputs=inputs, reply=facts.reply and _plain(facts.reply))


DIALECT = Dialect(
    "dspy",
    fields={"output_tools": [Key("openinference.span.kind", lambda _: ["submit"], scope=_SCOPE)]},
    scopes=(_SCOPE,),
    rewrite=_rewrite,
    signature="[[ ## completed ## ]]",
)
