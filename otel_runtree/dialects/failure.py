"""Whether a span failed or only paused, and the failure's message without its traceback."""

from __future__ import annotations

import re

from otel_runtree.dialects.reprs import value_in
from otel_runtree.dialects.values import text_or_none
from otel_runtree.model.span import Span

# Exceptions that frameworks raise to wait for a person (LangGraph, Pydantic AI, LlamaIndex).
PAUSE = re.compile(r"(?:\w+\.)*(?:GraphInterrupt|NodeInterrupt|ApprovalRequired|CallDeferred|WaitingForEvent)\b")
# LangGraph's jump to another graph, and the end of a generator or of a stream that its reader closed.
NORMAL_EXIT = re.compile(r"(?:\w+\.)*(?:ParentCommand|GeneratorExit|Stop(?:Async)?Iteration)\b(?! \w)")
CANCELLATION = re.compile(
    r"(?:\w+\.)*(?:Cancell?edError|AbortError|CancellationException|OperationCanceledException)\b(?! \w)"
    r"|context canceled$"
)
_TRACEBACK = "Traceback (most recent call last):"
_STACK_FRAME = re.compile(r"\n[ \t]{1,16}at \S.*")
_PYTHON_FRAMES = re.compile(rf"{re.escape(_TRACEBACK)}(?:\n[ \t].*|\n(?=\n|$))*+\n?")
# Haystack's and smolagents' messages start by spelling the call out again.
_RESTATED_CALL = re.compile(
    r"^(?:Failed to invoke Tool `[^`]*` with parameters|Error executing tool '[^']*' with arguments) "
    r"\{.*?\}(?:\. Error)?: "
)
_REPR = re.compile(r"[A-Z]\w*\((('|\").*\2),?\)", re.DOTALL)
_FAILURE = re.compile(
    r"(?:tool )?error:|(?:error|an error occurred while) (?:executing|running|calling|invoking|parsing) ", re.IGNORECASE
)
# How validation libraries and agents' loops tell a model that its call was not carried out.
_REJECTION = re.compile(
    r"(?i)(?:\w*error: )?(?:\d+ validation errors?\b|validation feedback:|unknown tool\b"
    r"|(?:tool|function) \W?[\w.-]+\W? (?:is |was |does )?not (?:found|exist|available|a valid)\b"
    r"|invalid (?:json )?(?:input|arguments?|parameters?) for tool\b"
    r"|[\w.<>]+\(\) (?:got an unexpected keyword|missing \d+ required))"
)
_REFUSAL = re.compile(
    r"(?i)(?:\w+\W+){0,4}?(?:(?:rejected|denied|declined|refused) (?:\w+ ){0,2}(?:tool|function)\b"
    r"|(?:tool|function|call|execution)\W+(?:\w+\W+){0,3}?(?:rejected|denied|declined|not approved)\b)"
)
_DENIAL = re.compile(
    r"(?i)\W*(?:\w+\W+){0,3}(?:denied|declined|refused|rejected|not (?:approved|allowed))\b(?!\W+false)"
)
_APPROVAL = re.compile(r"(?i)\b(?:requires|needs|awaiting|pending) (?:\w+ )?(?:confirmation|approval)\b")
_WORDS_OF_FAILURE = re.compile(
    r"(?i)\b(?:error|invalid|failed|denied|rejected|declined|refused|blocked|cancell?ed|unknown|required|must"
    r"|should be|(?:un)?expected|missing"
    r"|not (?:found|allowed|approved|executed|valid|a valid))\b"
)


def exception_of(span: Span) -> tuple[str, str]:
    """The type and the message of the span's last exception."""
    for event in reversed(span.events):
        if event.name == "exception":
            kind, message = event.attributes.get("exception.type"), event.attributes.get("exception.message")
            return text_or_none(kind) or "", text_or_none(message) or ""
    return "", ""


def without_frames(text: str) -> str:
    """A failed call's result. What stands around a traceback is kept, since it is what the model read."""
    return _RESTATED_CALL.sub("", _STACK_FRAME.sub("", _PYTHON_FRAMES.sub("", text)).strip(), count=1)


def bare_message(message: str) -> str:
    """An exception's message without its traceback, and without its class where it was recorded as a repr."""
    before, _, after = message.partition(_TRACEBACK)
    message = without_frames(before if before.strip() or not after else _TRACEBACK + after.rpartition(_TRACEBACK)[2])
    if match := _REPR.fullmatch(message):
        return str(value_in(match[1]))
    # JavaScript's stack starts with the message once more.
    said, _, again = message.partition("\n\n")
    return said if again.partition(": ")[2] == said else message


def reads_as_failure(result: str) -> bool:
    """For a call with no span, the only sign of failure may be the words that the loop gave the model."""
    return _FAILURE.match(result) is not None or reads_as_rejection(result)


def reads_as_rejection(result: str) -> bool:
    """A tool's span may end well although the call's arguments were refused, since the loop caught the error."""
    return _REJECTION.match(result) is not None


def reads_as_refusal(result: str) -> bool:
    """True if the result says that a person or a policy did not let the call run."""
    return _REFUSAL.match(result) is not None


def opens_with_a_denial(result: str) -> bool:
    """A tool may report a declined payment in such words too, so they count only beside a sign that it never ran."""
    return _DENIAL.match(result) is not None


def asks_for_approval(result: str) -> bool:
    return _APPROVAL.search(result) is not None


def hints_at_failure(result: str) -> bool:
    """Ordinary results have these words too, so they count only beside a sign that the call never ran."""
    return _WORDS_OF_FAILURE.search(result) is not None
