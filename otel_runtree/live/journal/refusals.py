"""What was refused or set aside, as another process sees it while the journal's owner runs."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from msgspec import Struct

from otel_runtree.live.journal.database import FILE_NAME, RETRY, SET_ASIDE, Database
from otel_runtree.live.journal.slots import SLOTS


class Refusal(Struct, frozen=True):
    id: str
    target: str | None
    """None for a trace that could not be converted."""
    time: float
    cause: str


def journal_folders(state: Path) -> list[Path]:
    """A sidecar's journal, or the slots of agents' processes."""
    return [folder for folder in (state, *sorted(state.glob(SLOTS))) if (folder / FILE_NAME).is_file()]


def refusals(folder: Path) -> Iterator[Refusal]:
    with closing(Database(folder)) as database:
        rows = database.read(
            "SELECT item, sink, due_at, refusal FROM parcels WHERE refusal IS NOT NULL"
            " UNION ALL SELECT id, NULL, since, cause FROM traces WHERE state = ? ORDER BY 3",
            SET_ASIDE,
        )
    return (Refusal(*row) for row in rows)


_PARCEL, _TRACE = "sink = ? AND item = ? AND refusal IS NOT NULL", f"id = ? AND state = {SET_ASIDE}"
_RETRY = (
    f"UPDATE parcels SET refusal = NULL, attempts = 0 WHERE {_PARCEL}",
    [f"UPDATE traces SET state = {RETRY} WHERE {_TRACE}"],
)
_DISCARD = (
    f"DELETE FROM parcels WHERE {_PARCEL}",
    [f"DELETE FROM chunks WHERE trace = (SELECT key FROM traces WHERE {_TRACE})", f"DELETE FROM traces WHERE {_TRACE}"],
)


def retry(folder: Path, chosen: list[Refusal]) -> None:
    _change(folder, chosen, *_RETRY)


def discard(folder: Path, chosen: list[Refusal]) -> None:
    _change(folder, chosen, *_DISCARD)


def _change(folder: Path, chosen: list[Refusal], for_parcels: str, for_traces: list[str]) -> None:
    with closing(Database(folder)) as database, database.transaction() as sql:
        sql.executemany(for_parcels, [(one.target, one.id) for one in chosen if one.target])
        for statement in for_traces:
            sql.executemany(statement, [(one.id,) for one in chosen if not one.target])
