"""Takes a rule, such as erasing some runs or masking a pattern, to every file in which a project keeps text.

Each file is replaced whole. The copies go last, since they tell a rule which answers it concerns, so that a second pass
finishes one that was killed.
"""

from __future__ import annotations

import json
import shutil
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Protocol

from otel_runtree.labels.potato.annotators import ANSWERS, BEFORE_REOPEN, POSITION, QUEUE
from otel_runtree.labels.potato.config import WAITING_PHASE
from otel_runtree.labels.potato.copies import copy_files, copy_in, json_records
from otel_runtree.labels.potato.database import DATABASE, ID_COLUMN, item_rows, rewrite_rows
from otel_runtree.labels.potato.state import UNFINISHED_SHOWN_FOLDER, files_beside_copies, project_files, state_files
from otel_runtree.model.jsontext import Row, loads
from otel_runtree.sinks.folder import file_name
from otel_runtree.sinks.potato.safe_copy import original
from otel_runtree.storage.files import replace_file

COPIES, ANSWER_SETS, RECORDS = "copies", "answer sets", "records"

_HISTORY = "annotation_history.jsonl"
_EXPORTS = "exports"
# In an annotator's state, each key that starts so has a value for each item.
_BY_ITEM = "instance_id_to_"
_PAGE_ANSWERS = "phase_to_page_to_label_to_value"


class Rule(Protocol):
    """What becomes of each thing that a project holds on an item. None means that it goes."""

    def id(self, potato_id: str) -> str | None: ...

    def copy(self, potato_id: str, row: Row) -> Row | None: ...

    def answers(self, potato_id: str, answers: list[Any]) -> list[Any] | None:
        """One annotator's answers, as pairs of a field and a value."""

    def record(self, potato_id: str, record: Any) -> Any:
        """Anything else, such as highlights, a line of the history or a row of the database."""


def pending_changes(project: Path, rule: Rule) -> Counter[tuple[str, str]]:
    """What `rewrite` would change, by its kind and Potato's id for its item. Potato may be running."""
    dry_run = _Pass(project, rule, writes=False)
    for row in item_rows(project):
        dry_run.row(row)
    dry_run.change_files()
    return dry_run.changes


def rewrite(project: Path, rule: Rule) -> None:
    """Potato must not be running. What cannot be split by item goes whole: its logs, and the exports that it wrote."""
    _remove_temporary_files(project)
    remove_logs(project)
    for output_folder in {path.parent.parent for path in state_files(project)}:
        # Each format has a folder in here. Files would be those of an annotator who goes by this name.
        for export in filter(Path.is_dir, (output_folder / _EXPORTS).glob("*")):
            shutil.rmtree(export)
    real_run = _Pass(project, rule, writes=True)
    rewrite_rows(project, real_run.row)
    real_run.change_files()


def unknown_files(project: Path) -> list[Path]:
    """The files that `rewrite` does not read, such as those of a feature of Potato's that the user has turned on."""
    known = {*copy_files(project), *_states(project), *project_files(project, _HISTORY), *log_files(project)}
    return [path for path in files_beside_copies(project) if path not in known and not path.name.startswith(DATABASE)]


def log_files(project: Path) -> list[Path]:
    """Potato's output, and the log that it keeps beside the labels. Either quotes runs and answers if it is verbose."""
    return [path for path in files_beside_copies(project) if path.suffix == ".log"]


def remove_logs(project: Path) -> None:
    for path in log_files(project):
        path.unlink()


def remove_leftovers(project: Path) -> None:
    """Remove the temporary files and the search index, which may quote a deleted run. Potato must not be running."""
    _remove_temporary_files(project)
    rewrite_rows(project, lambda row: row)


def _remove_temporary_files(project: Path) -> None:
    """Potato and we both write a file under a name that ends in `.tmp` first, where a kill leaves it."""
    shutil.rmtree(project / UNFINISHED_SHOWN_FOLDER, ignore_errors=True)
    for path in filter(Path.is_file, project.rglob("*.tmp")):
        path.unlink()


def _states(project: Path) -> list[Path]:
    return [*project_files(project, BEFORE_REOPEN), *state_files(project)]


