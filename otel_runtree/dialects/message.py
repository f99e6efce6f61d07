"""A conversation's messages, whichever provider's format they came in."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

from msgspec import Struct

Role: TypeAlias = Literal["system", "user", "assistant", "tool"]

CUT_MARK = "… [cut]"

_PLACEHOLDER = re.compile(r"^\[(?:\w+/[\w.+-]+|image|audio|video|document|file)(?:[,:] .*)?\]$", re.MULTILINE)
_HANDOFF_PREFIXES = ("transfer_to", "transfer_back_to", "handoff", "hand_off")


class Call(Struct, gc=False):
    """A tool call that a model asked for."""

    name: str
    arguments: Any = None
    """As recorded: JSON text or a value."""
    id: str | None = None

    @property
    def hands_over(self) -> bool:
        """Whether the name is one that frameworks give to passing the conversation on to another agent."""
        return self.name.startswith(_HANDOFF_PREFIXES)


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


def joined(messages: Sequence[Message]) -> Message:
    """One reply from its pieces: the Responses API records its text and each call as separate messages."""
    if len(messages) == 1:
        return messages[0]
    return Message(
        "assistant",
        "\n\n".join(message.text for message in messages if message.text),
        "\n\n".join(message.reasoning for message in messages if message.reasoning),
        [call for message in messages for call in message.calls],
    )


def media_placeholder(mime: str | None, size: int | None, kind: str = "file") -> str:
    """The text that stands for an image, a sound or a file, such as `[image/png, 12.3 kB]`. `size` is in bytes."""
    return f"[{mime or kind}]" if size is None else f"[{mime or kind}, {_readable(size)}]"


def placeholders_in(text: str) -> list[str]:
    return _PLACEHOLDER.findall(text)


def _readable(size: int) -> str:
    if size < 1000:
        return f"{size} B"
    return f"{size / 1e3:.1f} kB" if size < 999_950 else f"{size / 1e6:.1f} MB"
