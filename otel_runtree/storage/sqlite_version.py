"""The oldest SQLite that the journal and the index run on. Python uses the system's, which may be years older."""

from __future__ import annotations

import sqlite3

from otel_runtree.model.settings import SettingError

# Window functions came with this version. Red Hat Enterprise Linux 8 has 3.26, and Ubuntu 20.04 has 3.31.
_OLDEST = (3, 25)


def require_recent_sqlite() -> None:
    if sqlite3.sqlite_version_info < _OLDEST:
        raise SettingError(
            f"this Python uses SQLite {sqlite3.sqlite_version}, and otel-runtree needs {_OLDEST[0]}.{_OLDEST[1]} or "
            "later; use a Python that brings its own, such as uv's or conda's"
        )
