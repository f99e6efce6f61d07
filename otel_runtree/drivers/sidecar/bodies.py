"""The bodies of requests, from their first byte until they are decoded: in memory while there is room, else on disk."""

from __future__ import annotations

import io
import tempfile
import threading
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import IO

from otel_runtree.drivers.live.settings import MB
from otel_runtree.drivers.sidecar.responses import ErrorStatus, Rejection
from otel_runtree.drivers.sidecar.settings import SidecarSettings
from otel_runtree.otlp.compression import decompress

LARGE_BODY = 4 * MB
"""A larger body always goes to disk, and is decoded on a thread that smaller ones do not wait for."""

# All bodies together may take this much memory.
_MAX_IN_MEMORY = 16 * MB
# A body up to this size is taken even when `max_inflight_mb` is used up, so that large ones cannot shut the others out.
_ALWAYS_TAKEN = 64 << 10
# A compressed body is read from its file in blocks of this size.
_BLOCK = 256 << 10
# A frame states the window that its reader must allocate. The Collector's is 8 MiB, or 32 MiB at its highest level.
_MAX_ZSTD_WINDOW = 32 * MB


class Bodies:
    """Makes bodies, and keeps the total of those that are open."""

    def __init__(self, settings: SidecarSettings, folder: Path) -> None:
        self.folder = folder
        self.max_body = int(settings.max_request_mb * MB)
        # A body is counted both compressed and decompressed, and a single request must always fit.
        self.max_total = max(settings.max_inflight_mb * MB, 2 * self.max_body)
        self.total = self.in_memory = 0
        self.lock = threading.Lock()

    def check_size(self, size: int) -> None:
        if size > self.max_body:
            raise Rejection(
                ErrorStatus.TOO_LARGE, f"a request may hold {self.max_body / MB:g} MiB; send smaller batches"
            )


class Body:
    def __init__(self, bodies: Bodies, *, is_admitted: bool = False) -> None:
        """`is_admitted` exempts a decompressed copy from `max_inflight_mb`, since only decoding it frees that space."""
        self._bodies = bodies
        self._is_admitted = is_admitted
        self._in_memory = 0
        self.file: IO[bytes] = io.BytesIO()
        self.size = 0

    def write(self, piece: bytes) -> None:
        bodies, size = self._bodies, self.size + len(piece)
        bodies.check_size(size)
        with bodies.lock:
            if size > _ALWAYS_TAKEN and bodies.total + len(piece) > bodies.max_total and not self._is_admitted:
                raise Rejection(
                    ErrorStatus.UNAVAILABLE, "the requests under way have reached max_inflight_mb; try again"
                )
            fits_in_memory = isinstance(self.file, io.BytesIO) and size <= LARGE_BODY
            fits_in_memory = fits_in_memory and bodies.in_memory + len(piece) <= _MAX_IN_MEMORY
            in_memory = size if fits_in_memory else 0
            bodies.total += len(piece)
            bodies.in_memory += in_memory - self._in_memory
            self.size, self._in_memory = size, in_memory
        try:
            if not fits_in_memory and isinstance(memory := self.file, io.BytesIO):
                self.file = tempfile.TemporaryFile(dir=bodies.folder)  # noqa: SIM115 (`close` closes it)
                self.file.write(memory.getbuffer())
            self.file.write(piece)
            self.file.flush()
        except OSError as error:
            message = f"the state folder cannot hold the request ({error.strerror}); try again"
            raise Rejection(ErrorStatus.UNAVAILABLE, message) from None

    def decompressed(self, encoding: str, max_size: float) -> Body | None:
        """A new body with the decompressed content, or None if that is more than `max_size` bytes."""
        decompressed = Body(self._bodies, is_admitted=True)
        self.file.seek(0)
        with ExitStack() as on_failure:
            on_failure.callback(decompressed.close)
            try:
                for block in decompress(iter(partial(self.file.read, _BLOCK), b""), encoding, _MAX_ZSTD_WINDOW):
                    decompressed.write(block)
                    if decompressed.size > max_size:
                        return None
            except (OSError, ValueError) as error:
                raise Rejection(ErrorStatus.UNDECODABLE, f"cannot read the {encoding} body: {error}") from None
            on_failure.pop_all()
        return decompressed

    def close(self) -> None:
        with self._bodies.lock:
            self._bodies.total -= self.size
            self._bodies.in_memory -= self._in_memory
            self.size = self._in_memory = 0
        with suppress(OSError):  # On a full disk, closing tries once more to write what is buffered.
            self.file.close()
