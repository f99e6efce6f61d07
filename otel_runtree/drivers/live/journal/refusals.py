"""Lists, retries and discards refused items and unconverted traces, also while another process owns the journal."""

from __future__ import annotations

from contextlib import closing
from pathlib import Path

from msgspec import Struct

from otel_runtree.drivers.live.folder_lock import SLOTS
from otel_runtree.drivers.live.journal import spans
from otel_runtree.drivers.live.journal.database import FILE_NAME, RETRY, SET_ASIDE, Database

# The journal's owner may have changed a row since it was listed, so each statement checks the row's state again.
_REFUSED_ITEM = "sink = ? AND item = ? AND refusal IS NOT NULL"
_SET_ASIDE_TRACE = f"id = ? AND state = {SET_ASIDE}"


class Refusal(Struct, frozen=True):
    id: str
    target: str | None
    """None for a trace that could not be converted."""
    time: float
    cause: str


def journal_folders(state: Path) -> list[Path]:
    """The folders that have a journal: the state folder itself for a sidecar, or its slots for agents."""
    return [folder for folder in (state, *sorted(state.glob(SLOTS))) if (folder / FILE_NAME).is_file()]


def refusals(folder: Path) -> list[Refusal]:
    with closing(Database(folder)) as database:
        return _refusals_in(database)


def _refusals_in(database: Database) -> list[Refusal]:
    rows = database.execute(
        "SELECT item, sink, due_at, refusal FROM parcels WHERE refusal IS NOT NULL"
        " UNION ALL SELECT id, NULL, since, cause FROM traces WHERE state = ? ORDER BY 3",
        SET_ASIDE,
    )
    return [Refusal(*row) for row in rows]


def retry(folder: Path, chosen: list[Refusal]) -> None:
    with closing(Database(folder)) as database, database.transaction() as sql:
        for refusal in chosen:
            if refusal.target:
                sql.execute(
                    f"UPDATE parcels SET refusal = NULL, attempts = 0 WHERE {_REFUSED_ITEM}",
                    (refusal.target, refusal.id),
                )
            else:
                sql.execute(f"UPDATE traces SET state = ? WHERE {_SET_ASIDE_TRACE}", (RETRY, refusal.id))


def discard(folder: Path, chosen: list[Refusal]) -> None:
    with closing(Database(folder)) as database:
        _discard(database, chosen)


def discard_all(database: Database) -> None:
    """For a journal that has no name, where nobody could ask for them again."""
    if chosen := _refusals_in(database):
        _discard(database, chosen)


def _discard(database: Database, chosen: list[Refusal]) -> None:
    with database.transaction() as sql:
        for refusal in chosen:
            if refusal.target:
                sql.execute(f"DELETE FROM parcels WHERE {_REFUSED_ITEM}", (refusal.target, refusal.id))
            elif database.execute(f"SELECT 1 FROM traces WHERE {_SET_ASIDE_TRACE}", refusal.id):
                spans.discard(database, refusal.id, refusal.time)
