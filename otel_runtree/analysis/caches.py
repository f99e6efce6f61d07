"""Work across the cached indexes: removing runs from all of them, and reusing one for a similar list of files.

An index drops a deleted file at its own next update, but that may never come. So each command first calls
`clear_deleted`. Beside an index, `<name>.checked` has the times at which its folders had last changed when all of its
files were found. Deleting a file changes its folder, so the usual check costs one `stat` for each folder.
"""

from __future__ import annotations

import json
import os
import sqlite3
from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import closing, suppress
from pathlib import Path

from otel_runtree.analysis import database, removing
from otel_runtree.storage.files import replace_file


def clear_deleted(item_ids: Collection[str] = (), but: Path | None = None) -> None:
    """Clear the indexes of files that have gone, and of these runs. One that is being updated clears itself."""
    for file in _index_files():
        with suppress(OSError, sqlite3.Error):
            if file != but and (item_ids or not _is_checked(file)):
                with database.lock(file).acquire(timeout=0):
                    _clear(file, item_ids)


def clear_runs(item_ids: Collection[str]) -> None:
    """Like `clear_deleted`, but it waits for each index. Raises OSError or sqlite3.Error."""
    for file in _index_files():
        with database.lock(file):
            _clear(file, item_ids)


def count_copies(item_ids: Collection[str]) -> int:
    """How many copies of the runs the indexes hold, leaving out those indexes that `clear_runs` deletes whole."""
    count = 0
    for file in _index_files():
        with suppress(sqlite3.DatabaseError), closing(_connect(file)) as connection:
            count += len(removing.copies_of(connection, item_ids)) if database.has_our_tables(connection) else 0
    return count


def reuse_similar(new: Path, paths: Sequence[str]) -> None:
    """Turn the index of a similar list of files into `new`, the index of `paths`, so that it need not start empty.

    A glob such as `runs/*.json` names a few more files each time. An index is similar if at least half of its files are
    still named, so a look at one file does not use up the index of thousands. The other files are removed from it, and
    so every answer is that of a new index.
    """
    named = set(map(os.fsencode, paths))
    folders = tuple(os.fsencode(path.rstrip(os.sep) + os.sep) for path in filter(os.path.isdir, paths))

    def split_files(connection: sqlite3.Connection) -> tuple[int, list[bytes]]:
        """How many of the index's files are still named, and those that are not."""
        held = [path for [path] in connection.execute("SELECT path FROM files")]
        unnamed = [path for path in held if path not in named and not path.startswith(folders)]
        return len(held) - len(unnamed), unnamed

    shared: dict[Path, int] = {}
    for file in database.of_other_file_lists(new):
        with suppress(sqlite3.Error), closing(_connect(file)) as connection:
            count, unnamed = split_files(connection)
            shared |= {file: count} if count >= len(unnamed) else {}
    for file in sorted(shared, key=shared.__getitem__, reverse=True):
        with suppress(OSError, sqlite3.Error), database.lock(new), database.lock(file).acquire(timeout=0):
            if not new.exists():
                with closing(_connect(file, busy_seconds=0)) as connection:
                    # This folds the log into the file, and fails if another command has the index open.
                    connection.execute("PRAGMA journal_mode = DELETE")
                    removing.remove_files_and_runs(connection, split_files(connection)[1], ())
                    _mark_for_converting(connection)
                database.remove(new)
                file.rename(new)
                database.remove(file)
                Path(f"{file}.lock").unlink()
            return


def _mark_for_converting(connection: sqlite3.Connection) -> None:
    """What is reported of a file in another format depends on whether it is named, and on the items beside it."""
    if connection.execute("SELECT 1 FROM files WHERE read_to IS NULL LIMIT 1").fetchone():
        with connection:
            database.set_state(connection, scan=None, must_convert=True)


def _index_files() -> list[Path]:
    with suppress(OSError):
        return sorted(database.cache_folder().glob("*.sqlite"))
    return []


def _connect(file: Path, busy_seconds: float = database.BUSY_SECONDS) -> sqlite3.Connection:
    return sqlite3.connect(f"{file.absolute().as_uri()}?mode=rw", uri=True, timeout=busy_seconds)


def _clear(file: Path, item_ids: Collection[str]) -> None:
    try:
        with closing(_connect(file)) as connection:
            changed_at, gone = _gone_files(connection)
            if is_kept := database.has_our_tables(connection):
                removing.remove_files_and_runs(connection, gone, item_ids)
    except sqlite3.DatabaseError as error:
        if database.error_code(error) == sqlite3.SQLITE_BUSY:
            raise
        database.remove(file)
        return
    # We cannot tell where another release's tables keep a run, and an index is only a cache.
    if not is_kept and (gone or item_ids):
        database.remove(file)
    else:
        replace_file(database.checked_file(file), json.dumps(changed_at).encode())


def _gone_files(connection: sqlite3.Connection) -> tuple[dict[str, int | None], list[bytes]]:
    """When each of the index's folders last changed, and the files that it lists and they no longer have."""
    names_by_folder, separator = defaultdict(set), os.fsencode(os.sep)
    for [path] in connection.execute("SELECT path FROM files"):
        folder, _, name = path.rpartition(separator)
        names_by_folder[folder + separator].add(name)
    changed_at, gone = {}, []
    for folder, names in names_by_folder.items():
        changed_at[os.fsdecode(folder)] = _changed_at(folder)
        try:
            names.difference_update(os.listdir(folder))  # noqa: PTH208 (a `Path` for each of many files is slow)
        except PermissionError:
            continue
        except (FileNotFoundError, NotADirectoryError):
            pass
        gone += [folder + name for name in names]
    return changed_at, gone


def _is_checked(file: Path) -> bool:
    with suppress(OSError, ValueError):
        changed_at = json.loads(database.checked_file(file).read_bytes())
        return all(_changed_at(os.fsencode(folder)) == time for folder, time in changed_at.items())
    return False


def _changed_at(folder: bytes) -> int | None:
    with suppress(OSError):
        return os.stat(folder).st_ctime_ns  # noqa: PTH116 (the path is bytes)
    return None
