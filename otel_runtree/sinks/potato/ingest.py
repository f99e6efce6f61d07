"""Delivery to Potato's ingest routes, which cannot update an item and answer a duplicate as they do a failure.

So each distinct conversation of an item goes out under an id of its own, and a note of those sent tells the two
answers apart: "not stored" means "already there" only for what the note says we sent before.
"""

from __future__ import annotations

import hashlib
import re
import secrets
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import msgspec
from urllib3.exceptions import ConnectTimeoutError

from otel_runtree.finished import FinishedTrace
from otel_runtree.item import Item
from otel_runtree.sinks.base import NoteStore, Refused, Unavailable
from otel_runtree.sinks.http import Endpoint, Reply
from otel_runtree.sinks.potato.notes import UserStateNotes
from otel_runtree.sinks.settings import SinkSettings

# In a row, whatever the item. Only answers count: while Potato is down, the backlog waits for it without limit.
_MAX_FAILED_ANSWERS = 3
# Potato makes a file name of the id.
_MAX_ID_BYTES = 150
_UNSAFE_IN_ID = re.compile(r"[^\w.-]")
_ADVICE = {
    401: "set potato_api_key (OTEL_RUNTREE_POTATO_API_KEY) to the trace_ingestion.api_key of Potato's config",
    404: "it must be that of a Potato whose config enables trace_ingestion",
}


class _Note(msgspec.Struct, omit_defaults=True):
    conversations: tuple[str, ...] = ()
    """A digest of each that Potato holds or may hold, in the order of their ids."""
    revision: int = 0
    confirmed_to: str | None = None
    """The sink that saw Potato take the last one sent. None while that is in doubt."""


class IngestSink(ABC):
    def __init__(self, url: str, settings: SinkSettings, notes: NoteStore | None, headers: Mapping[str, str]) -> None:
        key = {"authorization": f"Bearer {settings.potato_api_key}"} if settings.potato_api_key else {}
        self._endpoint = Endpoint(url, settings, {**headers, **key})
        self._notes = UserStateNotes(self._endpoint.name) if notes is None else notes
        self._identity = secrets.token_hex(8)
        self._failed_answers = 0
        self.settle_seconds = settings.potato_settle

    @abstractmethod
    def _encode(self, item: Item, potato_id: str) -> bytes: ...

    @abstractmethod
    def _says_not_stored(self, answer: dict[str, Any]) -> bool: ...

    def write(self, trace: FinishedTrace) -> None:
        item = trace.item
        stored = self._notes.get(item.id)
        note = msgspec.msgpack.decode(stored, type=_Note) if stored else _Note()
        digest = _digest(msgspec.json.encode([(turn.speaker, turn.step_type, turn.text) for turn in item.conversation]))
        sent_before = digest in note.conversations
        # What an earlier run delivered is offered again, since the address may be that of a new project by now.
        if sent_before and note.confirmed_to and (note.confirmed_to == self._identity or item.revision > note.revision):
            return
        conversations = note.conversations if sent_before else (*note.conversations, digest)
        body = self._encode(item, _potato_id(item.id, conversations.index(digest) + 1))
        # Noted first: a crash or a lost answer must not turn the retry's duplicate into a failure.
        self._save_note(item, _Note(conversations, item.revision))
        reply = None
        try:
            reply = self._endpoint.post(body, {"Content-Type": "application/json"})
            self._check(reply, sent_before)
        except (Refused, Unavailable) as error:
            if reply is not None or isinstance(error.__context__, ConnectTimeoutError):
                self._save_note(item, note)
            raise
        self._failed_answers = 0
        self._save_note(item, _Note(conversations, item.revision, self._identity))

    def close(self) -> None:
        self._endpoint.close()

    def _save_note(self, item: Item, note: _Note) -> None:
        self._notes[item.id] = msgspec.msgpack.encode(note)

    def _check(self, reply: Reply, sent_before: bool) -> None:
        name = self._endpoint.name
        try:
            answer = msgspec.json.decode(reply.body or b"{}", type=dict[str, Any])
        except ValueError:
            answer = None
        if answer and self._says_not_stored(answer):
            if not sent_before:
                cause = "it has one with that id from another sender, or cannot write to its folder (see its log)"
                raise self._failure(f"Potato at {name} did not store the item: {cause}")
        elif reply.status == 500:
            raise self._failure(f"Potato at {name} answered 500 (see its log)")
        else:
            self._endpoint.check(reply, _ADVICE.get(reply.status))
            if answer is None:
                raise Refused(f"{name} does not answer as Potato does; check the address")

    def _failure(self, message: str) -> Exception:
        self._failed_answers += 1
        return Unavailable(message) if self._failed_answers < _MAX_FAILED_ANSWERS else Refused(message)


def _potato_id(item_id: str, version: int) -> str:
    safe = _UNSAFE_IN_ID.sub("_", item_id).encode()[:_MAX_ID_BYTES].decode(errors="ignore")
    if safe != item_id:
        safe += "-" + _digest(item_id.encode())
    return safe if version == 1 else f"{safe}-r{version}"


def _digest(content: bytes) -> str:
    return hashlib.blake2b(content, digest_size=8).hexdigest()
