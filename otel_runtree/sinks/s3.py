"""A prefix of an S3 bucket, with one `<id>.json` for each item, as in a folder.

Every put is conditional on what was read just before. So of several writers, the one with the newest revision wins.
"""

from __future__ import annotations

import logging
import pickle
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from otel_runtree.model.finished import Feedback, FinishedTrace
from otel_runtree.model.item import Item
from otel_runtree.sinks.base import Forgotten, NoteStore, Unavailable
from otel_runtree.sinks.folder import file_name
from otel_runtree.sinks.replacing import ReplacementRule
from otel_runtree.sinks.settings import SinkSettings
from otel_runtree.storage import buckets, forgotten, late_scores

if TYPE_CHECKING:
    from obstore.store import S3Store

_log = logging.getLogger("otel_runtree")

FORGOTTEN_SECONDS = 1.0
"""The record of forgotten runs is read again when it is this old. `forget` waits for that before it deletes."""
# A conditional put fails only when another writer's has succeeded, so a few attempts are enough.
_MAX_PUT_ATTEMPTS = 8
# A put takes tens of milliseconds, nearly all of it waiting, so a live driver makes this many at a time.
_PARALLEL_PUTS = 16


class S3Sink:
    def __init__(self, url: str, settings: SinkSettings, notes: NoteStore | None) -> None:
        self._path = buckets.parse(url)
        self.name = url
        self._rule = ReplacementRule(url, notes)
        client = _Client(self._path.bucket, settings.sink_timeout, settings.sink_ca)
        self._client = _ClientProcess(client) if buckets.was_used_before_fork() else client
        self.parallel_writes = _PARALLEL_PUTS if self._client is client else 1
        self._forgotten, self._forgotten_lock = forgotten.ForgottenRuns(), threading.Lock()
        self._forgotten_etag: str | None = None
        self._forgotten_until, self._knows_forgotten, self._has_warned = 0.0, False, False

    def write(self, trace: FinishedTrace) -> None:
        if self._forgotten_runs().has_item(trace.item):
            raise Forgotten
        # Most items are new, and then take one request.
        if trace.item.revision == 1 and self._put(self._rule.to_write(trace, lambda _: None) or trace.item, None):
            return
        if not any(self._replace(trace) for _ in range(_MAX_PUT_ATTEMPTS)):
            raise Unavailable(f"other writers keep changing this item in {self.name}")

    def write_feedback(self, feedback: Sequence[Feedback]) -> None:
        # A score's name comes from its content, so one that is already there needs nothing more.
        for late in feedback:
            if not self._forgotten_runs().has_id(late.trace_id):
                name, content = late_scores.stored_form(late)
                self._call("put", name, content, None)
                if self._forgotten_runs().has_id(late.trace_id):
                    self._call("delete", name)

    def close(self) -> None:
        if isinstance(self._client, _ClientProcess):
            self._client.close()

    def _replace(self, trace: FinishedTrace) -> bool:
        """Read the stored item and replace it. Return False if another writer changed it in between."""
        etags: dict[str, str | None] = {}

        def read(item_id: str) -> bytes | None:
            stored: tuple[bytes | None, str | None] = self._call("get", file_name(item_id))
            content, etags[item_id] = stored
            return content

        chosen = self._rule.to_write(trace, read)
        return chosen is None or self._put(chosen, etags.get(chosen.id))

    def _put(self, item: Item, etag: str | None) -> bool:
        is_written = self._call("put", file_name(item.id), item.to_json() + b"\n", etag)
        # `forget` may have come and gone while the put was under way.
        if self._forgotten_runs().has_item(item):
            self._call("delete", file_name(item.id))
            raise Forgotten
        if not (self._knows_forgotten or self._has_warned):
            self._has_warned = True
            _log.warning("%s takes items but did not say which runs are forgotten, so one may return.", self.name)
        return bool(is_written)

    def _forgotten_runs(self) -> forgotten.ForgottenRuns:
        with self._forgotten_lock:
            if (now := time.monotonic()) > self._forgotten_until:
                self._knows_forgotten = self._read_forgotten()
                self._forgotten_until = now + FORGOTTEN_SECONDS
            return self._forgotten

    def _read_forgotten(self) -> bool:
        try:
            content, etag = self._call("get", forgotten.FILE_NAME, self._forgotten_etag)
            if etag != self._forgotten_etag:
                self._forgotten, self._forgotten_etag = forgotten.ForgottenRuns(content or b""), etag
        except ValueError as error:
            raise Unavailable(f"{self.name}/{forgotten.FILE_NAME} cannot be read: {error}") from None
        except Unavailable:
            # A role that may only put can still deliver new items, so this failure stops nothing.
            return False
        return True

    def _call(self, method: str, name: str, *arguments: Any) -> Any:
        try:
            return self._client.call(method, self._path.key(name), *arguments)
        except OSError as error:
            # Even a refused key or a missing bucket is no fault of the item's, and can be put right while it waits.
            raise Unavailable(f"cannot write to {self.name}: {error}") from None


