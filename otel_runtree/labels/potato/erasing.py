"""A Potato project as one of the stores that `forget` erases runs from, and that masking a folder again reaches."""

from __future__ import annotations

import json
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from otel_runtree.labels.potato.copies import WITHDRAWN_KEY, item_of_copy, stored_copies
from otel_runtree.labels.potato.masking import Masking
from otel_runtree.labels.potato.pausing import paused
from otel_runtree.labels.potato.rewriting import RECORDS, log_files, pending_changes, rewrite, unknown_files
from otel_runtree.labels.potato.state import SHOWN_KEY, own_item_id, read_shown, shown_answer, turn_answers
from otel_runtree.labels.subjects import Subjects
from otel_runtree.model.erasure import Runs, trace_id_in
from otel_runtree.model.item import Item
from otel_runtree.model.jsontext import Row, loads
from otel_runtree.model.questions import turn_ids
from otel_runtree.model.seen import SeenTurn
from otel_runtree.sinks.folder import file_name
from otel_runtree.sinks.potato.ingest import sent_id
from otel_runtree.sinks.potato.safe_copy import original, potato_json

_TRACE_ID = re.compile(rb"[0-9a-f]{32}")
_REVISION = re.compile(r"-r\d+$")
# This stands for the erased turns in the record of what a page showed. No turn matches it, so the session is offered
# again for the answers on the whole of it.
_ERASED_TURNS = SeenTurn("erased", "erased")


class PotatoStore:
    """The project in `DIR/.potato`, which need not exist. A running `annotate` stops Potato while it is changed."""

    def __init__(self, project: Path) -> None:
        self._project = project

    @property
    def name(self) -> str:
        return str(self._project)

    def items(self) -> Iterator[Item]:
        """An item may come more than once. One that came by the OTLP route has no user or session."""
        for potato_id, row in stored_copies(self._project):
            item_id = own_item_id(potato_id)
            if WITHDRAWN_KEY in row or (self._project.parent / file_name(item_id)).exists():
                continue
            # A copy that cannot be read is reported by `labels`, and can still be erased by its id.
            with suppress(ValueError):
                item = item_of_copy(potato_id, row)
                # The webhook's sink keeps the item's own id in `trace_id` when it sends another.
                if item.trace_id and sent_id(item.trace_id) == item_id:
                    item.id, item.trace_id = item.trace_id, None
                yield item

    def count(self, runs: Runs) -> Counter[str]:
        erasure, counts = _Erasure(self._project, runs), Counter[str]()
        for (kind, potato_id), count in pending_changes(self._project, erasure).items():
            # Potato makes new records on a session that goes on, and those say nothing of the runs.
            if kind != RECORDS or erasure.id(potato_id) is None:
                counts[kind] += count
        return counts

    def erase(self, runs: Runs) -> None:
        if not self._project.is_dir():
            return
        with paused(self._project):
            rewrite(self._project, _Erasure(self._project, runs))
            naming = [str(path) for path in unknown_files(self._project) if _names_a_trace(path, runs)]
        if naming:
            raise OSError(f"cannot erase the runs from {', '.join(naming)}; edit or delete each such file")

    def mask(self, mask_item: Callable[[Item], None], mask_text: Callable[[str], str]) -> None:
        """Mask the copies with `mask_item`, which changes an item in place, and what people wrote with `mask_text`."""
        logs = (path.read_text("utf-8", "replace") for path in log_files(self._project))
        masking = Masking(self._project, mask_item, mask_text)
        if any(mask_text(log) != log for log in logs) or pending_changes(self._project, masking):
            with paused(self._project):
                # Answers and copies may have changed until Potato stopped.
                rewrite(self._project, Masking(self._project, mask_item, mask_text))


def _names_a_trace(path: Path, runs: Runs) -> bool:
    return any(found[0].decode() in runs.ids for found in _TRACE_ID.finditer(path.read_bytes()))


