"""The journal of an engine without `state`. It has no name on disk, and yet outlives an engine that is killed.

SQLite opens files only by name. So the journal is opened in a private folder, which is then deleted. Descriptors of its
two files are left as a message in a pair of sockets that the agents hold, and that keeps the files in being. The next
engine takes the message, and copies the files into a private folder of its own.
"""

from __future__ import annotations

import os
import shutil
import socket
import sys
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

from otel_runtree.drivers.live.counts import Counts
from otel_runtree.drivers.live.journal.database import FILE_NAME
from otel_runtree.drivers.live.journal.journal import Journal
from otel_runtree.drivers.spool.spool import Descriptors
from otel_runtree.storage.files import make_private_folder

_FILE_NAMES = FILE_NAME, f"{FILE_NAME}-wal"


class UnnamedJournal(Journal):
    def __init__(self, spool: Descriptors, counts: Counts) -> None:
        prefix = f"otel-runtree-{spool.marker.hex()}-"
        make_private_folder(spool.folder)
        for left in spool.folder.glob(f"{prefix}*"):  # An engine was killed while it made its copy.
            shutil.rmtree(left, ignore_errors=True)
        self._private = tempfile.TemporaryDirectory(prefix=prefix, dir=spool.folder)
        paths = [Path(self._private.name, name) for name in _FILE_NAMES]
        if sys.platform == "win32":  # An open file cannot be deleted there, and no other engine follows this one.
            super().__init__(paths[0].parent, counts=counts, is_locked=True)
            return
        with self._private, ExitStack() as stack:
            sender, receiver = (stack.enter_context(socket.socket(fileno=os.dup(end))) for end in spool.journal)
            earlier = _newest_message(receiver)
            if earlier:
                socket.send_fds(sender, [b"."], earlier)
            for descriptor, path in zip(earlier, paths, strict=False):
                with open(descriptor, "rb") as source, path.open("wb") as copy:  # noqa: PTH123
                    source.seek(0)
                    shutil.copyfileobj(source, copy)
            super().__init__(paths[0].parent, counts=counts, is_locked=True)
            self.database.execute("PRAGMA wal_checkpoint")  # SQLite opens its write-ahead log at the first use.
            socket.send_fds(sender, [b"."], [stack.enter_context(path.open("rb")).fileno() for path in paths])
            if earlier:
                receiver.recv(1)
        self.folder = spool.folder

    def close(self) -> None:
        super().close()
        self._private.cleanup()


def _newest_message(receiver: socket.socket) -> list[int]:
    """Take all messages. There are two if an engine was killed just as it replaced the journal."""
    newest: list[int] = []
    receiver.setblocking(False)
    with suppress(BlockingIOError):
        while descriptors := socket.recv_fds(receiver, 1, len(_FILE_NAMES))[1]:
            for older in newest:
                os.close(older)
            newest = descriptors
    return newest
