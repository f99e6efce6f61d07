"""`cases`, which reads a file of test cases, and the `Case` that marks the runs which play it."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from otel_runtree.drivers.inprocess.current_case import enter_case, leave_case
from otel_runtree.model.cases import CASES_VERSION, derived_case_id, words_digest
from otel_runtree.model.jsontext import loads
from otel_runtree.sources.streams import Content


@dataclass(frozen=True)
class Case:
    """One task for the agent. Runs that start inside `with case:` carry its id as their `case_id`."""

    id: str
    input: Any = field(hash=False)
    """The user's words. For a chat, it is a list of messages, each with a `role` and a `content`."""
    target: Any = field(default=None, hash=False)
    """The reference answer, or None."""
    metadata: dict[str, Any] = field(default_factory=dict, hash=False)

    @property
    def user_messages(self) -> list[str]:
        """What the user says, in order. There is one text unless the case is a chat."""
        return _user_messages(self.input)

    def __enter__(self) -> Case:
        enter_case(self.id)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        leave_case(error)

    def __str__(self) -> str:
        return self.id


class _Message(Struct):
    role: str
    content: str


class _Line(Struct):
    input: str | list[_Message]
    id: str | int | None = None
    target: str | list[str] | None = None
    metadata: dict[str, Any] | None = None


def cases(path: str | os.PathLike[str]) -> list[Case]:
    """The cases in a file that `export --format cases` wrote. A line written by hand needs only an `input`.

    A line that cannot be used raises ValueError, since a test suite would otherwise pass without it.
    """
    found: dict[str, Case] = {}
    content = Content([Path(path).read_bytes()])
    for number, line in enumerate(content.stream, 1):
        try:
            if line.strip() and found.setdefault((case := _case_in(line)).id, case) is not case:
                raise ValueError(f"an earlier line has the id {case.id} too")
        except ValueError as error:
            raise ValueError(f"{path}, line {number}: {error}. Each line must be one case, as a JSON object") from None
    if content.error or not found:
        raise ValueError(f"{path}: {content.error or 'it holds no case'}")
    return list(found.values())


def _case_in(text: bytes) -> Case:
    row = loads(text)
    if isinstance(row, dict) and isinstance(version := row.get("cases_version"), int) and version > CASES_VERSION:
        raise ValueError(f"it has version {version}, and this release reads {CASES_VERSION}; upgrade otel-runtree")
    line = msgspec.convert(row, _Line)
    derived = derived_case_id(map(words_digest, _user_messages(row["input"])))
    return Case(derived if line.id in (None, "") else str(line.id), row["input"], line.target, line.metadata or {})


def _user_messages(given: Any) -> list[str]:
    return [given] if isinstance(given, str) else [message["content"] for message in given if message["role"] == "user"]
