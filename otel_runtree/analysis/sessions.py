"""Joins stored items into sessions for an index by session, and only those sessions that a change touches.

The table `members` says where each stored item is, and which session it belongs to. An item without a session is the
only member of one of its own. Whenever a member comes or goes, a trigger lists its session in `stale_sessions`, and
the next update joins that session again. The joined item is not kept, since its members can be read as quickly.

For example, if revision 1 of a trace names no session and revision 2 names `s`, the arrival of revision 2 makes both
stale. The trace's own session then has no member that is the newest of its id, so it gives no item, and `s` gains one.
"""

from __future__ import annotations

import hashlib
import os
import sqlite3
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from otel_runtree.model.finished import FinishedTrace
from otel_runtree.model.item import Item
from otel_runtree.model.span import Unreadable
from otel_runtree.pipeline.build import ItemBuilder
from otel_runtree.storage.late_scores import LateScores
from otel_runtree.tree.session_versions import by_version
from otel_runtree.tree.sessions import join_session, session_id_of

STALE_NUMBERS = "SELECT number FROM joined WHERE session IN stale_sessions"
_COPIES_OF_MEMBERS = "SELECT * FROM members WHERE item IN (SELECT item FROM members WHERE session = ?)"


class Member(NamedTuple):
    """One copy of a stored item. `item` and `session` are digests, since the ids have not been redacted yet."""

    number: int
    path: bytes
    offset: int
    revision: int
    item: bytes
    session: bytes

    @classmethod
    def of(cls, item: Item, number: int, path: bytes, offset: int) -> Member:
        own, session_id = item_digest(item.id), session_id_of(item)
        return cls(number, path, offset, item.revision, own, _digest("session", session_id) if session_id else own)


def item_digest(item_id: str) -> bytes:
    return _digest("item", item_id)


def members_of(connection: sqlite3.Connection, session: bytes) -> list[list[Member]]:
    """For each of the session's items, its copies in the order of the files. The newest copy decides the session."""
    by_item: dict[bytes, list[Member]] = {}
    for member in map(Member._make, connection.execute(f"{_COPIES_OF_MEMBERS} ORDER BY path, offset", [session])):
        by_item.setdefault(member.item, []).append(member)
    return [copies for copies in by_item.values() if _newest(copies).session == session]


def joined_items(members: Sequence[Sequence[Member]], builder: ItemBuilder) -> Iterator[Item | Unreadable]:
    """The redacted item of each version that used the session. Nothing if a file has changed since it was indexed."""
    try:
        items = [item for copies in members if (item := _read(copies))]
    except OSError as error:
        yield Unreadable(os.fsdecode(error.filename or "a session"), error.strerror or str(error))
        return
    if not items or len(items) < len(members):
        return
    session_id = session_id_of(items[0])
    for name, parts in (by_version(session_id, items) if session_id else {items[0].id: items}).items():
        try:
            outcome = builder.adopt(join_session(name, parts))
        except Exception as error:
            yield Unreadable(f"{'session' if session_id else 'trace'} {name}", f"it could not be converted: {error!r}")
        else:
            if isinstance(outcome, FinishedTrace):
                yield outcome.item


def _newest(copies: Sequence[Member]) -> Member:
    """As in `convert`, the last of several copies with the highest revision counts."""
    return max(reversed(copies), key=lambda member: member.revision)


def _read(copies: Sequence[Member]) -> Item | None:
    """The newest copy, with the late scores that lie beside any of the copies."""
    newest = _newest(copies)
    try:
        with open(newest.path, "rb") as file:  # noqa: PTH123 (the path is bytes)
            file.seek(newest.offset)
            item = Item.from_json(file.readline())
    except (FileNotFoundError, ValueError):
        return None
    LateScores({Path(os.fsdecode(member.path)).parent for member in copies}).join(item)
    return item if Member.of(item, newest.number, newest.path, newest.offset) == newest else None


def _digest(kind: str, text: str) -> bytes:
    return hashlib.blake2b(f"{kind} {text}".encode(errors="surrogatepass"), digest_size=16).digest()
