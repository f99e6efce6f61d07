"""Whichever page of a journal is damaged, it goes on, and says what it lost."""

import random
import shutil
import sqlite3
from contextlib import closing, suppress

import pytest

from otel_runtree.drivers.live.journal import refusals
from otel_runtree.drivers.live.journal.codec import DECODE_ERRORS
from otel_runtree.drivers.live.journal.database import MAX_CRASHES, PAGE_SIZE, RETAINED
from otel_runtree.drivers.live.journal.journal import Journal
from otel_runtree.drivers.live.stored import LastRelease
from otel_runtree.model.settings import SettingError
from otel_runtree.model.span import Loss
from tests.drivers.live.agents import record
from tests.drivers.live.test_journal import finished, load

TRACES = [f"{number:032x}" for number in range(1, 9)]
OPEN, WRITTEN = TRACES[:6], TRACES[6:]


def spans(trace_id):
    number = int(trace_id, 16)
    chance = random.Random(number)
    return [record(number, n, result=chance.randbytes(6000 if n == 4 else 500)) for n in (2, 3, 4)]


@pytest.fixture(scope="module")
def intact(tmp_path_factory):
    with closing(Journal(tmp_path_factory.mktemp("intact"))) as journal:
        for at in range(3):
            journal.spans.add({trace_id: [spans(trace_id)[at]] for trace_id in TRACES})
        for trace_id in WRITTEN:
            journal.spans.mark(trace_id, LastRelease(1, 3), RETAINED, 100)
        journal.outbox("sink").put([finished(trace_id) for trace_id in WRITTEN], 0)
    return journal.folder


def damaged(intact, folder, page, filling=b"\xa5"):
    shutil.copytree(intact, folder)
    with (folder / "journal.sqlite").open("r+b") as file:
        file.seek(page * PAGE_SIZE)
        file.write(filling * PAGE_SIZE)
    return folder


def use(journal):
    """What a driver does. Like a driver, it repeats a step that fails."""

    def step(action):
        with suppress(sqlite3.DatabaseError):
            return action()
        return action()

    def read(trace_id):
        try:
            return load(journal.spans, trace_id)
        except DECODE_ERRORS as error:
            journal.database.repair(str(error))
            return load(journal.spans, trace_id)

    outbox = journal.outbox("sink")
    step(lambda: journal.spans.add({f"{99:032x}": [record(99, 1)]}))
    step(lambda: outbox.put([finished("new")], 0))
    for _ in range(2):
        stored = {trace_id: read(trace_id) for trace_id in TRACES}
        queued = {waiting.trace.item.id for waiting in step(lambda: outbox.due(1e12))}
    reopened = {totals.trace_id for totals in step(journal.spans.reopen_retried)}
    assert read(f"{99:032x}").entries == [record(99, 1)]
    assert "new" in queued
    return stored, queued, reopened


def test_no_page_stops_it_and_no_loss_is_silent(intact, tmp_path):
    pages, whole = (intact / "journal.sqlite").stat().st_size // PAGE_SIZE, []
    for page in range(pages):
        with closing(Journal(damaged(intact, tmp_path / str(page), page))) as journal:
            stored, queued, reopened = use(journal)
        for trace_id in OPEN:
            entries = stored[trace_id].entries
            assert entries == spans(trace_id) or (type(entries[-1]) is Loss and "Lost" in journal.last_repair), page
        for trace_id in WRITTEN:
            assert stored[trace_id].entries in (spans(trace_id), []), page
            assert trace_id in queued | reopened, page
        assert len(list(journal.folder.glob("damaged-*.sqlite"))) == journal.database.repairs <= 1, page
        whole.append(sum(stored[trace_id].entries == spans(trace_id) for trace_id in OPEN))
    # The first page has the schema. Only the page at the top of the chunks' tree takes all spans with it.
    assert (whole[0], whole.count(0)) == (len(OPEN), 1)
    assert sum(whole) > 0.8 * pages * len(OPEN)


def test_a_file_that_was_cut_short_gives_what_it_still_has(intact, tmp_path):
    shutil.copytree(intact, folder := tmp_path / "state")
    with (folder / "journal.sqlite").open("r+b") as file:
        file.truncate(file.seek(0, 2) - 3 * PAGE_SIZE - 100)
    with closing(Journal(folder)) as journal:
        assert use(journal)[0][OPEN[0]].entries == spans(OPEN[0])
        assert "damaged-" in journal.last_repair


def test_the_refused_command_names_the_damage_and_leaves_the_repair_to_the_owner(intact, tmp_path):
    with pytest.raises(SettingError, match="is damaged"):
        refusals.refusals(damaged(intact, tmp_path / "state", 0))
    assert not list(tmp_path.glob("state/damaged-*"))


def test_an_item_over_which_the_process_keeps_dying_is_set_aside(tmp_path):
    huge = finished("huge")
    huge.item.task_description = "x" * 9_000_000
    with closing(Journal(tmp_path)) as journal:
        journal.outbox("sink").put([huge, finished("small")], 0)
        # Each new outbox stands for a new process.
        taken = [[waiting.trace.item.id for waiting in journal.outbox("sink").due(1)] for _ in range(MAX_CRASHES + 2)]
    assert taken == [*[["huge"]] * MAX_CRASHES, [], ["small"]]
    assert [(refusal.id, "died 3 times" in refusal.cause) for refusal in refusals.refusals(tmp_path)] == [
        ("huge", True)
    ]
