"""All that a state folder holds, for a search that no compression hides a word from."""

import re
import shutil
import sqlite3
import tempfile
from contextlib import closing, suppress
from pathlib import Path

import zstandard


def state_bytes(folder):
    """Every file, every blob of its databases, and whatever can be decompressed of either, even in a free page.

    It reads a copy, so that opening a database changes nothing. Call it from a process that has no journal open, since
    closing a file drops the process's locks on it.
    """
    found = []
    with tempfile.TemporaryDirectory() as copy:
        shutil.copytree(folder, copy, dirs_exist_ok=True)
        found += [file.read_bytes() for file in Path(copy).rglob("*") if file.is_file()]
        for file in list(Path(copy).rglob("*.sqlite")):
            # A blob that spans several pages is in pieces in the file.
            with closing(sqlite3.connect(file)) as database, suppress(sqlite3.DatabaseError):
                for (table,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall():
                    rows = database.execute(f"SELECT * FROM {table}")
                    found += [value for row in rows for value in row if isinstance(value, bytes)]
    return b"\n".join(piece for data in found for piece in _with_frames_opened(data))


def _with_frames_opened(data):
    yield data
    for start in re.finditer(re.escape(zstandard.FRAME_HEADER), data):
        with suppress(zstandard.ZstdError):
            opened = zstandard.ZstdDecompressor().decompressobj().decompress(memoryview(data)[start.start() :])
            yield from _with_frames_opened(opened)
