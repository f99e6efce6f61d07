"""A folder, a file or an S3 prefix of items, with the few changes that erasing and masking make to it.

Both kinds are read as local files, since a bucket has a local copy. Every method raises OSError if it fails.
"""

from __future__ import annotations

import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any
from urllib.parse import unquote

from otel_runtree.drivers.offline.bucket_copy import NoSuchPrefix, local_copy, path_of_copy
from otel_runtree.drivers.offline.bucket_readers import PARALLEL_DOWNLOADS, StoredObject
from otel_runtree.drivers.offline.inputs import has_input_name
from otel_runtree.model.settings import SettingError, resolve
from otel_runtree.sinks.s3 import FORGOTTEN_SECONDS
from otel_runtree.sinks.settings import SinkSettings
from otel_runtree.storage import buckets, forgotten
from otel_runtree.storage.files import locked_file, locked_folder, replace_file, replacing
from otel_runtree.storage.forgotten import ForgottenInFolder, ForgottenRuns

if TYPE_CHECKING:
    from obstore.store import S3Store

# The timeout covers a whole put, which may be a file of gigabytes.
_TIMEOUT_SECONDS, _RETRIES = 3600, 3
# A conditional put fails only when another `forget` has just succeeded.
_MAX_PUT_ATTEMPTS = 8


def open_place(name: str, ca_file: Path | None = None) -> Place:
    """Raises OSError or SettingError."""
    if name.startswith(buckets.SCHEME):
        return Bucket(name, resolve(SinkSettings, {"sink_ca": ca_file}).sink_ca)
    if not (Path(name).is_dir() or Path(name).is_file()):
        raise SettingError(f"{name} is not a folder or a file")
    return Place(name, Path(name).absolute())


class Place:
    def __init__(self, name: str, path: Path) -> None:
        self.name, self.path = name, path

    @property
    def folder(self) -> Path:
        """Where its record of forgotten runs lies."""
        return self.path if self.path.is_dir() else self.path.parent

    def refresh(self) -> None:
        """See what writers have done up to now, once they know of the forgotten runs."""

    def forgotten(self, folder: Path) -> ForgottenRuns:
        return ForgottenInFolder(folder).read()

    def change_forgotten(self, folder: Path, content: Callable[[ForgottenRuns], bytes]) -> None:
        with locked_folder(folder), replacing(folder / forgotten.FILE_NAME, syncs=True) as file:
            file.write(content(self.forgotten(folder)))

    def delete(self, files: Iterable[Path]) -> None:
        for file in files:
            self._own(file).unlink(missing_ok=True)
            file.unlink(missing_ok=True)

    def keep_lines(self, file: Path, is_kept: Callable[[bytes], bool]) -> None:
        # Closing any descriptor of the file would release its lock, so the locked one is read.
        with (
            locked_file(file, creates=False) as locked,
            open(locked.fileno(), "rb", closefd=False) as lines,
            replacing(self._own(file), syncs=True) as new,
        ):
            new.writelines(filter(is_kept, lines))

    def replace(self, file: Path, new_name: Path, content: bytes) -> None:
        """Give a file other content and then another name, so that the old and the new content never both count."""
        replace_file(file, content)
        file.replace(new_name)

    def _own(self, file: Path) -> Path:
        """A link that the user has named is followed. One that lies in a folder may lead to someone else's store."""
        return file.resolve() if file == self.path else file


class Bucket(Place):
    def __init__(self, url: str, ca_file: Path | None) -> None:
        super().__init__(url, path_of_copy(url))
        self._ca_file, self._address = ca_file, buckets.parse(url)
        self._top = path_of_copy(buckets.SCHEME + self._address.bucket)
        self._objects: dict[Path, StoredObject] = {}
        self._writers_know_at = 0.0
        self.refresh()

    def refresh(self) -> None:
        time.sleep(max(0.0, self._writers_know_at - time.monotonic()))
        try:
            self.path, self._objects = local_copy(self.name, has_input_name, self._ca_file)
        except NoSuchPrefix:
            self.path, self._objects = path_of_copy(self.name), {}
            self.path.mkdir(parents=True, exist_ok=True)

    def forgotten(self, folder: Path) -> ForgottenRuns:
        return self._read_forgotten(folder)[0]

    def change_forgotten(self, folder: Path, content: Callable[[ForgottenRuns], bytes]) -> None:
        for _ in range(_MAX_PUT_ATTEMPTS):
            record, etag = self._read_forgotten(folder)
            if self._put(folder / forgotten.FILE_NAME, content(record), {"e_tag": etag} if etag else "create"):
                self._writers_know_at = time.monotonic() + FORGOTTEN_SECONDS
                return
        raise OSError(f"others keep changing {forgotten.FILE_NAME}")

    def delete(self, files: Iterable[Path]) -> None:
        files = list(files)
        with self._client() as client, ThreadPoolExecutor(PARALLEL_DOWNLOADS) as requests:
            list(requests.map(client.delete, [self._objects[file].key for file in files if file in self._objects]))
        super().delete(files)

    def keep_lines(self, file: Path, is_kept: Callable[[bytes], bool]) -> None:
        with file.open("rb") as lines, tempfile.TemporaryFile() as new:
            new.writelines(line for line in lines if is_kept(line))
            new.seek(0)
            # If the object has changed since it was copied, it stays, and the second look finds it again.
            self._put(file, new, {"e_tag": self._objects[file].etag})

    def replace(self, file: Path, new_name: Path, content: bytes) -> None:
        self._put(file, content, "overwrite")
        if new_name != file:
            self._put(new_name, content, "overwrite")
            self.delete([file])

    def _read_forgotten(self, folder: Path) -> tuple[ForgottenRuns, str | None]:
        with self._client() as client, suppress(FileNotFoundError):
            stored = client.get(self._key(folder / forgotten.FILE_NAME))
            etag = stored.meta["e_tag"]
            try:
                return ForgottenRuns(bytes(stored.bytes())), etag
            except ValueError as error:
                raise OSError(f"{forgotten.FILE_NAME} cannot be read: {error}") from None
        return ForgottenRuns(), None

    def _put(self, file: Path, content: bytes | IO[bytes], mode: Any) -> bool:
        """Returns False if the condition in `mode` was not met."""
        from obstore.exceptions import AlreadyExistsError, PreconditionError

        with self._client() as client, suppress(AlreadyExistsError, PreconditionError):
            client.put(self._key(file), content, mode=mode, use_multipart=False)
            return True
        return False

    def _key(self, file: Path) -> str:
        stored = self._objects.get(file)
        return stored.key if stored else unquote(file.relative_to(self._top).as_posix())

    @contextmanager
    def _client(self) -> Iterator[S3Store]:
        from obstore.exceptions import BaseError

        try:
            bucket = self._address.bucket
            yield buckets.connect(bucket, timeout=_TIMEOUT_SECONDS, retries=_RETRIES, ca_file=self._ca_file)
        except BaseError as error:
            raise OSError(buckets.cause_of(error)) from None
