"""Add to and remove from the text of a valid JSON document, leaving every other character as the user wrote it."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from typing import NamedTuple

_BETWEEN = re.compile(r"[\s,:]*")
_decode = json.JSONDecoder().raw_decode


class _Member(NamedTuple):
    key: str | int
    start: int
    value_start: int
    end: int


def with_member(text: str, path: Sequence[str], key: str | None, value: object) -> str:
    """Append a value to the object at `path` under `key`, or to the list there if `key` is None."""
    opening = _locate(text, path)
    members = _members(text, opening)
    lead = text[opening + 1 : members[0].start] if members else ""
    written = json.dumps(value, indent=2).replace("\n", lead) if "\n" in lead else json.dumps(value)
    written = written if key is None else f"{json.dumps(key)}: {written}"
    at = members[-1].end if members else opening + 1
    return text[:at] + (f",{lead}" if members else "") + written + text[at:]


def without_member(text: str, path: Sequence[str | int]) -> str:
    """The reverse of `with_member`. `path` ends in the member's own key or index."""
    members = _members(text, _locate(text, path[:-1]))
    index = max(index for index, member in enumerate(members) if member.key == path[-1])  # The last equal key counts.
    if index:
        return text[: members[index - 1].end] + text[members[index].end :]
    return text[: members[0].start] + text[members[1].start if len(members) > 1 else members[0].end :]


def _locate(text: str, path: Sequence[str | int]) -> int:
    at = text.index("{")
    for key in path:
        at = {member.key: member.value_start for member in _members(text, at)}[key]
    return at


def _members(text: str, opening: int) -> list[_Member]:
    members: list[_Member] = []
    start = _next_token(text, opening + 1)
    while text[start] not in "]}":
        key, after_key = _decode(text, start) if text[opening] == "{" else (len(members), start)
        value_start = _next_token(text, after_key)
        members.append(_Member(key, start, value_start, _decode(text, value_start)[1]))
        start = _next_token(text, members[-1].end)
    return members


def _next_token(text: str, at: int) -> int:
    between = _BETWEEN.match(text, at)
    return between.end() if between else at
