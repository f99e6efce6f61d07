"""A conversation as the steps by which two runs are compared: the user's messages, calls with their results, answers.

Instructions, thoughts and asides are no steps. Instructions are what a team changes on purpose, and a model words its
thoughts anew in every run.
"""

from __future__ import annotations

import hashlib
from typing import Literal, TypeAlias

import msgspec
from msgspec import Struct

from otel_runtree.analysis.branches import Branches, branches_of
from otel_runtree.model.cases import words_digest
from otel_runtree.model.chat import with_call_keys
from otel_runtree.model.dialogue import with_sent_texts
from otel_runtree.model.item import Item
from otel_runtree.model.item_parts import RunNode, Turn

StepKind: TypeAlias = Literal["message", "call", "result", "error", "answer"]
"""A result or an error is a step of its own only if it answers no call."""

PREVIEW_CHARS = 100
"""A step keeps this much of its text, so that most differences can be shown without reading the item."""
_KINDS: dict[str, StepKind] = {
    "user": "message",
    "action": "call",
    "observation": "result",
    "error": "error",
    "answer": "answer",
}


class Text(Struct, array_like=True, gc=False):
    turn: int
    """The turn's position in the conversation."""
    digest: bytes
    preview: str

    @property
    def shown(self) -> str:
        """The preview, with an ellipsis if the text may go on."""
        return self.preview if len(self.preview) < PREVIEW_CHARS else f"{self.preview}…"


class Step(Struct, array_like=True, gc=False):
    kind: StepKind
    text: Text
    tool: str | None
    agent: str | None
    branches: Branches
    is_replayed: bool
    result: Text | None = None
    has_failed: bool = False
    item_id: str = ""


_decode = msgspec.msgpack.Decoder(list[Step]).decode


def pack_steps(item: Item) -> bytes:
    return msgspec.msgpack.encode(steps_in(compared_turns(item), item.run_tree))


def unpack_steps(packed: bytes, item_id: str) -> list[Step]:
    steps = _decode(packed)
    for step in steps:
        step.item_id = item_id
    return steps


def compared_turns(item: Item) -> list[Turn]:
    """The turns that steps point to, with their texts as the model had them."""
    return with_sent_texts(with_call_keys(item.conversation, item.run_tree))


def steps_in(turns: list[Turn], runs: list[RunNode], item_id: str = "") -> list[Step]:
    """`turns` are an item's `compared_turns`. The index stores steps without the item's id, which it has already."""
    steps: list[Step] = []
    waiting: dict[str | None, Step] = {}
    branches = branches_of(turns, runs)
    for position, turn in enumerate(turns):
        if turn.aside or not (kind := _KINDS.get(turn.step_type)):
            continue
        text = Text(position, _digest(turn), turn.text[:PREVIEW_CHARS])
        if kind in ("result", "error") and (call := waiting.pop(turn.call_id, None)):
            call.result, call.has_failed = text, kind == "error"
            continue
        steps.append(
            Step(kind, text, turn.tool, turn.agent_id, branches.get(position, ()), turn.context, item_id=item_id)
        )
        if kind == "call" and turn.call_id:
            waiting[turn.call_id] = steps[-1]
    return steps


def _digest(turn: Turn) -> bytes:
    if turn.step_type != "action" or turn.arguments is None:
        return words_digest(turn.text)
    # The order in which a model writes the arguments means nothing, while spacing within one may.
    return hashlib.blake2b(msgspec.json.encode([turn.tool, turn.arguments], order="sorted"), digest_size=8).digest()
