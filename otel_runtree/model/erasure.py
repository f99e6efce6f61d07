"""The runs that `forget` erases, and what it asks of each store that may hold them."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Protocol

from otel_runtree.model.item import Item
from otel_runtree.model.item_json import SCHEMA_VERSION

WEBHOOK_PREFIX = "webhook_"
"""Potato's webhook puts this before the id of an item."""
# A part is `<trace id>-<span id>`. Potato's ids add to either end, as in `webhook_<trace id>-r2`.
_TRACE_ID_IN_ITEM_ID = re.compile(rf"(?:{WEBHOOK_PREFIX})?([0-9a-f]{{32}})\b")
# In all that we store, a run's id stands under one of these keys, before any of its text.
_ID_IN_JSON = re.compile(rb'"(?:id|item_id|trace_id)": ?("(?:[^"\\]|\\.)*")')


def trace_id_in(item_id: str) -> str | None:
    return found[1] if (found := _TRACE_ID_IN_ITEM_ID.match(item_id)) else None


def trace_ids_of(item: Item) -> list[str]:
    """The traces that an item was made from. The first is its own id, unless it is only a part of a trace."""
    return list(dict.fromkeys([item.trace_id or item.id, *(run.trace_id for run in item.run_tree if run.trace_id)]))


def users_by_trace(item: Item) -> list[tuple[str, str]]:
    """The id and the user of each trace that an item joins. Where a trace has no id, the item's stands in."""
    return [(run.trace_id or item.id, run.user_id) for run in item.run_tree if run.user_id]


def empty_item(item_id: str, started_at: str | None = None) -> Item:
    """An item without runs or turns, where little more than an id is known."""
    return Item(
        schema_version=SCHEMA_VERSION, id=item_id, revision=1, complete=True, task_description="", metadata_table=[],
        conversation=[], run_tree=[], started_at=started_at,
    )  # fmt: skip


@dataclass(frozen=True)
class Runs:
    """Runs by their ids alone, so that it still says which they were once their items have gone."""

    ids: frozenset[str] = frozenset()
    """The ids of whole traces, and of whole items that have another kind of id, such as a session's."""
    sessions: frozenset[str] = frozenset()
    """The item ids of the sessions that lose only some of their traces.

    What was labelled on the turns of their other traces stays. What is about such a session as a whole goes.
    """

    def has_id(self, item_id: str) -> bool:
        """True for the id of one of the runs, or of a part of one."""
        return item_id in self.ids or trace_id_in(item_id) in self.ids

    def is_named_in(self, text: bytes) -> bool:
        """True if some JSON that cannot be parsed, such as a line that was cut short, is about one of the runs."""
        for quoted in _ID_IN_JSON.findall(text):
            with suppress(ValueError):
                if self.has_id(item_id := json.loads(quoted)) or item_id in self.sessions:
                    return True
        return False


class Store(Protocol):
    """A place where runs, or things that were said of them, can lie. Other processes may be using it.

    A method that cannot do all of its work raises OSError or ValueError, whose message the receipt shows.
    """

    @property
    def name(self) -> str:
        """Its path or address."""

    def items(self) -> Iterator[Item]:
        """The runs that it holds and a folder of items may lack, to be matched by user, session and so on."""

    def count(self, runs: Runs) -> Counter[str]:
        """How much it holds of the runs, by a plural noun such as `labels`. It changes nothing."""

    def erase(self, runs: Runs) -> None:
        """Leave no byte of the runs in any file. If it is cut short, all else is whole and a second call finishes."""
