"""The record of where commands have written runs to, format version 1: a file for each, in the user's state folder.

`forget` erases runs from the selections that are recorded here, and its receipt names the other copies.
"""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal, TypeAlias

import msgspec
from platformdirs import user_state_path

from otel_runtree.storage.files import make_private_folder, replace_file

Kind: TypeAlias = Literal["selection", "conversion", "export", "labels sent"]


class Copy(msgspec.Struct, frozen=True):
    copy_version: Literal[1]
    kind: Kind
    sources: tuple[str, ...]
    """Absolute paths. That of an S3 input is the path of its local copy."""
    target: str
    """An absolute path, or an address without its secrets."""


def _records() -> Path:
    return user_state_path("otel-runtree") / "copies"


def record_copy(kind: Kind, sources: Iterable[str | Path], target: str | Path) -> None:
    """Note that a command has written from `sources` to `target`. Without a usable state folder, nothing is noted."""
    paths = tuple(sorted(os.path.realpath(source) for source in sources if source != "-"))
    if isinstance(target, Path):
        # A pipe or a device holds nothing afterwards.
        target = os.path.realpath(target) if target.is_file() or target.is_dir() else "-"
    if paths and target != "-":
        # The standard encoder can write a file name that is not valid Unicode.
        content = json.dumps(msgspec.to_builtins(Copy(1, kind, paths, target))).encode()
        with suppress(OSError):
            make_private_folder(_records())
            replace_file(_records() / f"{hashlib.sha256(content).hexdigest()[:24]}.json", content)


def copies_of(paths: Sequence[Path], without_subfolders: Sequence[Path] = ()) -> Iterator[Copy]:
    """The copies that still exist, and were made by a command that read one of these absolute paths or a part of it."""
    for file in sorted(_records().glob("*.json")):
        with suppress(OSError, ValueError):
            copy = msgspec.convert(json.loads(file.read_bytes()), Copy)
            if Path(copy.target).is_absolute() and not Path(copy.target).exists():
                continue
            sources = list(map(Path, copy.sources))
            has_read_whole = any(
                path.is_relative_to(source) for source in sources for path in (*paths, *without_subfolders)
            )
            if has_read_whole or any(source.is_relative_to(path) for source in sources for path in paths):
                yield copy
