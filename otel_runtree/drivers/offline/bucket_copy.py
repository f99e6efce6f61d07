"""Reads `s3://` inputs by way of a copy in the user's cache, so that every command treats them as it treats files.

Only the objects that have changed since the last time are fetched, and those that have gone are removed.
"""

from __future__ import annotations

import hashlib
import os
import shutil
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from urllib.parse import quote
from zlib import crc32

from platformdirs import user_cache_path

from otel_runtree.drivers.offline.bucket_readers import (
    PARALLEL_DOWNLOADS,
    AnyKeyReader,
    KeyIsNoPath,
    PathReader,
    StoredObject,
)
from otel_runtree.storage import buckets
from otel_runtree.storage.files import replacing

# File systems allow 255 bytes in a name, and a digest goes before one that was shortened.
_LONGEST_NAME = 230
# Quoting never gives these names, so they cannot be those of other keys.
_NOT_NAMES = {"": "%", ".": "%2E", "..": "%2E%2E"}


def copies_folder() -> Path:
    return user_cache_path("otel-runtree") / "s3"


def local_copy(url: str, is_wanted: Callable[[Path], bool], ca_file: Path | None = None) -> Path:
    """The file or folder that now has the content of an object or a prefix. Raises OSError or SettingError."""
    path = buckets.parse(url)
    if buckets.was_used_before_fork():
        raise OSError("S3 cannot be read in a process that was forked after its parent used S3; use the spawn method")
    (copies := copies_folder()).mkdir(0o700, parents=True, exist_ok=True)
    bucket_folder = copies / hashlib.sha256(buckets.endpoint().encode()).hexdigest()[:8] / path.bucket
    copy_path = _local(bucket_folder, path.prefix) if path.prefix else bucket_folder
    try:
        for above in copy_path.parents:
            if above.is_file():  # It is the copy of an object whose key is now also a prefix.
                above.unlink(missing_ok=True)
        reader = PathReader(path.bucket, ca_file)
        # A key may also be the prefix of others. The address then means the object, unless it ends in a slash.
        may_be_object = is_wanted(copy_path) and path.prefix and not url.endswith("/")
        if may_be_object and (single := reader.head(path.prefix)) and single.size:
            return _copy_object(reader, single, copy_path)
        try:
            is_prefix = _copy_prefix(reader, path.prefix, bucket_folder, copy_path, is_wanted)
        except KeyIsNoPath:
            any_key = AnyKeyReader(path.bucket, ca_file)
            is_prefix = _copy_prefix(any_key, path.prefix, bucket_folder, copy_path, is_wanted)
        if is_prefix:
            return copy_path
        if single := reader.head(path.prefix):
            return _copy_object(reader, single, copy_path)
    except KeyIsNoPath:  # The one object that was asked for has just been deleted.
        pass
    except OSError as error:
        raise OSError(buckets.cause_of(error)) from None
    raise OSError("there is no such object or prefix")


def _copy_object(reader: PathReader, stored: StoredObject, file: Path) -> Path:
    file = file.with_name(_marked(file.name)) if file.is_dir() else file
    _fetch(reader, file, stored)
    return file


def _copy_prefix(
    reader: PathReader | AnyKeyReader, prefix: str, bucket_folder: Path, folder: Path, is_wanted: Callable[[Path], bool]
) -> bool:
    """Bring the folder up to date. Return False if no key has that prefix."""
    if not (listed := reader.under(prefix)) and prefix:
        return False
    # An empty object holds no trace, and is what consoles write to stand for a folder.
    wanted = _files_for((stored for stored in listed if stored.size), bucket_folder, is_wanted)
    if folder.is_file():
        folder.unlink(missing_ok=True)
    folder.mkdir(parents=True, exist_ok=True)
    for file in folder.rglob("[!.]*"):
        if file not in wanted and file.is_file():
            file.unlink(missing_ok=True)
    for file in filter(Path.is_dir, wanted):
        shutil.rmtree(file)
    with ThreadPoolExecutor(PARALLEL_DOWNLOADS) as downloads:
        list(downloads.map(partial(_fetch, reader), wanted, wanted.values()))
    return True


def _files_for(
    listed: Iterable[StoredObject], bucket_folder: Path, is_wanted: Callable[[Path], bool]
) -> dict[Path, StoredObject]:
    """A file for each wanted object. It is renamed if a folder has its name, or another file does but for the case."""
    files = {file: stored for stored in listed if is_wanted(file := _local(bucket_folder, stored.key))}
    taken = {str(above).lower() for parent in {file.parent for file in files} for above in (parent, *parent.parents)}
    for file in list(files):
        if (name := str(file).lower()) in taken:
            files[file.with_name(_marked(file.name))] = files.pop(file)
        taken.add(name)
    return files


def _local(bucket_folder: Path, key: str) -> Path:
    """A key's path, which stays inside the folder."""
    names = (_NOT_NAMES.get(part) or quote(part, safe=" =") for part in key.split("/"))
    return bucket_folder.joinpath(*(name if len(name) <= _LONGEST_NAME else _marked(name) for name in names))


def _marked(name: str) -> str:
    """A short name that no key has. It keeps the ending, and the dot of a hidden name, which decide if it is read."""
    digest = hashlib.sha256(name.encode()).hexdigest()[:16]
    return f"{'.' if name.startswith('.') else ''}{digest}+{name[-_LONGEST_NAME:]}"


def _fetch(reader: PathReader | AnyKeyReader, file: Path, stored: StoredObject) -> None:
    # S3's times are whole seconds, which misses two writes in one second. So the copy's modification time gets a
    # fraction of a second from the ETag, which changes with the content.
    stamp = int(stored.modified.timestamp()) * 10**9 + crc32(str(stored.etag).encode()) % 10**6 * 1000
    if file.is_file() and ((status := file.stat()).st_mtime_ns, status.st_size) == (stamp, stored.size):
        return
    try:
        with replacing(file) as copy:
            copy.writelines(reader.content(stored))
            copy.flush()
            os.utime(copy.name, ns=(stamp, stamp))
    except FileNotFoundError:  # It has been deleted since the listing.
        file.unlink(missing_ok=True)
