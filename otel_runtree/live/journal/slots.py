"""Several worker processes share one state folder, each with a journal of its own in a numbered slot."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing, suppress
from itertools import count
from pathlib import Path

from otel_runtree.live.journal.journal import InUse, Journal
from otel_runtree.settings import SettingError

SLOTS = "slot-*"


def take_slot(state: Path, *, fsync: bool) -> Journal:
    """The first free slot, with whatever its last owner left in it."""
    try:
        state.mkdir(0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise SettingError(f"cannot use the state folder {state}: {error.strerror}") from None
    numbers = count()
    while True:
        with suppress(InUse):
            return Journal(state / SLOTS.replace("*", str(next(numbers))), fsync=fsync)


def abandoned_slots(own: Journal) -> Iterator[Journal]:
    """Each slot whose owner has died, stored until the next is asked for."""
    for folder in sorted(own.folder.parent.glob(SLOTS)):
        if folder != own.folder:
            with suppress(InUse), closing(Journal(folder)) as journal:
                yield journal
