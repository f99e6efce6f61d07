"""`--where`: a user's SQL condition on the `items` view, which can read and can do nothing else."""

from __future__ import annotations

import json
import math
import re
import signal
import sqlite3
import sys
import threading
import time
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

from otel_runtree.analysis.rows import storable
from otel_runtree.settings import SettingError
from otel_runtree.signals.signal import SIGNAL_NAMES

# The slowest sensible condition takes seconds on a million items. One that joins them with themselves would take days.
_MAX_SECONDS = 60
_STEPS_BETWEEN_CHECKS = 100_000
# This bounds what functions such as zeroblob() and printf() can allocate.
_MAX_VALUE_BYTES = 2**24
_ALLOWED = {sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION}
_REFUSED_FUNCTIONS = {"load_extension", "fts3_tokenizer"}


def _has(names: str, name: object) -> bool:
    return name in json.loads(names)


def _value(values: str, name: object) -> Any:
    return storable(json.loads(values).get(name))


def _votes(labels: str, question: object, value: object) -> int:
    return len({one["annotator"] for one in _answers(labels, question) if _is_same(one["value"], value)})


def _is_same(answer: object, value: object) -> bool:
    """One store has a rating as 4.0 and another as "4"."""
    return str(answer).removesuffix(".0") == str(value).removesuffix(".0")


def _answers(labels: str, question: object) -> list[dict[str, Any]]:
    """Those of people. A judge's are in the `import` store."""
    return [one for one in json.loads(labels) if one["question"] == question and one["store"] != "import"]


def _label(labels: str, question: object) -> Any:
    """The answer about the whole run that most people gave. NULL on a tie."""
    given = {(one["annotator"], one["value"]) for one in _answers(labels, question) if one["level"] == "run"}
    return _commonest(value for _, value in given)


def _judge(labels: str, question: object) -> Any:
    wanted = question, "import", "run"
    return _commonest(
        one["value"] for one in json.loads(labels) if (one["question"], one["store"], one["level"]) == wanted
    )


def _commonest(values: Iterable[object]) -> Any:
    top = Counter(values).most_common(2)
    return top[0][0] if len(top) == 1 or (top and top[0][1] > top[1][1]) else None


def _regexp(pattern: str, text: object) -> bool | None:
    return None if text is None else re.search(pattern, str(text)) is not None


def _attribute_text(attributes: str, name: str) -> str | None:
    value = json.loads(attributes).get(name)
    return value if isinstance(value, str | None) else json.dumps(value, ensure_ascii=False)


def _log_of_mean(durations: str | float | None) -> float | None:
    times = [float(time) for time in durations.split(",")] if isinstance(durations, str) else [durations or 0]
    return math.log(sum(times) / len(times)) if sum(times) > 0 else None


def _text_hash(text: str) -> int:
    return zlib.crc32(text.encode())


# An SQL function cannot see the row, so `score('x')` is rewritten to `score(scores, 'x')`.
_SHORTHANDS: dict[str, tuple[str, Any]] = {
    "signal": ("signals", _has),
    "tool": ("tools", _has),
    "model": ("models", _has),
    "tag": ("tags", _has),
    "warning": ("warnings", _has),
    "score": ("scores", _value),
    "attribute": ("attributes", _value),
    "label": ("labels", _label),
    "judge": ("labels", _judge),
    "votes": ("labels", _votes),
}
_QUOTED_OR_SHORTHAND = re.compile(
    rf"""'[^']*'|"[^"]*"|\b(?P<name>{"|".join(_SHORTHANDS)})\s*\((?=\s*(?:'(?P<first>[^']*)')?)""", re.IGNORECASE
)


def register_functions(connection: sqlite3.Connection) -> None:
    for name, (_, function) in _SHORTHANDS.items():
        connection.create_function(name, function.__code__.co_argcount, function, deterministic=True)
    for function in (_regexp, _attribute_text, _log_of_mean, _text_hash):
        connection.create_function(function.__name__[1:], function.__code__.co_argcount, function, deterministic=True)
    # SQLite declares a table-valued function when it is first used, which the authorizer would take for a write.
    connection.execute("SELECT * FROM json_each('[]'), json_tree('[]')").fetchall()


def matching_numbers(connection: sqlite3.Connection, condition: str) -> list[int]:
    """Raises SettingError for a condition that cannot be used."""
    # The line end closes a comment at the end of the condition.
    query = f"SELECT number FROM items WHERE ({_QUOTED_OR_SHORTHAND.sub(_expand, condition)}\n)"
    deadline = time.monotonic() + _MAX_SECONDS
    connection.set_authorizer(_authorize)
    connection.set_progress_handler(lambda: time.monotonic() > deadline, _STEPS_BETWEEN_CHECKS)
    limit = connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, _MAX_VALUE_BYTES)
    try:
        with _cpu_limit():
            return [number for [number] in connection.execute(query) if type(number) is int]
    except (sqlite3.Error, ValueError, TimeoutError) as error:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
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
    """SQLite cannot stop a regular expression that backtracks for ever. Only a signal can, where there are signals."""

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


def _expand(found: re.Match[str]) -> str:
    if not found["name"]:
        return found[0]
    name = found["name"].lower()
    if name == "signal" and found["first"] is not None and found["first"] not in SIGNAL_NAMES:
        raise SettingError(f"there is no signal {found['first']!r}; the signals are {', '.join(SIGNAL_NAMES)}")
    return f"{found[0]}{_SHORTHANDS[name][0]}, "


def _authorize(action: int, _: str | None, name: str | None, *__: str | None) -> int:
    is_refused = action not in _ALLOWED or (action == sqlite3.SQLITE_FUNCTION and name in _REFUSED_FUNCTIONS)
    return sqlite3.SQLITE_DENY if is_refused else sqlite3.SQLITE_OK


def _hint(connection: sqlite3.Connection, cause: str) -> str:
    if cause.startswith("no such column"):
        columns = [column[0] for column in connection.execute("SELECT * FROM items LIMIT 0").description]
        return f". Text goes in single quotes, and the columns are {', '.join(columns[1:])}"
    if cause.startswith("no such function"):
        return f". Besides SQLite's own, the functions are {', '.join(_SHORTHANDS)}"
    if cause.startswith("user-defined function"):
        return ". Is each pattern after REGEXP a regular expression?"
    return ". It must be one condition that only reads" if "authoriz" in cause or "one statement" in cause else ""
