"""The runs that `view` was asked for with `--id`, `--where` and `--since`. The page's address cannot widen them."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from otel_runtree.analysis.index import Index
from otel_runtree.analysis.where import reads_peoples_labels
from otel_runtree.model.jsontext import mend_surrogates
from otel_runtree.model.settings import SettingError

# A condition can reach judges' labels through these names too. Such a word in a text merely costs more time.
_JUDGES_LABELS = re.compile(r"\b(judge|examples)\b", re.IGNORECASE)


@dataclass(frozen=True)
class Scope:
    ids: Sequence[str] = ()
    where: str | None = None
    since: str | None = None
    """A time in the form of the index's `started_at`."""

    @property
    def flags(self) -> list[str]:
        """What narrows the runs, as the page shows it."""
        given = [*(("id", item_id) for item_id in self.ids), ("where", self.where), ("since", self.since)]
        return [mend_surrogates(f"--{name} {value}") for name, value in given if value is not None]

    @property
    def reads_peoples_labels(self) -> bool:
        return reads_peoples_labels(self.where)

    @property
    def reads_labels(self) -> bool:
        return self.reads_peoples_labels or bool(_JUDGES_LABELS.search(self.where or ""))

    def condition(self, index: Index) -> str:
        """A condition for the runs that are in the scope now. Raises SettingError if `where` cannot be used."""
        conditions = ["1" if self.where is None else index.where(self.where)]
        if self.ids:
            present = []
            for item_id in self.ids:
                # The command has checked the ids, but a run's file may have gone since.
                with suppress(SettingError):
                    present.append(index.with_ids([item_id]))
            conditions.append(f"({' OR '.join(present) or 0})")
        if self.since:
            conditions.append(f"started_at >= '{self.since}'")
        return " AND ".join(conditions)