class _Pass:
    def __init__(self, project: Path, rule: Rule, *, writes: bool) -> None:
        self._project, self._rule, self._writes = project, rule, writes
        self.changes = Counter[tuple[str, str]]()

    def change_files(self) -> None:
        for path in project_files(self._project, _HISTORY):
            self._change_records(path, self.row)
        unreadable = []
        for path in _states(self._project):
            try:
                state = loads(path.read_bytes())
                changed = self._state(state)
            except (ValueError, LookupError, TypeError, AttributeError):
                unreadable.append(str(path))
                continue
            if self._writes and changed != state:
                replace_file(path, json.dumps(changed, indent=2).encode())
        for path in copy_files(self._project):
            self._change_records(path, self._copy)
        if unreadable:
            raise OSError(f"cannot read {', '.join(unreadable)} as an annotator's state; repair or delete it")

    def row(self, row: Row) -> Any:
        stored_id = str(row.get(ID_COLUMN))
        changed = self._changed(RECORDS, self._rule.record, stored_id, row)
        return changed and _under_id(changed, ID_COLUMN, stored_id, self._id(stored_id))

    def _copy(self, record: Row) -> Any:
        stored_id, row = str(record.get("id")), copy_in(record)
        if (changed := self._changed(COPIES, self._rule.copy, stored_id, row)) is None:
            return None
        changed = _under_id(changed, "id", stored_id, new_id := self._id(stored_id))
        return changed if row is record else _under_id(record | {"data": changed}, "id", stored_id, new_id)

    def _state(self, state: Row) -> Row:
        changed = state | {key: dict(self._by_item(key, state[key])) for key in state if key.startswith(_BY_ITEM)}
        if QUEUE in state:
            queue = [self._id(stored_id) for stored_id in state[QUEUE]]
            changed[QUEUE] = list(dict.fromkeys(filter(None, queue)))
            # Whoever was on a run that has gone is now on the next one.
            earlier = set(filter(None, queue[: max(state[POSITION], 0)]))
            changed[POSITION] = min(state[POSITION], len(earlier), len(changed[QUEUE]) - 1)
        if _PAGE_ANSWERS in state and changed != state:
            changed[_PAGE_ANSWERS] = _without_stray_answers(state, changed)
        return changed

    def _by_item(self, key: str, values: Row) -> Iterator[tuple[str, Any]]:
        kind, change = (ANSWER_SETS, self._rule.answers) if key == ANSWERS else (RECORDS, self._rule.record)
        for stored_id, value in values.items():
            changed, new_id = self._changed(kind, change, stored_id, value), self._id(stored_id)
            if changed is not None and new_id:
                yield new_id, _under_id(changed, ID_COLUMN, stored_id, new_id)

    def _id(self, stored_id: str) -> str | None:
        new_id = self._rule.id(potato_id := original(stored_id))
        return stored_id if new_id == potato_id else new_id

    def _changed(self, kind: str, change: Callable[[str, Any], Any], stored_id: str, value: Any) -> Any:
        potato_id, new_id = original(stored_id), self._id(stored_id)
        changed = change(potato_id, value) if new_id else None
        if (changed, new_id) != (value, stored_id):
            self.changes[kind, potato_id] += 1
        return changed

    def _change_records(self, path: Path, change: Callable[[Row], Row | None]) -> None:
        """A record that a kill has cut short is dropped, since nothing can read it or say whose it is."""
        lines, is_changed, target = [], False, path
        for line, record in json_records(path):
            changed = record and change(record)
            is_changed |= not changed or changed != record
            if record and changed and self._writes:
                lines.append(line if changed == record else json.dumps(changed).encode() + b"\n")
                if path.suffix == ".json" and changed.get("id") != record.get("id"):
                    target = path.with_name(file_name(original(changed["id"])))
        if not (self._writes and is_changed):
            return
        # The config names a file of lines, so that one has to exist even when it is empty.
        if lines or path.suffix == ".jsonl":
            replace_file(target, b"".join(lines))
        if path.suffix == ".json" and (target != path or not lines):
            path.unlink()


def _under_id(value: Any, key: str, old_id: str, new_id: str | None) -> Any:
    """The value with the item's new id wherever it has the old one under this key."""
    if new_id == old_id or not isinstance(value, dict | list):
        return value
    if isinstance(value, list):
        return [_under_id(inner, key, old_id, new_id) for inner in value]
    return {
        name: new_id if (name, inner) == (key, old_id) else _under_id(inner, key, old_id, new_id)
        for name, inner in value.items()
    }


def _without_stray_answers(state: Row, changed: Row) -> Row:
    """A save that arrives just after someone has left their last item is stored a second time, under the next page."""
    before, after = ([answer for answers in each[ANSWERS].values() for answer in answers] for each in (state, changed))
    return {
        phase: {
            page: [answer for answer in answers if page != WAITING_PHASE and (answer in after or answer not in before)]
            for page, answers in pages.items()
        }
        for phase, pages in state[_PAGE_ANSWERS].items()
    }