class _Erasure:
    """The rule that erases runs. An item that joins them with others keeps those, and the labels on their turns."""

    def __init__(self, project: Path, runs: Runs) -> None:
        self._runs = runs
        self._erased_ids = runs.ids.union(map(sent_id, runs.ids))
        self._session_ids = runs.sessions.union(map(sent_id, runs.sessions))
        self._gone: set[str] = set()
        """The ids of the copies that do not show by those ids that they are of nothing but the runs."""
        self._kept_turns: defaultdict[str, set[str]] = defaultdict(set)
        """For each copy that loses only some of its traces, the turns of the others."""
        named = self._erased_ids | self._session_ids
        for potato_id, row in stored_copies(project):
            traces = _traces_named(row)
            # An item that Potato built from spans names no traces, and a later revision's number is part of its id.
            is_from_otlp = _is_built_by_potato(row) and _REVISION.sub("", potato_id) in named
            if is_from_otlp or (traces and traces <= runs.ids and not self._is_joined(potato_id)):
                self._gone.add(potato_id)
            elif self.id(potato_id) and (self._is_joined(potato_id) or traces & runs.ids):
                kept = self.copy(potato_id, row)
                self._kept_turns[potato_id].update(turn_ids(item_of_copy(potato_id, kept)) if kept else ())

    def id(self, potato_id: str) -> str | None:
        item_id = own_item_id(potato_id)
        return (
            None if potato_id in self._gone or item_id in self._erased_ids or self._runs.has_id(item_id) else potato_id
        )

    def copy(self, potato_id: str, row: Row) -> Row | None:
        if not self._is_joined(potato_id) and self._runs.ids.isdisjoint(_traces_named(row)):
            return row
        with suppress(ValueError):
            item = item_of_copy(potato_id, row)
            rest = _without_traces(item, self._runs.ids)
            if rest.conversation:
                return row if rest is item else loads(potato_json(rest)) | {"id": row["id"]}
        return None

    def answers(self, potato_id: str, answers: list[Any]) -> list[Any] | None:
        if not self._is_joined(potato_id):
            return answers
        kept_turns, on_turns, records = self._kept_turns[potato_id], [], []
        for field, value in answers:
            if field["schema"] == SHOWN_KEY:
                records.append(
                    shown_answer((*(turn for turn in read_shown(value) if turn.id in kept_turns), _ERASED_TURNS))
                )
            elif content := turn_answers(value):
                turns = {key: answer for key, answer in content["turns"].items() if original(key) in kept_turns}
                on_turns += [[field, json.dumps(content | {"turns": turns}, separators=(",", ":"))]] if turns else []
        return [*on_turns, *records] if on_turns else None

    def record(self, potato_id: str, record: Any) -> Any:
        return None if self._is_joined(potato_id) else record

    def _is_joined(self, potato_id: str) -> bool:
        return potato_id in self._kept_turns or own_item_id(potato_id) in self._session_ids


def _is_built_by_potato(row: Row) -> bool:
    return row.keys().isdisjoint({"schema_version", WITHDRAWN_KEY})


def _traces_named(row: Row) -> set[str]:
    """The traces that a stored copy is made of, found without the cost of reading it as an item."""
    parts = [row, *runs] if isinstance(runs := row.get("run_tree"), list) else [row]
    named = [trace_id_in(str(row.get("id"))), *(part.get("trace_id") for part in parts if isinstance(part, dict))]
    return {original(trace_id) for trace_id in named if isinstance(trace_id, str)}


def _without_traces(item: Item, trace_ids: frozenset[str]) -> Item:
    """The item itself if all of it is known to be from other traces, or else only the turns and the runs that are.

    Its other fields, such as the task, the scores and the attributes, may be from any of its traces.
    """
    subjects = Subjects(item)
    traces = [subject and subject.trace_id for subject in map(subjects.get, turn_ids(item))]
    # A turn that names no trace is given the item's id, which for a session says nothing about where it is from.
    others = {trace_id_in(item.id), *(run.trace_id for run in item.run_tree)} - {None, *trace_ids}
    turns = [turn for turn, trace_id in zip(item.conversation, traces, strict=True) if trace_id in others]
    if len(turns) == len(item.conversation) and not any(run.trace_id in trace_ids for run in item.run_tree):
        return item
    with_turns = {turn.run_id for turn in turns}
    return Item(
        schema_version=item.schema_version,
        id=item.id,
        revision=item.revision,
        complete=item.complete,
        task_description=next((turn.text for turn in turns if turn.step_type == "user"), ""),
        session_id=item.session_id,
        user_id=item.user_id,
        started_at=item.started_at,
        metadata_table=[],
        conversation=turns,
        run_tree=[
            run
            for run in item.run_tree
            if run.trace_id in others or (not run.trace_id and (run.id in with_turns or not run.parent_id))
        ],
    )
