"""`--where`: a user's SQL condition on the `items` view, which can read and can do nothing else."""

from __future__ import annotations

import re
import signal
import sqlite3
import sys
import threading
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from typing import NoReturn

from otel_runtree.analysis import database
from otel_runtree.analysis.rows import ItemLocation, Rows
from otel_runtree.analysis.sql_functions import SHORTHANDS, register_functions
from otel_runtree.model.item import Item
from otel_runtree.model.settings import SettingError
from otel_runtree.pipeline.signals.signal import SIGNAL_NAMES

# The slowest sensible condition takes seconds on a million items. One that joins them with themselves would take days.
_MAX_SECONDS = 60
# SQLite checks the deadline after this many of its instructions, which take a few milliseconds.
_STEPS_BETWEEN_CHECKS = 100_000
# This bounds what functions such as zeroblob() and printf() can allocate.
_MAX_VALUE_BYTES = 2**24
_ALLOWED = {sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION}
_REFUSED_FUNCTIONS = {"load_extension", "fts3_tokenizer"}
_QUOTED_OR_SHORTHAND = re.compile(
    rf"""'[^']*'|"[^"]*"|\b(?P<name>{"|".join(SHORTHANDS)})\s*\((?=\s*(?:'(?P<first>[^']*)')?)""", re.IGNORECASE
)
# A condition can reach people's labels only through these names.
_PEOPLES_LABELS = re.compile(r"\b(labels?|votes|part_labels|item_parts)\b", re.IGNORECASE)
_JUDGES_LABELS = re.compile(r"\bjudge\s*\(", re.IGNORECASE)


def reads_peoples_labels(condition: str | None) -> bool:
    return bool(_PEOPLES_LABELS.search(re.sub("'[^']*'", "", condition or "")))


def reads_labels(condition: str) -> bool:
    """True if it reads people's labels or a judge's."""
    return reads_peoples_labels(condition) or bool(_JUDGES_LABELS.search(condition))


def matching_ids(items: Sequence[Item], condition: str) -> set[str]:
    """Test items that no index has. They count as having no labels."""
    rows = Rows()
    for number, item in enumerate(items):
        rows.add(number, item, ItemLocation(b"", 0, 0, 0))
    with closing(database.connect(None)) as connection:
        register_functions(connection)
        for table in database.ITEM_TABLES:
            database.insert(connection, table, getattr(rows, table))
        return {items[number].id for number in matching_numbers(connection, condition)}


def matching_numbers(connection: sqlite3.Connection, condition: str) -> list[int]:
    """Raises SettingError for a condition that cannot be used."""
    # The newline ends any `--` comment in the condition, which would otherwise hide the closing bracket.
    test = f"({_QUOTED_OR_SHORTHAND.sub(_add_column_argument, condition)}\n)"
    deadline = time.monotonic() + _MAX_SECONDS
    connection.set_authorizer(_authorize)
    connection.set_progress_handler(lambda: time.monotonic() > deadline, _STEPS_BETWEEN_CHECKS)
    limit = connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, _MAX_VALUE_BYTES)
    try:
        with _cpu_limit():
            matching = {number for [number] in connection.execute(f"SELECT number FROM items WHERE {test}")}
            # A session whose traces were labelled by themselves matches only if each of its traces does.
            parts = Counter(number for [number] in connection.execute("SELECT number FROM item_parts"))
            met = Counter(row[0] for row in connection.execute(f"SELECT number FROM item_parts AS items WHERE {test}"))
            matching = (matching - parts.keys()) | {number for number in parts if met[number] == parts[number]}
            return sorted(number for number in matching if type(number) is int)
    except (sqlite3.Error, ValueError, TimeoutError) as error:
        if (code := database.error_code(error)) in database.DAMAGED:
            raise
        if code == sqlite3.SQLITE_INTERRUPT and time.monotonic() <= deadline:
            raise KeyboardInterrupt from None
        cause = f"it took more than {_MAX_SECONDS} s" if time.monotonic() > deadline else str(error)
    finally:
        connection.set_authorizer(None)
        connection.set_progress_handler(None, 0)
        connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, limit)
    raise SettingError(f"cannot use --where {condition!r}: {cause}{_hint(connection, cause)}")


@contextmanager
def _cpu_limit() -> Iterator[None]:
    """Stop a regular expression that backtracks for ever. SQLite's deadline cannot interrupt it, but a signal can."""

    def stop(*_: object) -> NoReturn:
        raise TimeoutError

    if sys.platform == "win32" or threading.current_thread() is not threading.main_thread():
        yield
        return
    handler = signal.signal(signal.SIGVTALRM, stop)
    signal.setitimer(signal.ITIMER_VIRTUAL, _MAX_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, handler)


def _add_column_argument(match: re.Match[str]) -> str:
    if not match["name"]:
        return match[0]
    name = match["name"].lower()
    if name == "signal" and match["first"] is not None and match["first"] not in SIGNAL_NAMES:
        raise SettingError(f"there is no signal {match['first']!r}; the signals are {', '.join(SIGNAL_NAMES)}")
    return f"{match[0]}{SHORTHANDS[name][0]}, "


def _authorize(action: int, _: str | None, name: str | None, *__: str | None) -> int:
    is_refused = action not in _ALLOWED or (action == sqlite3.SQLITE_FUNCTION and name in _REFUSED_FUNCTIONS)
    return sqlite3.SQLITE_DENY if is_refused else sqlite3.SQLITE_OK


def _hint(connection: sqlite3.Connection, cause: str) -> str:
    if cause.startswith("no such column"):
        columns = [column[0] for column in connection.execute("SELECT * FROM items LIMIT 0").description]
        return f". Text goes in single quotes, and the columns are {', '.join(columns[1:])}"
    if cause.startswith("no such function"):
        return f". Besides SQLite's own, the functions are {', '.join(SHORTHANDS)}"
    if cause.startswith("user-defined function"):
        return ". Is each pattern after REGEXP a regular expression?"
    return ". It must be one condition that only reads" if "authoriz" in cause or "one statement" in cause else ""
