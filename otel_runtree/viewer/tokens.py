"""The tokens that sign people in to this account's viewers, format version 1: `viewer/tokens.json` in its state folder.

They are kept so that bookmarks and personal links outlast a restart, and they are kept away from the runs, whose folder
may be shared. Each is random, so one token says nothing of another, and any can be replaced by deleting it.
"""

from __future__ import annotations

import os
import secrets
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, NamedTuple, TypeAlias

import msgspec
from filelock import FileLock
from msgspec import Meta, Struct
from platformdirs import user_state_path

from otel_runtree.model.settings import SettingError
from otel_runtree.storage.files import PRIVATE_FILE, make_private_folder

_VERSION = 1
# The file may be edited by hand, and a token must still be hard to guess and fit into an address and a cookie.
_Token: TypeAlias = Annotated[str, Meta(pattern=r"\A[A-Za-z0-9_-]{32,}\Z")]
_TOKEN_BYTES = 24


class Tokens(NamedTuple):
    owner: str
    invited: dict[str, str]
    """By name, the token of each person who is admitted."""


class _File(Struct):
    version: int = _VERSION
    owner: _Token | None = None
    invited: dict[str, dict[str, _Token]] = {}
    """By the URI of a folder of runs and then by name, everyone who has been invited to label it."""


def tokens_file() -> Path:
    return user_state_path("otel-runtree") / "viewer" / "tokens.json"


def new_tokens(names: Sequence[str]) -> Tokens:
    return Tokens(secrets.token_urlsafe(_TOKEN_BYTES), {name: secrets.token_urlsafe(_TOKEN_BYTES) for name in names})


def kept_tokens(folder: Path | None, names: Sequence[str]) -> Tokens:
    """The owner's token, and those of the people who are invited to the folder. Any that is missing is made and kept.

    Raises OSError if the file cannot be used, and SettingError if it is damaged.
    """
    path, new = tokens_file(), new_tokens(names)
    for private in (path.parent.parent, path.parent):
        make_private_folder(private)
    # Viewers that start together take turns, so that none overwrites a token that another has just printed.
    with FileLock(path.with_suffix(".lock"), mode=PRIVATE_FILE):
        file = _read(path)
        file.owner = file.owner or new.owner
        people = file.invited.setdefault(folder.resolve().as_uri(), {}) if folder and names else {}
        invited = {name: people.setdefault(name, token) for name, token in new.invited.items()}
        _write(path, file)
    return Tokens(file.owner, invited)


def _read(path: Path) -> _File:
    try:
        file = msgspec.json.decode(path.read_bytes(), type=_File)
    except FileNotFoundError:
        return _File()
    except ValueError as error:
        raise SettingError(f"cannot read {path}: {error}; correct it, or delete it to get new tokens") from None
    if file.version > _VERSION:
        raise SettingError(
            f"{path} has version {file.version}, and this release reads {_VERSION}; upgrade otel-runtree"
        )
    return file


def _write(path: Path, file: _File) -> None:
    """A temporary file is private, so the result is too, whatever mode an editor has left the old one with."""
    with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as written:
        written.write(msgspec.json.format(msgspec.json.encode(file)) + b"\n")
        written.flush()
        os.fsync(written.fileno())
    Path(written.name).replace(path)
