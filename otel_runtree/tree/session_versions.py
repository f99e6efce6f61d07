"""Keeps apart the versions of an application that use one session id, as a test suite that is run twice does.

The first version's item has the session's id, and each later one `<session id>@<version>`. Versions are compared within
a service, so a session that passes through two services with their own numbering stays whole.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from otel_runtree.model.item import Item


class SessionPart(NamedTuple):
    """What decides which item a trace of a session goes into."""

    item_id: str
    started_at: str
    service: str | None
    version: str | None

    @staticmethod
    def of_item(item: Item) -> SessionPart:
        return SessionPart(item.id, item.started_at or "", item.service, item.version)


def session_names(session_id: str, parts: Sequence[SessionPart]) -> list[str]:
    """For each of a session's parts, the id of the item that it goes into."""
    versions: list[dict[str | None, str]] = [{}]
    group_of, group = {}, 0
    for position, part in sorted(enumerate(parts), key=lambda pair: pair[1].started_at):
        # A part that contradicts no version, such as one that states none, stays with the part before it.
        if part.version and versions[group].setdefault(part.service, part.version) != part.version:
            same = (number for number, known in enumerate(versions) if known.get(part.service) == part.version)
            if (group := next(same, len(versions))) == len(versions):
                versions.append({part.service: part.version})
        group_of[position] = group
    names = [f"{session_id}@{next(iter(known.values()), '')}" for known in versions]
    # A session that was joined and stored earlier keeps its id, since labels refer to it.
    stored = {part.item_id: group_of[position] for position, part in enumerate(parts)}
    if session_id in stored or names[0] not in stored:
        names[stored.get(session_id, 0)] = session_id
    return [names[group_of[position]] for position in range(len(parts))]


def by_version(session_id: str, items: Iterable[Item]) -> dict[str, list[Item]]:
    """The items of a session, by the id of the item that they are joined into."""
    items = list(items)
    groups: dict[str, list[Item]] = {}
    for name, item in zip(session_names(session_id, list(map(SessionPart.of_item, items))), items, strict=True):
        groups.setdefault(name, []).append(item)
    return groups


def possible_sessions(item_id: str) -> list[str]:
    """The sessions that an item with this id may be joined from. A session id or a version may itself hold an `@`."""
    return [item_id, *(item_id[:at] for at, character in enumerate(item_id) if character == "@")]
