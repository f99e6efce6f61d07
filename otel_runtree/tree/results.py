"""What a call gave back, and the ways in which loops and frameworks repeat that in other messages."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence

from otel_runtree.dialects.message import Message
from otel_runtree.dialects.payload import decoded
from otel_runtree.dialects.reader import FieldReader
from otel_runtree.model.item_parts import EMPTY_RESULT, Turn
from otel_runtree.tree.run import Run
from otel_runtree.tree.wording import (
    argument_values,
    is_distinctive,
    is_dump,
    quotes,
    restates,
    stands_alone,
    without_spaces,
)

# How much a framework may put around a result that it passes on as a user message, such as "Observation:".
_LONGEST_LABEL = 120
_CLOSING_TAG = re.compile(r"</\w{1,40}>\s*\Z")


def result_of(run: Run) -> Message | None:
    """What a call gave back: its span's copy, unless that is a dump and the model was given something plainer."""
    own, read = run.result, run.request.result if run.request else None
    if not (own and own.text):
        return read or own
    if not (read and read.text) or read.text == own.text:
        return own
    # An instrumentation may join the results of several calls into one message.
    is_plainer = (
        is_dump(own.text) and not is_dump(read.text) and without_spaces(own.text) not in without_spaces(read.text)
    )
    return read if is_plainer or not has_a_value(own.text) else own


def has_a_value(result: str) -> bool:
    return result not in ("", "null", "None")


def _whole_text(run: Run, result: Message) -> str:
    """An object with one key such as `result` is the tool's own data, unless something shows it to be an envelope."""
    if not result.verbatim or run.kind == "agent":
        return result.text
    request = run.request
    copies = (run.result, request.result if request else None)
    is_bare_elsewhere = any(copy and not copy.verbatim and copy.text == result.text for copy in copies)
    witnesses = [
        *run.spans,
        *(request.read_by.spans if request and request.read_by and request.result and request.result.verbatim else ()),
    ]
    is_envelope = run.result_is_wrapped or any(facts.fields.get("wraps_results") for facts in witnesses)
    return result.text if is_bare_elsewhere or is_envelope else result.verbatim


def shown_result(run: Run) -> str:
    if run.kind == "retriever" and (documents := run.first(FieldReader.documents)):
        return "\n\n".join(f"[{number}] {text}" for number, text in enumerate(documents, 1))
    result = result_of(run)
    return EMPTY_RESULT if run.result_is_empty else _whole_text(run, result) if result else ""


def repeats_turn(result: str, last: Turn) -> bool:
    """Whether a call's result is only the last thing said inside it: an agent's answer, or an inner call's result."""
    if result == last.text or last.step_type != "answer":
        return result == last.text
    if is_dump(result):
        # A stream that was handed on is recorded as the address of its generator.
        if "<generator object " in result or "<async_generator object " in result:
            return True
        # A framework's dump of the whole run holds the answer, but a tool's own data may hold an "ok" by chance.
        values = argument_values(decoded(result))
        return quotes(result, last.text) if is_distinctive(last.text) or len(values) == 1 else quotes(last.text, result)
    return restates(last.text, result) or (
        restates(result, last.text) and len(result) - len(last.text) <= _LONGEST_LABEL
    )


def relays_results(llm: Run, text: str, results: Sequence[str], tools: Collection[str]) -> bool:
    """True if a user message is only the latest results, which a loop without tool messages passes on in this way."""
    previous = llm.previous
    if (
        not results
        or llm.stated("messages_are_new")
        or (previous and any(request.result for request in previous.requests))
    ):
        return False
    if previous and any(mentions(previous, name) for name in tools):
        # The model asked for the tool in prose, so the next message is the result, perhaps with directions.
        relayed = [
            result for result in results if restates(text, result) or text.removesuffix(".").endswith(f" {result}")
        ]
    else:
        # A user may quote a result too, and then has more to say after it.
        relayed = [result for result in results if stands_alone(text, result)]
        if not _without_closers(text).endswith(tuple(map(_without_closers, relayed))):
            return False
    return bool(relayed) and len(text) - sum(map(len, relayed)) <= _LONGEST_LABEL * len(relayed)


def _without_closers(text: str) -> str:
    return _CLOSING_TAG.sub("", text).rstrip(" \n.`\"')]}")


def mentions(llm: Run, tool_name: str) -> bool:
    return bool(llm.reply and quotes(llm.reply.text, tool_name))
