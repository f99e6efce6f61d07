"""Lists and downloads the objects of a bucket. Every failure is an OSError."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from otel_runtree.storage import buckets

if TYPE_CHECKING:
    from obstore import ObjectMeta

# Items are small, so the time goes into waiting for answers.
PARALLEL_DOWNLOADS = 16
# The timeout covers a whole download, which may be a file of gigabytes.
_TIMEOUT_SECONDS, _RETRIES = 3600, 3
_CHUNK_BYTES = 2**20


class StoredObject(NamedTuple):
    key: str
    size: int
    modified: datetime
    etag: str | None


class KeyIsNoPath(OSError):
    """The bucket has a key that `PathReader` cannot name."""


class PathReader:
    """Reads with obstore, which is fast but takes keys for paths.

    It refuses a whole listing that holds `a//b`, `a/./b` or a control character, and lists `/a` as `a`.
    """

    def __init__(self, bucket: str, ca_file: Path | None) -> None:
        with self._errors():
            self._store = buckets.connect(bucket, timeout=_TIMEOUT_SECONDS, retries=_RETRIES, ca_file=ca_file)

    def under(self, prefix: str) -> list[StoredObject]:
        with self._errors():
            return [_stored(meta) for page in self._store.list(prefix or None) for meta in page]

    def head(self, key: str) -> StoredObject | None:
        with self._errors():
            try:
                return _stored(self._store.head(key))
            except FileNotFoundError:
                return None

    def content(self, stored: StoredObject) -> Iterator[bytes]:
        with self._errors():
            try:
                yield from self._store.get(stored.key)
            except FileNotFoundError:
                raise KeyIsNoPath from None

    @contextmanager
    def _errors(self) -> Iterator[None]:
        from obstore.exceptions import BaseError, InvalidPathError

        try:
            yield
        except InvalidPathError:
            raise KeyIsNoPath from None
        except BaseError as error:
            raise OSError(str(error)) from None


def _stored(meta: ObjectMeta) -> StoredObject:
    return StoredObject(meta["path"], meta["size"], meta["last_modified"], meta["e_tag"])


class AnyKeyReader:
    """Reads with botocore, which takes any key but is several times slower."""

    def __init__(self, bucket: str, ca_file: Path | None) -> None:
        try:
            from botocore.config import Config
            from botocore.session import Session
        except ImportError:
            raise OSError("it has a key that needs botocore: pip install --upgrade 'otel-runtree[s3]'") from None
        # Both readers must act as the same user, so this one too ignores the files and profiles of `~/.aws`.
        defaults = {"profile": None, "config_file": os.devnull, "credentials_file": os.devnull}
        self._bucket = bucket
        with self._errors():
            session = Session({name: (None, None, default, None) for name, default in defaults.items()})
            self._client = session.create_client(
                "s3",
                os.environ.get("AWS_REGION"),
                endpoint_url=buckets.endpoint() or None,
                verify=ca_file and str(ca_file),
                config=Config(max_pool_connections=PARALLEL_DOWNLOADS, retries={"max_attempts": _RETRIES}),
            )

    def under(self, prefix: str) -> list[StoredObject]:
        with self._errors():
            pages = self._client.get_paginator("list_objects_v2").paginate(
                Bucket=self._bucket, Prefix=prefix and f"{prefix}/"
            )
            entries = (entry for page in pages for entry in page.get("Contents", ()))
            return [StoredObject(one["Key"], one["Size"], one["LastModified"], one.get("ETag")) for one in entries]

    def content(self, stored: StoredObject) -> Iterator[bytes]:
        """Raises FileNotFoundError if the object has been deleted since the listing."""
        with self._errors():
            try:
                body = self._client.get_object(Bucket=self._bucket, Key=stored.key)["Body"]
            except self._client.exceptions.NoSuchKey:
                raise FileNotFoundError(stored.key) from None
            yield from body.iter_chunks(_CHUNK_BYTES)

    @contextmanager
    def _errors(self) -> Iterator[None]:
        from botocore.exceptions import BotoCoreError, ClientError

        try:
            yield
        except (BotoCoreError, ClientError) as error:
            raise OSError(str(error)) from None
