"""Delivery to Potato's ingest routes, which cannot update an item and answer a duplicate as they do a failure.

So each distinct conversation of an item goes out under an id of its own, and a note of those sent tells the two
answers apart: "not stored" means "already there" only for what the note says we sent before.
"""

from __future__ import annotations

import hashlib
import re
import secrets
import sqlite3
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec.structs import replace
from platformdirs import user_state_path
from urllib3.exceptions import ConnectTimeoutError

from otel_runtree.model.dialogue import speaker_label
from otel_runtree.model.finished import FinishedTrace
from otel_runtree.model.item import Item
from otel_runtree.sinks.base import NoteStore, Refused, Unavailable
from otel_runtree.sinks.http import HttpEndpoint, HttpReply, parse_address
from otel_runtree.sinks.potato.safe_copy import potato_json
from otel_runtree.sinks.settings import SinkSettings
from otel_runtree.storage.files import make_private_folder

# After this many failure responses in a row, for any items, a failure counts as a refusal. Attempts that get no
# response do not count, so the backlog waits without limit while Potato is down.
_MAX_FAILED_ANSWERS = 3
# Potato makes a file name of the id.
_MAX_ID_BYTES = 150
_UNSAFE_IN_ID = re.compile(r"[^\w.-]")
_WEBHOOK = "/api/traces/webhook"
_ADVICE = {
    401: "set potato_api_key (OTEL_RUNTREE_POTATO_API_KEY) to the trace_ingestion.api_key of Potato's config",
    404: "it must be that of a Potato whose config enables trace_ingestion",
}
_NOTES_FILE = "potato-deliveries-v1.sqlite"
# This bounds the file's size, and matches the journal's limit.
_MAX_NOTES = 200_000
# A note that is lost in a power cut only makes one duplicate look like a failure, so notes are not synced to disk.
_NOTES_SCHEMA = """
    PRAGMA synchronous = OFF;
    CREATE TABLE IF NOT EXISTS notes (address TEXT, item_id TEXT, note BLOB, UNIQUE (address, item_id));
"""


class _Note(msgspec.Struct, omit_defaults=True):
    conversations: tuple[str, ...] = ()
    """A digest of each conversation that Potato has or may have, in the order of their ids."""
    revision: int = 0
    confirmed_to: str | None = None
    """The random id of the sink object to which Potato confirmed the last conversation, or None if it has not."""


class IngestSink(ABC):
    def __init__(self, url: str, settings: SinkSettings, notes: NoteStore | None, headers: Mapping[str, str]) -> None:
        key = {"authorization": f"Bearer {settings.potato_api_key}"} if settings.potato_api_key else {}
        self._endpoint = HttpEndpoint(url, settings, {**headers, **key})
        self._notes = UserStateNotes(self._endpoint.name) if notes is None else notes
        self._sink_id = secrets.token_hex(8)
        self._failed_answers = 0
        self.settle_seconds = settings.potato_settle

    @abstractmethod
    def _encode(self, item: Item, potato_id: str) -> bytes: ...

    @abstractmethod
    def _says_not_stored(self, answer: dict[str, Any]) -> bool: ...

    def write(self, trace: FinishedTrace) -> None:
        item = trace.item
        stored = self._notes.get(item.id)
        note = _decode_note(stored) if stored else _Note()
        digest = _digest(
            msgspec.json.encode([(speaker_label(turn), turn.step_type, turn.text) for turn in item.conversation])
        )
        sent_before = digest in note.conversations
        # What an earlier run delivered is offered again, since the address may be that of a new project by now.
        if sent_before and note.confirmed_to and (note.confirmed_to == self._sink_id or item.revision > note.revision):
            return
        conversations = note.conversations if sent_before else (*note.conversations, digest)
        body = self._encode(item, sent_id(item.id, conversations.index(digest) + 1))
        # The note is saved first, so that after a crash or a lost response the duplicate is not taken for a failure.
        self._save_note(item, _Note(conversations, item.revision))
        reply = None
        try:
            reply = self._endpoint.post(body, {"Content-Type": "application/json"})
            self._check(reply, sent_before)
        except (Refused, Unavailable) as error:
            # Potato certainly lacks the item if it turned it down or was never reached, so the note is undone.
            if reply is not None or isinstance(error.__context__, ConnectTimeoutError):
                self._save_note(item, note)
            raise
        self._failed_answers = 0
        self._save_note(item, _Note(conversations, item.revision, self._sink_id))

    def close(self) -> None:
        self._endpoint.close()

    def _save_note(self, item: Item, note: _Note) -> None:
        self._notes[item.id] = msgspec.msgpack.encode(note)

    def _check(self, reply: HttpReply, sent_before: bool) -> None:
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


