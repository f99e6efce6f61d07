"""Reads `s3://` inputs by way of a copy in the user's cache, so that every command treats them as it treats files.

Only the objects that have changed since the last time are fetched, and those that have gone are removed.
"""

from __future__ import annotations

import hashlib
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote
from zlib import crc32

from platformdirs import user_cache_path

from otel_runtree.storage import buckets
from otel_runtree.storage.files import replacing

if TYPE_CHECKING:
    from obstore import ObjectMeta
    from obstore.store import S3Store

# Items are small, so the time goes into waiting for answers.
_PARALLEL_DOWNLOADS = 16
# The timeout covers a whole download, which may be a file of gigabytes.
_TIMEOUT_SECONDS, _RETRIES = 3600, 3


def copies_folder() -> Path:
    return user_cache_path("otel-runtree") / "s3"


def local_copy(url: str, is_wanted: Callable[[Path], bool]) -> Path:
    """The file or folder that now has the content of an object or a prefix. Raises OSError or SettingError."""
    path = buckets.parse(url)
    from obstore.exceptions import BaseError

    if buckets.was_used_before_fork():
        raise OSError("S3 cannot be read in a process that was forked after its parent used S3; use the spawn method")
    (copies := copies_folder()).mkdir(0o700, parents=True, exist_ok=True)
    bucket_folder = copies / hashlib.sha256(buckets.endpoint().encode()).hexdigest()[:8] / path.bucket
    copy_path = _local(bucket_folder, path.prefix)
    try:
        store = buckets.connect(path.bucket, timeout=_TIMEOUT_SECONDS, retries=_RETRIES)
        listed = [meta for page in store.list(path.prefix or None) for meta in page]
        if not listed and path.prefix:
            _fetch(store, copy_path, store.head(path.prefix))
            return copy_path
        wanted = {file: meta for meta in listed if is_wanted(file := _local(bucket_folder, meta["path"]))}
        copy_path.mkdir(parents=True, exist_ok=True)
        for file in copy_path.rglob("[!.]*"):
            if file not in wanted and file.is_file():
                file.unlink(missing_ok=True)
        with ThreadPoolExecutor(_PARALLEL_DOWNLOADS) as downloads:
            list(downloads.map(partial(_fetch, store), wanted, wanted.values()))
    except (BaseError, OSError) as error:
        is_empty = isinstance(error, FileNotFoundError) and "NoSuchBucket" not in str(error)
        raise OSError("there is no such object or prefix" if is_empty else buckets.cause_of(error)) from None
    return copy_path


def _local(bucket_folder: Path, key: str) -> Path:
    """A key's path. It stays inside the folder, since the client refuses `.` and `..` and the rest is quoted."""
    return bucket_folder.joinpath(*(quote(part, safe=" =") for part in key.split("/")))


def _fetch(store: S3Store, file: Path, listed: ObjectMeta) -> None:
    # S3's times are whole seconds, which misses two writes in one second. So the copy's modification time gets a
    # fraction of a second from the ETag, which changes with the content.
    stamp = int(listed["last_modified"].timestamp()) * 10**9 + crc32(str(listed["e_tag"]).encode()) % 10**6 * 1000
    if file.is_file() and ((status := file.stat()).st_mtime_ns, status.st_size) == (stamp, listed["size"]):
        return
    try:
        with replacing(file) as copy:
            copy.writelines(store.get(listed["path"]))
            copy.flush()
            os.utime(copy.name, ns=(stamp, stamp))
    except FileNotFoundError:  # It has been deleted since the listing.
        file.unlink(missing_ok=True)
