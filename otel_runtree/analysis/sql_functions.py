"""The functions that the index adds to SQLite: those that `--where` offers, and those that our own queries need."""

from __future__ import annotations

import json
import math
import re
import sqlite3
import zlib
from collections import Counter
from collections.abc import Iterable
from typing import Any

from otel_runtree.analysis.rows import storable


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


# An SQL function cannot see the row, so each names the column that it reads. `where.py` rewrites `score('x')` to
# `score(scores, 'x')`.
SHORTHANDS: dict[str, tuple[str, Any]] = {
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


def register_functions(connection: sqlite3.Connection) -> None:
    for name, (_, function) in SHORTHANDS.items():
        connection.create_function(name, function.__code__.co_argcount, function, deterministic=True)
    for function in (_regexp, _attribute_text, _log_of_mean, _text_hash):
        connection.create_function(function.__name__[1:], function.__code__.co_argcount, function, deterministic=True)
    # SQLite declares a table-valued function when it is first used, which the authorizer would take for a write.
    connection.execute("SELECT * FROM json_each('[]'), json_tree('[]')").fetchall()
