"""The spans that are kept beside an item: those of `runs/<name>.json` are in `runs/.spans/<name>.jsonl`.

The folder's name starts with a dot, so whatever reads a folder of items passes it over, in earlier releases too.
"""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path

import zstandard

from otel_runtree.model.finished import KeptHeader, KeptSpans
from otel_runtree.otlp import kept_header
from otel_runtree.storage.files import locked_folder, replace_file, replacing

FOLDER = ".spans"


def path_of(item_file: Path) -> Path:
    return item_file.parent / FOLDER / f"{item_file.name}l"


def find(item_file: Path) -> Path | None:
    return path if os.path.isfile(path := path_of(item_file)) else None  # noqa: PTH113 (Path's own test can raise)


def items_folder(file: Path) -> Path:
    """The folder that holds the item, for a file that is either an item or its kept spans."""
    return file.parent.parent if file.parent.name == FOLDER else file.parent


def header_of(file: Path) -> KeptHeader | None:
    """None for a damaged file. Whoever reads it will report the error."""
    with suppress(OSError, ValueError), file.open("rb") as lines:
        return kept_header.decode(lines.readline())
    return None


def replace_item(item_file: Path, content: bytes, kept: KeptSpans | None) -> None:
    """Write an item with its spans. Without any, those of the item that it replaces are removed."""
    if kept is None:
        if earlier := find(item_file):
            earlier.unlink(missing_ok=True)
        replace_file(item_file, content)
        return
    # The spans take their name just after the item does, so `remove_orphans` in another process never takes them.
    with replacing(path_of(item_file)) as file:
        file.write(kept_header.encode(kept.header))
        file.writelines(zstandard.ZstdDecompressor().read_to_iter(kept.requests))
        file.flush()
        replace_file(item_file, content)


def orphans(folder: Path) -> list[Path]:
    """The kept spans of items that were deleted. A file that we did not write is not among them."""
    found = []
    with suppress(FileNotFoundError, NotADirectoryError):
        names = os.listdir(folder / FOLDER)  # noqa: PTH208 (a `Path` for each of many files is slow)
        for name in set(names).difference(f"{name}l" for name in os.listdir(folder)):  # noqa: PTH208
            path = folder / FOLDER / name
            with suppress(OSError), path.open("rb") as file:
                is_ours = path.suffix == ".jsonl" and file.read(len(kept_header.START)) == kept_header.START
                # A listing can miss an item that is being replaced just then, so it is looked for once more.
                if is_ours and not (folder / name[:-1]).exists():
                    found.append(path)
    return found


def remove_orphans(folder: Path) -> None:
    with suppress(OSError), locked_folder(folder):
        for path in orphans(folder):
            path.unlink(missing_ok=True)
