"""The rule that masks a project's copies of the items, and what annotators wrote, without making a label stale."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from otel_runtree.labels.potato.config import read_config
from otel_runtree.labels.potato.copies import item_of_copy, stored_copies
from otel_runtree.labels.potato.project import ProjectError
from otel_runtree.labels.potato.state import (
    SHOWN_KEY,
    own_item_id,
    read_shown,
    shown_answer,
    shown_json,
    state_files,
    stored_answers,
    turn_answers,
)
from otel_runtree.labels.potato.watched import EARLIER_KEY
from otel_runtree.model.item import Item, read_item
from otel_runtree.model.jsontext import Row, loads
from otel_runtree.model.seen import SeenTurn, seen_in
from otel_runtree.sinks.potato.safe_copy import potato_json

# Potato reads the values under these keys back as ids, times and names from the config. None of them is from a run or
# was typed by an annotator. An agent's id is its name in the run.
_STRUCTURAL_KEY = re.compile(
    r"(?!agent_id)(.*_)?(ids?|timestamp|at|by|schema|name|label|type|field|instance|source)"
    r"|action|actor|anchor|assignee|ip_address|page|phase|project|state|status|target|title|user_agent|username|visibility"
)
# The answer on a scale or a slider is a number that the config need not list.
_SCALE_POINT = re.compile(r"-?\d{1,3}(\.\d{1,3})?")


class Masking:
    def __init__(self, project: Path, mask_item: Callable[[Item], None], mask_text: Callable[[str], str]) -> None:
        self._mask_item, self._mask_text = mask_item, mask_text
        self._masked_id = cache(self._mask_id)
        self._options: set[str] = set()
        with suppress(ProjectError, OSError):
            self._options.update(_strings_in(read_config(project).get("annotation_schemes")))
        stored = (found for path in state_files(project) for found in stored_answers(path, lambda problem: None))
        answered = {answers.potato_id for answers in stored}
        self._turns: defaultdict[str, dict[str, tuple[SeenTurn, SeenTurn]]] = defaultdict(dict)
        """For each copy that has answers, its turns by their ids, before and after masking."""
        for potato_id, row in stored_copies(project):
            if potato_id in answered:
                with suppress(ValueError):
                    before, after = map(seen_in, self._before_and_after(potato_id, row))
                    self._turns[potato_id] |= {old.id: (old, new) for old, new in zip(before, after, strict=True)}

    def id(self, potato_id: str) -> str:
        item_id = own_item_id(potato_id)
        return self._masked_id(item_id).join(potato_id.rsplit(item_id, 1))

    def copy(self, potato_id: str, row: Row) -> Row:
        try:
            before, after = self._before_and_after(potato_id, row)
        except ValueError as error:
            raise OSError(f"cannot mask Potato's copy of {potato_id}: {error}") from None
        if before == after:
            return row
        after.id = before.id
        masked = _with_changes(row, loads(potato_json(before)), loads(potato_json(after)))
        return masked | {SHOWN_KEY: shown_json(seen_in(after)), EARLIER_KEY: []} if SHOWN_KEY in row else masked

    def answers(self, potato_id: str, answers: list[Any]) -> list[Any]:
        masked = []
        for field, value in answers:
            if field["schema"] == SHOWN_KEY:
                seen = read_shown(value)
                now = tuple(self._masked_turn(potato_id, turn) for turn in seen)
                masked.append([field, value] if now == seen else shown_answer(now))
            else:
                masked.append([field, value if value == field["name"] else self._masked(value)])
        return masked

    def record(self, potato_id: str, record: Any) -> Any:
        is_of_digests = isinstance(record, dict) and record.get("schema_name") == SHOWN_KEY
        return record if is_of_digests else self._masked(record)

    def _masked_turn(self, potato_id: str, seen: SeenTurn) -> SeenTurn:
        """A running `annotate` may have given the copy its masked turn already, which the turn that was seen covers."""
        before, after = self._turns[potato_id].get(seen.id, (seen, seen))
        return after if seen.covers(before) else seen

    def _masked(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {
                key: inner if _STRUCTURAL_KEY.fullmatch(key) else self._masked(inner) for key, inner in value.items()
            }
        if isinstance(value, list):
            return list(map(self._masked, value))
        if content := turn_answers(value):
            turns = {turn_id: self._masked(answer) for turn_id, answer in content["turns"].items()}
            return value if turns == content["turns"] else json.dumps(content | {"turns": turns}, separators=(",", ":"))
        is_text = isinstance(value, str) and value not in self._options and not _SCALE_POINT.fullmatch(value)
        return self._mask_text(value) if is_text else value

    def _before_and_after(self, potato_id: str, row: Row) -> tuple[Item, Item]:
        own = {key: value for key, value in row.items() if key not in (SHOWN_KEY, EARLIER_KEY)}
        before, after = item_of_copy(potato_id, own), item_of_copy(potato_id, own)
        self._mask_item(after)
        # On the OTLP route the root is named after the task, and a name is masked less strictly than content.
        if before.run_tree[0].name == before.task_description:
            after.run_tree[0].name = after.task_description
        return before, after

    def _mask_id(self, item_id: str) -> str:
        """The id that an item has in the folder once it is masked. That of a trace never changes."""
        self._mask_item(item := read_item({"id": item_id}))
        return item.id


def _with_changes(stored: Row, before: Row, after: Row) -> Row:
    """The stored item or turn, with the fields that differ between `before` and `after`.

    Reading a copy fills in fields, such as the turns' types on the OTLP route, which would change what Potato asks.
    """
    changed = {key: value for key, value in after.items() if value != before.get(key)}
    if "conversation" in changed and all(isinstance(turn, dict) for turn in stored["conversation"]):
        changed["conversation"] = list(map(_with_changes, *(row["conversation"] for row in (stored, before, after))))
    return {key: value for key, value in stored.items() if key in after or key not in before} | changed


def _strings_in(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _strings_in(inner)
    else:
        yield str(value)
