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
from typing import NamedTuple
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
from otel_runtree.storage.files import make_private_folder, replacing

# File systems allow 255 bytes in a name, and a digest goes before one that was shortened.
_LONGEST_NAME = 230
# Quoting never gives these names, so they cannot be those of other keys.
_NOT_NAMES = {"": "%", ".": "%2E", "..": "%2E%2E"}


def copies_folder() -> Path:
    return user_cache_path("otel-runtree") / "s3"


class NoSuchPrefix(OSError):
    """The bucket has nothing under that address."""


class LocalCopy(NamedTuple):
    path: Path
    """The file or folder that has the content of an object or a prefix."""
    objects: dict[Path, StoredObject]
    """The object that each file is a copy of."""


def path_of_copy(url: str) -> Path:
    path = buckets.parse(url)
    bucket_folder = copies_folder() / hashlib.sha256(buckets.endpoint().encode()).hexdigest()[:8] / path.bucket
    return _local(bucket_folder, path.prefix) if path.prefix else bucket_folder


def local_copy(url: str, is_wanted: Callable[[Path], bool], ca_file: Path | None = None) -> LocalCopy:
    """Bring the copy of an object or a prefix up to date. Raises OSError or SettingError."""
    path = buckets.parse(url)
    if buckets.was_used_before_fork():
        raise OSError("S3 cannot be read in a process that was forked after its parent used S3; use the spawn method")
    make_private_folder(copies_folder())
    bucket_folder, copy_path = path_of_copy(buckets.SCHEME + path.bucket), path_of_copy(url)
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
            objects = _copy_prefix(reader, path.prefix, bucket_folder, copy_path, is_wanted)
        except KeyIsNoPath:
            any_key = AnyKeyReader(path.bucket, ca_file)
            objects = _copy_prefix(any_key, path.prefix, bucket_folder, copy_path, is_wanted)
        if objects is not None:
            return LocalCopy(copy_path, objects)
        if single := reader.head(path.prefix):
            return _copy_object(reader, single, copy_path)
    except KeyIsNoPath:  # The one object that was asked for has just been deleted.
        pass
    except OSError as error:
        raise OSError(buckets.cause_of(error)) from None
    _remove(copy_path)
    _remove(copy_path.with_name(_marked(copy_path.name)))
    raise NoSuchPrefix("there is no such object or prefix")


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def _copy_object(reader: PathReader, stored: StoredObject, file: Path) -> LocalCopy:
    file = file.with_name(_marked(file.name)) if file.is_dir() else file
    _fetch(reader, file, stored)
    return LocalCopy(file, {file: stored})


def _copy_prefix(
    reader: PathReader | AnyKeyReader, prefix: str, bucket_folder: Path, folder: Path, is_wanted: Callable[[Path], bool]
) -> dict[Path, StoredObject] | None:
    """Bring the folder up to date, and return its files with their objects. Return None if no key has that prefix."""
    if not (listed := reader.under(prefix)) and prefix:
        return None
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
    return wanted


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