@dataclass
class _Client:
    bucket: str
    timeout: float
    ca_file: Path | None
    _connected: S3Store | None = None

    def call(self, method: str, *arguments: Any) -> Any:
        """Run `get`, `put` or `delete`. Every failure is an OSError."""
        from obstore.exceptions import BaseError

        try:
            return getattr(self, method)(*arguments)
        except (BaseError, OSError) as error:
            raise OSError(buckets.cause_of(error)) from None

    def get(self, key: str, known_etag: str | None = None) -> tuple[bytes | None, str | None]:
        """The content and the ETag. There is no content if the object is missing, or still has `known_etag`."""
        from obstore.exceptions import NotModifiedError

        try:
            stored = self._store.get(key, options={"if_none_match": known_etag} if known_etag else None)
        except FileNotFoundError:
            return None, None
        except NotModifiedError:
            return None, known_etag
        etag = stored.meta["e_tag"]
        return bytes(stored.bytes()), etag

    def put(self, key: str, content: bytes, etag: str | None) -> bool:
        """Write only if the object still has that ETag or, with None, does not exist. Return whether it did."""
        from obstore.exceptions import AlreadyExistsError, PreconditionError

        mode: Any = {"e_tag": etag} if etag else "create"
        try:
            self._store.put(key, content, mode=mode, attributes={"Content-Type": "application/json"})
        except (AlreadyExistsError, PreconditionError):
            return False
        return True

    def delete(self, key: str) -> None:
        self._store.delete(key)

    @property
    def _store(self) -> S3Store:
        if self._connected is None:
            # Retrying is the driver's job.
            self._connected = buckets.connect(self.bucket, timeout=self.timeout, retries=0, ca_file=self.ca_file)
        return self._connected


class _ClientProcess:
    """A `_Client` in a process of its own, for a forked child, which lacks the threads that the client started."""

    def __init__(self, client: _Client) -> None:
        self._client = client
        self._process: subprocess.Popen[bytes] | None = None

    def call(self, method: str, *arguments: Any) -> Any:
        process: Any = self._process or self._start()
        try:
            pickle.dump((method, arguments), process.stdin)
            process.stdin.flush()
            answer = pickle.load(process.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            self.close()
            raise OSError("the process of the S3 client has ended") from None
        if isinstance(answer, OSError):
            raise answer
        return answer

    def _start(self) -> subprocess.Popen[bytes]:
        program = f"import sys; sys.path = {list(map(str, sys.path))!r}; from {__name__} import _serve; _serve()"
        # In a session of its own it does not get the terminal's Ctrl-C, so it can still deliver the last items.
        self._process = subprocess.Popen(
            [sys.executable, "-I", "-c", program], stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True
        )
        assert self._process.stdin
        pickle.dump(self._client, self._process.stdin)
        return self._process

    def close(self) -> None:
        if process := self._process:
            self._process = None
            with suppress(OSError), process:
                process.kill()


def _serve() -> None:
    with suppress(EOFError, BrokenPipeError):
        client: _Client = pickle.load(sys.stdin.buffer)
        while True:
            method, arguments = pickle.load(sys.stdin.buffer)
            try:
                answer = client.call(method, *arguments)
            except OSError as error:
                answer = error
            pickle.dump(answer, sys.stdout.buffer)
            sys.stdout.buffer.flush()
