"""How much of a disk new spans may take."""

from __future__ import annotations

import shutil
from pathlib import Path
from typing import NamedTuple

from otel_runtree.drivers.live.settings import MB


class Disk(NamedTuple):
    total: int
    free: int

    @classmethod
    def of(cls, folder: Path) -> Disk:
        usage = shutil.disk_usage(folder)
        return cls(usage.total, usage.free)

    @property
    def reserve(self) -> int:
        """The bytes that new spans leave free, since finishing and pruning stored traces also need to write."""
        return min(64 * MB, self.total // 4)
