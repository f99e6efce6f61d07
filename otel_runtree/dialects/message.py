"""A conversation's messages, whichever provider's shape they came in."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

from msgspec import Struct

Role: TypeAlias = Literal["system", "user", "assistant", "tool"]

CUT_MARK = "… [cut]"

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
    """The text is a whole payload in no shape that we know."""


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
