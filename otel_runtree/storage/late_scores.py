"""Scores that arrive after their item was written, format version 1.

Each is one file, `late-scores/<trace id>/<digest>.json`, in the folder that holds the item's file. So writers need no
lock, a score that is sent twice is stored once, and a reader finds an item's scores without looking at any others.
"""

from __future__ import annotations

import hashlib
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec.structs import astuple, replace

from otel_runtree.model.erasure import trace_ids_of
from otel_runtree.model.finished import Feedback
from otel_runtree.model.item import Item
from otel_runtree.model.item_parts import ItemWarning, Score
from otel_runtree.storage.files import make_folder_beside_items, replace_file
from otel_runtree.storage.forgotten import ForgottenRuns

FOLDER = "late-scores"
_VERSION = 1
_TRACE_ID = re.compile(r"[0-9a-f]{32}")
_MASK = re.compile(r"(?:\[REDACTED:\w+\])+")


class _Versioned(msgspec.Struct):
    score_version: int


def stored_form(feedback: Feedback) -> tuple[str, bytes]:
    """The path of its file, relative to the folder of items, and the content."""
    content = msgspec.json.encode({"score_version": _VERSION, **msgspec.to_builtins(feedback)}) + b"\n"
    return f"{FOLDER}/{feedback.trace_id}/{hashlib.sha256(content).hexdigest()[:24]}.json", content


def store(folder: Path, feedback: Iterable[Feedback], forgotten: ForgottenRuns) -> None:
    for late in feedback:
        # No item can have a trace id of another form, and it must not become a path.
        if _TRACE_ID.fullmatch(late.trace_id) and not forgotten.has_id(late.trace_id):
            make_folder_beside_items(folder / FOLDER)
            name, content = stored_form(late)
            replace_file(folder / name, content)


def change_times(folder: str) -> dict[str, int]:
    """For each trace that has late scores in a folder of items, when the last one was added."""
    with suppress(OSError), os.scandir(os.path.join(folder, FOLDER)) as entries:  # noqa: PTH118 (runs on every poll)
        return {entry.name: entry.stat().st_mtime_ns for entry in entries}
    return {}


class LateScores:
    """The late scores in some folders of items."""

    def __init__(self, folders: Iterable[Path] = ()) -> None:
        self._folders = [path for folder in folders if os.path.isdir(path := folder / FOLDER)]  # noqa: PTH112 (never raises)

    def of(self, trace_ids: Iterable[str]) -> tuple[list[Feedback], list[str]]:
        """The feedback on these traces in order of time, and a message for each file that could not be read."""
        found, problems = {}, []
        for path in self._files(trace_ids) if self._folders else ():
            try:
                # A score that was being masked again when its process was killed may be there under two names.
                content = path.read_bytes()
                found[content] = decoded(content)
            except (OSError, ValueError) as error:
                cause = getattr(error, "strerror", None) or error
                problems.append(f"{FOLDER}/{path.parent.name}/{path.name} could not be read: {cause}")
        return sorted(found.values(), key=lambda feedback: feedback.time_ns), problems

    def join(self, item: Item) -> None:
        """Add its late scores to a stored item, and a warning for each that cannot be read."""
        if self._folders:
            feedback, problems = self.of(trace_ids_of(item))
            add_scores(item, feedback)
            warnings = [ItemWarning(code="unreadable_score", message=problem) for problem in problems]
            item.warnings = [*item.warnings, *(warning for warning in warnings if warning not in item.warnings)]

    def _files(self, trace_ids: Iterable[str]) -> Iterator[Path]:
        for trace_id in filter(_TRACE_ID.fullmatch, trace_ids):
            for folder in self._folders:
                yield from sorted((folder / trace_id).glob("[!.]*.json"))


def add_scores(item: Item, feedback: Sequence[Feedback]) -> None:
    """Add the scores that the item lacks. It may have some already, if it was written with them or joined before."""
    runs = {run.span_id: run.id for run in item.run_tree if run.span_id} if feedback else {}
    present = Counter(map(_comparison_key, item.scores))
    unmatched, added = [], []
    for late in feedback:
        present[key := _comparison_key(late.score)] -= 1
        if present[key] < 0:
            unmatched.append(late)
    for late in unmatched:
        key = _comparison_key(late.score)
        # The item and the score's file may have been masked by different rules.
        if same := next((other for other in +present if all(map(_is_same_but_for_masks, key, other))), None):
            present[same] -= 1
        else:
            added.append(replace(late.score, run_id=runs.get(late.span_id or "")))
    item.scores = [*item.scores, *added]


def _is_same_but_for_masks(first: object, second: object) -> bool:
    if not (isinstance(first, str) and isinstance(second, str)):
        return first == second
    return first == second or _could_become(first, second) or _could_become(second, first)


def _could_become(text: str, masked: str) -> bool:
    """True if `masked` has masks, and all that stands between them stands in `text`, in the same order."""
    start, *pieces = _MASK.split(masked)
    if not (pieces and text.startswith(start) and text.endswith(pieces[-1])):
        return False
    position = len(start)
    for piece in pieces:
        if (position := text.find(piece, position + 1)) < 0:
            return False
        position += len(piece)
    return True


def _comparison_key(score: Score) -> tuple[object, ...]:
    """What makes two scores the same. The run is left out, since a stored item cannot find that of a folded span."""
    return astuple(replace(score, run_id=None))


def decoded(content: bytes) -> Feedback:
    """Raises ValueError."""
    if (version := msgspec.json.decode(content, type=_Versioned).score_version) > _VERSION:
        raise ValueError(
            f"it has score_version {version}, but this release reads up to {_VERSION}; upgrade otel-runtree"
        )
    return msgspec.json.decode(content, type=Feedback)
