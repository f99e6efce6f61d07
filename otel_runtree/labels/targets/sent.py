"""The record of what went to a target: `.labels/sent-<digest>.json`, format version 2."""

from __future__ import annotations

from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from otel_runtree.labels.targets.evaluations import Place
from otel_runtree.model.settings import SettingError
from otel_runtree.storage.files import replace_file

_VERSION = 2


class Entry(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What the backend has of one evaluation."""

    remote_id: str
    timestamp: datetime
    """The one that it first went out under."""
    sent_at: datetime
    created_at: datetime | None = None
    """When the remote id was first sent. If that is not known, it was no earlier than `timestamp`."""
    place: Place | None = None
    content: str | None = None
    """A digest of the answer. Version 1 recorded neither this nor the place."""
    state: Literal["sent", "unsure", "withdrawn"] = "sent"
    """It is unsure until the backend has answered. A withdrawn one is kept so that its remote id is not used again."""
    obsolete: tuple[str, ...] = ()
    """The remote ids of earlier answers, which must be deleted before this one is sent."""


class Account(Struct, omit_defaults=True):
    entries: dict[str, Entry] = {}
    """By the evaluation's id."""
    delete_again: dict[str, datetime] = {}
    """The remote ids whose deletion may have overtaken their creation, each with the time from which to repeat it."""


class _Header(Struct):
    version: int


class _Version1(Struct):
    timestamps: dict[str, datetime]


class _Version2(Struct):
    version: int
    accounts: dict[str, Account]


class SentRecord:
    def __init__(self, path: Path, account_name: str) -> None:
        self._path, self._name, self._others = path, account_name, _read(path)
        # Version 1 named no account, so its entries go to the first one that is used.
        self.account = self._others.pop(account_name if account_name in self._others else "", Account())

    def write(self, planned: dict[str, Entry] | None = None) -> None:
        account = replace(self.account, entries=self.account.entries | (planned or {}))
        replace_file(self._path, msgspec.json.encode(_Version2(_VERSION, self._others | {self._name: account})))


def unsure(entry: Entry) -> Entry:
    return replace(entry, state="unsure") if entry.state == "sent" else entry


def _read(path: Path) -> dict[str, Account]:
    try:
        content = path.read_bytes()
        version = msgspec.json.decode(content, type=_Header).version
        if version == _VERSION:
            return msgspec.json.decode(content, type=_Version2).accounts
        if version < _VERSION:
            # That version sent every label each time, and wrote the record afterwards.
            sent_at = datetime.fromtimestamp(path.stat().st_mtime, UTC)
            timestamps = msgspec.json.decode(content, type=_Version1).timestamps.items()
            entries = {
                key: Entry(remote_id=key, timestamp=at, sent_at=sent_at, state="unsure") for key, at in timestamps
            }
            return {"": Account(entries)}
    except FileNotFoundError:
        return {}
    except ValueError as error:
        raise SettingError(
            f"cannot read {path}, the record of what was sent: {error}. Restore it, or delete it to send everything "
            "anew, which may leave earlier answers in the backend"
        ) from None
    raise SettingError(f"{path} has version {version}, and this release reads {_VERSION}; upgrade")
