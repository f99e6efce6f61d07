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
from otel_runtree.labels.rows import JUDGES_STORE


def _contains(names: str, name: object) -> bool:
    return name in json.loads(names)


def _json_value(values: str, name: object) -> Any:
    return storable(json.loads(values).get(name))


def _votes(labels: str, question: object, value: object) -> int:
    return len(
        {label["annotator"] for label in _human_answers(labels, question) if is_same_answer(label["value"], value)}
    )


def is_same_answer(answer: object, value: object) -> bool:
    """Compare as text, because one store keeps a rating as 4.0 and another as "4"."""
    return str(answer).removesuffix(".0") == str(value).removesuffix(".0")


def _human_answers(labels: str, question: object) -> list[dict[str, Any]]:
    answers = (label for label in json.loads(labels) if label["question"] == question)
    return [label for label in answers if label["store"] != JUDGES_STORE]


def _label(labels: str, question: object) -> Any:
    """The answer about the whole run that most people gave. NULL on a tie."""
    given = {
        (label["annotator"], label["value"]) for label in _human_answers(labels, question) if label["level"] == "run"
    }
    return commonest(value for _, value in given)


def _judge(labels: str, question: object, name: object = None) -> Any:
    """The answer about the whole run of the judge with this name, or the commonest of all judges'."""
    return commonest(
        label["value"]
        for label in json.loads(labels)
        if (label["question"], label["store"], label["level"]) == (question, JUDGES_STORE, "run")
        and name in (None, label["annotator"])
    )


def commonest(values: Iterable[object]) -> Any:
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


# The column that each function of `--where` reads, and its implementation. An SQL function cannot see the row, so
# `where.py` passes the column in, by rewriting `score('x')` to `score(scores, 'x')`.
SHORTHANDS: dict[str, tuple[str, Any]] = {
    "signal": ("signals", _contains),
    "tool": ("tools", _contains),
    "model": ("models", _contains),
    "tag": ("tags", _contains),
    "warning": ("warnings", _contains),
    "score": ("scores", _json_value),
    "attribute": ("attributes", _json_value),
    "label": ("labels", _label),
    "judge": ("labels", _judge),
    "votes": ("labels", _votes),
}


def register_functions(connection: sqlite3.Connection) -> None:
    functions: dict[str, Any] = {name: function for name, (_, function) in SHORTHANDS.items()}
    functions |= {
        "regexp": _regexp,
        "attribute_text": _attribute_text,
        "log_of_mean": _log_of_mean,
        "text_hash": _text_hash,
    }
    for name, function in functions.items():
        connection.create_function(name, function.__code__.co_argcount, function, deterministic=True)
    connection.create_function("judge", _judge.__code__.co_argcount - 1, _judge, deterministic=True)
    # SQLite declares a table-valued function when it is first used, which the authorizer would take for a write.
    connection.execute("SELECT * FROM json_each('[]'), json_tree('[]')").fetchall()
