"""The copy of an item that Potato is given, and the way back to the original.

Potato 2.12.1 writes an item's JSON into a `<script>` element without escaping it, so `</script>` in any string ends
that element and what follows runs in the annotator's page. It also renders the task as HTML. So an invisible word
joiner goes after every `<` that could begin a tag or a comment. The text reads the same, and no parser sees a tag.

Potato also knows nothing of replayed turns, so each is given a type that no question is bound to. Nor does it know of
asides or of what the application wrote. It shows only a turn's speaker, so that is where they are named.
"""

from __future__ import annotations

import re
from typing import Any

from msgspec.structs import replace

from otel_runtree.model.dialogue import ASIDE, speaker_label
from otel_runtree.model.item import Item
from otel_runtree.model.item_parts import Turn

_REPLAYED = "replayed"
_RELABELLED = "relabelled"

# A `<` that is already followed by word joiners gets one more, so that removing one always gives the original text.
_TAG_START = re.compile(rb"<(?=(?:\\u2060|\xe2\x81\xa0)*[A-Za-z/!?])")
_NEUTRALISED = re.compile("<\u2060(?=\u2060*[A-Za-z/!?])")
_HIDDEN_WHEN_REPLAYED = ("speaker", "step_type", "agent_id", "tool")


def potato_json(item: Item) -> bytes:
    """The item as one line of JSON that is safe to give to Potato."""
    if any(turn.context or turn.aside or turn.origin for turn in item.conversation):
        turns = [_mark_if_replayed(_relabel(turn)) for turn in item.conversation]
        item = replace(item, conversation=turns, extra=item.extra or {})
    return neutralise(item.to_json())


def neutralise(json_text: bytes) -> bytes:
    """Neutralise the markup in every string and key of a JSON document."""
    return _TAG_START.sub(rb"<\\u2060", json_text)


def original(value: Any) -> Any:
    """Undo `neutralise` in a parsed JSON value."""
    if isinstance(value, str):
        return _NEUTRALISED.sub("<", value)
    if isinstance(value, list):
        return list(map(original, value))
    return {original(key): original(inner) for key, inner in value.items()} if isinstance(value, dict) else value


def original_item(row: dict[str, Any]) -> dict[str, Any]:
    """Undo `potato_json` in a parsed item."""
    restored: dict[str, Any] = original(row)
    for turn in restored.get("conversation") or ():
        if isinstance(turn, dict) and turn.get("step_type") == _REPLAYED and isinstance(turn.get(_REPLAYED), dict):
            turn.update(turn.pop(_REPLAYED))
        if isinstance(turn, dict) and isinstance(turn.get(_RELABELLED), dict):
            turn.update(turn.pop(_RELABELLED))
    return restored


def _relabel(turn: Turn) -> Turn:
    if not (turn.aside or turn.origin) or _RELABELLED in (turn.extra or ()):
        return turn
    extra = (turn.extra or {}) | {_RELABELLED: {"speaker": turn.speaker, "step_type": turn.step_type}}
    return replace(turn, speaker=speaker_label(turn), step_type=ASIDE if turn.aside else turn.step_type, extra=extra)


def _mark_if_replayed(turn: Turn) -> Turn:
    if not turn.context or turn.step_type == _REPLAYED:
        return turn
    hidden = {key: value for key in _HIDDEN_WHEN_REPLAYED if (value := getattr(turn, key))}
    extra, speaker = (turn.extra or {}) | {_REPLAYED: hidden}, f"Replayed: {turn.speaker}"
    return replace(turn, speaker=speaker, step_type=_REPLAYED, agent_id=None, tool=None, extra=extra)