_decode_note = msgspec.msgpack.Decoder(_Note).decode


class PotatoSink(IngestSink):
    """Sends items to Potato's webhook."""

    def __init__(self, url: str, settings: SinkSettings, notes: NoteStore | None) -> None:
        address = parse_address(url.partition("+")[2])
        prefix = (address.path or "").rstrip("/").removesuffix(_WEBHOOK)
        # Left to guess, Potato reads an item with a top-level `run_type` or `runs` as LangSmith's.
        query = "&".join(filter(None, ["format=generic", address.query]))
        super().__init__(address._replace(path=prefix + _WEBHOOK, query=query).url, settings, notes, {})
        self.name = "potato+" + self._endpoint.name.removesuffix(_WEBHOOK)

    def _encode(self, item: Item, potato_id: str) -> bytes:
        if potato_id != item.id:
            item = replace(item, id=potato_id, trace_id=item.trace_id or item.id)
        if item.extra and "steps" in item.extra:
            # The webhook rejects any `steps` but those of a browser agent.
            item = replace(item, extra={"original_steps" if k == "steps" else k: v for k, v in item.extra.items()})
        return potato_json(item)

    def _says_not_stored(self, answer: dict[str, Any]) -> bool:
        return answer.get("error") == "Failed to inject trace"


def sent_id(item_id: str, version: int = 1) -> str:
    """The id under which one of an item's conversations is sent."""
    safe = _UNSAFE_IN_ID.sub("_", item_id).encode()[:_MAX_ID_BYTES].decode(errors="ignore")
    if safe != item_id:
        safe += "-" + _digest(item_id.encode())
    return safe if version == 1 else f"{safe}-r{version}"


def _digest(content: bytes) -> str:
    return hashlib.blake2b(content, digest_size=8).hexdigest()


class UserStateNotes:
    """The `NoteStore` where there is no journal. It is in the user's state folder, so it outlives the process."""

    def __init__(self, address: str) -> None:
        self._address = address
        self._opened: sqlite3.Connection | None = None

    def get(self, item_id: str, /) -> bytes | None:
        query = "SELECT note FROM notes WHERE address = ? AND item_id = ?"
        rows = self._connection.execute(query, (self._address, item_id)).fetchall()
        return bytes(rows[0][0]) if rows else None

    def __setitem__(self, item_id: str, note: bytes, /) -> None:
        with self._connection as connection:
            connection.execute("REPLACE INTO notes VALUES (?, ?, ?)", (self._address, item_id, note))
            connection.execute("DELETE FROM notes WHERE rowid <= last_insert_rowid() - ?", (_MAX_NOTES,))

    @property
    def _connection(self) -> sqlite3.Connection:
        # Python 3.11's `cached_property` has one lock for all instances, which a forked child could inherit held.
        self._opened = self._opened or _open_notes()
        return self._opened


def _open_notes() -> sqlite3.Connection:
    try:
        folder = user_state_path("otel-runtree")
        make_private_folder(folder)
        (folder / _NOTES_FILE).touch(mode=0o600)
        return _connect(str(folder / _NOTES_FILE))
    except (OSError, sqlite3.Error):
        # Containers often have no home to write to. Delivery still works, with notes for this process only.
        return _connect(":memory:")


def _connect(path: str) -> sqlite3.Connection:
    connection = sqlite3.connect(path, check_same_thread=False)
    connection.executescript(_NOTES_SCHEMA)
    return connection
