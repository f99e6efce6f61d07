"""A conversation's messages, whichever provider's format they came in."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import pairwise, starmap
from typing import Any, Literal, TypeAlias

from msgspec import Struct

Role: TypeAlias = Literal["system", "user", "assistant", "tool"]

CUT_MARK = "… [cut]"

_PLACEHOLDER = re.compile(r"^\[(?:\w+/[\w.+-]+|image|audio|video|document|file)(?:[,:] .*)?\]$", re.MULTILINE)
_SENTENCE_ENDS = (".", "!", "?", ":", "```", "\N{IDEOGRAPHIC FULL STOP}")
_CONTINUING_MARKS = ".,;:!?)'%\N{RIGHT SINGLE QUOTATION MARK}\N{IDEOGRAPHIC FULL STOP}\N{FULLWIDTH COMMA}"


class Call(Struct, gc=False):
    """A tool call that a model asked for."""

    name: str
    arguments: Any = None
    """As recorded: JSON text or a value."""
    id: str | None = None
    is_completed: bool = False
    """True if the provider ran it within the model call, and says so, though it may give no result."""


class Message(Struct, gc=False):
    """One message. Each tool result is a message of its own, with the role `tool`."""

    role: Role
    text: str = ""
    reasoning: str = ""
    calls: Sequence[Call] = ()
    call_id: str | None = None
    tool_name: str | None = None
    failed: bool = False
    unparsed: bool = False
    """The text is a whole payload in no format that we know."""
    verbatim: str = ""
    """The text before a change that may be wrong: an assistant's before it was trimmed, in case it is a chunk of a
    stream; a result's before it was taken out of what may be the tool's own JSON and not an envelope."""
    is_finished: bool = False
    """True for one of several replies that each state why they ended, as a model's alternative choices do."""
    is_hidden: bool = False
    """True for a result that has no text because the instrumentation withheld it or did not record it."""
    lead: str = ""
    """The start of a reply's text, which it said before its calls and followed with more."""


def join_pieces(pieces: Sequence[str], separator: str) -> str:
    """Join a model's texts. The chunks of a stream break anywhere and get nothing between them; whole texts do."""
    pieces = [piece for piece in pieces if piece]
    if len(pieces) < 2:
        return pieces[0] if pieces else ""
    return ("" if are_chunks(pieces) else separator).join(pieces)


def are_chunks(pieces: Sequence[str]) -> bool:
    """True if some break between the pieces is one at which no whole text would end or start."""
    return any(starmap(_continues, pairwise(filter(None, pieces)))) and not any(map(_PLACEHOLDER.fullmatch, pieces))


def _continues(before: str, after: str) -> bool:
    if before[-1].isspace() or after[0].isspace():
        return True
    if after[0].isdigit():
        return before[-1].isdigit() or " " not in before
    if before.endswith(_SENTENCE_ENDS):
        return False
    # A capital, a heading or a list item starts a text of its own, whatever the last one ended in.
    return not after[0].isupper() and (after[0].isalpha() or after[0] in _CONTINUING_MARKS or " " not in before)


def joined(messages: Sequence[Message]) -> Message:
    """One reply from its pieces: the chunks of a stream, or the Responses API's separate text and calls."""
    if len(messages) == 1:
        return messages[0]
    texts = [message.verbatim or message.text for message in messages]
    # Some emitters give every chunk a finish reason. Spaces at the breaks show that, in a script that has spaces.
    are_choices = all(
        message.is_finished and not message.verbatim and message.text[:1].isascii() for message in messages
    )
    return Message(
        "assistant",
        "\n\n".join(filter(None, texts)) if are_choices else join_pieces(texts, "\n\n").strip(),
        "\n\n".join(message.reasoning for message in messages if message.reasoning),
        [call for message in messages for call in message.calls],
        lead=messages[0].lead or (messages[0].text if messages[1].calls else ""),
    )


def media_placeholder(mime: str | None, size: int | None, kind: str = "file") -> str:
    """The text that stands for an image, a sound or a file, such as `[image/png, 12.3 kB]`. `size` is in bytes."""
    return f"[{mime or kind}]" if size is None else f"[{mime or kind}, {_readable(size)}]"


def placeholders_in(text: str) -> list[str]:
    return _PLACEHOLDER.findall(text)


def without_placeholders(text: str) -> str:
    return _PLACEHOLDER.sub("", text).strip()


def _readable(size: int) -> str:
    if size < 1000:
        return f"{size} B"
    return f"{size / 1e3:.1f} kB" if size < 999_950 else f"{size / 1e6:.1f} MB"
