import random
import sqlite3
import stat
from contextlib import closing

import pytest
from msgspec.structs import replace

from otel_runtree.drivers.live.folder_lock import InUse
from otel_runtree.drivers.live.journal import refusals, spans
from otel_runtree.drivers.live.journal.database import RETAINED, UNFINISHED
from otel_runtree.drivers.live.journal.journal import Journal
from otel_runtree.drivers.live.settings import LiveSettings
from otel_runtree.drivers.live.stored import LastRelease, TopSpan
from otel_runtree.model.finished import FinishedTrace
from otel_runtree.model.item import Item
from otel_runtree.model.settings import SettingError
from otel_runtree.model.span import LogRecord, Loss
from tests.drivers.live.agents import record

A, B = f"{1:032x}", f"{2:032x}"


@pytest.fixture
def journal(tmp_path):
    with closing(Journal(tmp_path / "state")) as journal:
        yield journal


@pytest.fixture
def store(journal):
    return journal.spans


@pytest.fixture
def outbox(journal):
    return journal.outbox("sink")


def load(store, trace_id):
    return replace(store.load_without_entries(trace_id), entries=store.entries(trace_id))


def finished(item_id, revision=1):
    keys = {"task_description": "", "metadata_table": [], "conversation": [], "run_tree": []}
    return FinishedTrace(Item(schema_version=1, id=item_id, revision=revision, complete=True, **keys))


def test_entries_come_back_in_order_of_arrival(store):
    entries = [record(1, 2), LogRecord(A, None, 5, body={"a": [1, b"x"]}), Loss(A, "code", "why"), record(1, 1)]
    store.add({A: entries[:3], B: [record(2, 1)]})
    (totals,) = store.add({A: entries[3:]})
    assert (totals.records, totals.top) == (4, TopSpan.ROOT)
    assert load(store, A).entries == entries


def test_a_late_span_finds_the_retained_trace(store):
    store.add({A: [record(1, 1)]})
    store.mark(A, LastRelease(1, 1, "part"), RETAINED, 100)
    store.prune(RETAINED, 99, 1e9, 100)
    (totals,) = store.add({A: [record(1, 2)]})
    store.prune(RETAINED, 1000, 0, 1000)
    stored = load(store, A)
    assert (totals.revision, totals.top, len(stored.entries), stored.written) == (
        1,
        TopSpan.ROOT,
        2,
        LastRelease(1, 1, "part"),
    )


@pytest.mark.parametrize("by", ["time", "bytes"])
def test_retention_expires_the_oldest_and_remembers_that_it_did(store, by):
    totals = store.add({A: [record(1, 1)], B: [record(2, 1)]})[1]
    size = totals.size
    store.mark(A, LastRelease(1, 1), RETAINED, 100)
    store.mark(B, LastRelease(1, 1), RETAINED, 200)
    store.prune(RETAINED, *((150, 1e9) if by == "time" else (0, size)), 200)
    assert (store.holds(A), store.holds(B)) == (False, True)
    (totals,) = store.add({A: [record(1, 2)]})
    stored = load(store, A)
    assert (stored.entries, stored.written, stored.is_remainder, totals.top) == (
        [record(1, 2)],
        LastRelease(),
        True,
        TopSpan.ROOT,
    )


def test_expiring_twice_keeps_what_was_known(store):
    store.add({A: [record(1, 1)]})
    for trace_id in (A, A, B):
        store.expire(trace_id, 100)
    all_totals = store.add({A: [record(1, 2)], B: [record(2, 2)]})
    assert [totals.top for totals in all_totals] == [TopSpan.ROOT, TopSpan.NONE]
    assert load(store, A).is_remainder
    assert load(store, B).is_remainder


def test_the_journal_keeps_the_latest_expired_ids_in_little_room(journal, monkeypatch):
    monkeypatch.setattr(spans, "_EXPIRED_IDS", 3000)
    for second in range(40):
        traces = {f"{n:032x}": [Loss("", "code", "why")] for n in range(second * 100, second * 100 + 100)}
        with journal.database.transaction():
            journal.spans.add(traces)
            for trace_id in traces:
                journal.spans.mark(trace_id, LastRelease(1, 1), RETAINED, second)
            journal.spans.prune(RETAINED, second + 1, 1e9, second)
    assert journal.reclaim_space(40)
    assert journal.database.execute("SELECT * FROM pragma_page_count")[0][0] < 60
    early, late = f"{899:032x}", f"{1000:032x}"
    journal.spans.add({early: [record(899, 2)], late: [record(1000, 2)]})
    assert (load(journal.spans, early).is_remainder, load(journal.spans, late).is_remainder) == (False, True)


def test_what_follows_a_discarded_trace_is_known_to_be_a_fragment(journal):
    journal.spans.add({A: [record(1, 1)]})
    journal.spans.set_aside(A, "why", 100)
    refusals.discard(journal.folder, list(refusals.refusals(journal.folder)))
    journal.spans.add({A: [record(1, 2)]})
    stored = load(journal.spans, A)
    assert (stored.entries, stored.is_remainder) == ([record(1, 2)], True)


def test_a_newer_revision_takes_the_place_of_one_that_waits(outbox):
    outbox.put([finished("a"), finished("b")], 10)
    in_flight = outbox.due(10)
    outbox.put([finished("a", 2)], 20)
    outbox.remove(in_flight)
    assert (outbox.due(19), outbox.next_due(), outbox.backlog().items) == ([], 20, 1)
    assert [queued.trace for queued in outbox.due(20)] == [finished("a", 2)]


def test_a_failed_item_lets_the_others_go_first(outbox):
    outbox.put([finished("a"), finished("b")], 10)
    outbox.retry(outbox.due(10)[0], 11)
    assert [(queued.trace.item.id, queued.attempts) for queued in outbox.due(11)] == [("b", 0), ("a", 1)]


def test_a_refused_item_is_no_backlog(outbox):
    outbox.put([finished("a")], 10)
    outbox.refuse(outbox.due(10)[0], "no \ud800", 10)
    assert (outbox.next_due(), outbox.backlog().items, outbox.backlog().size) == (None, 0, 0)


def test_the_journal_takes_half_surrogates_and_huge_integers(journal):
    journal.spans.add({A: [replace(record(1, 1), attributes={"text": "a\ud83d", "n": 1 << 70, "b": b"\xff"})]})
    assert load(journal.spans, A).entries[0].attributes == {"text": "a\ufffd", "n": str(1 << 70), "b": b"\xff"}


def test_a_failed_transaction_leaves_nothing(journal):
    outbox = journal.outbox("sink")
    with pytest.raises(OSError), journal.database.transaction():
        journal.spans.add({A: [record(1, 1)]})
        outbox.put([finished("a")], 0)
        raise OSError
    assert (list(journal.spans.open_traces()), outbox.backlog().items) == ([], 0)


def test_each_sink_has_notes_of_its_own_that_outlive_the_process(tmp_path):
    with closing(Journal(tmp_path)) as journal:
        journal.notes("one")["a"] = b"first"
        journal.notes("one")["a"] = b"second"
    with closing(Journal(tmp_path)) as journal:
        assert (journal.notes("one").get("a"), journal.notes("two").get("a")) == (b"second", None)


def test_the_journal_stops_growing_at_the_retention_and_shrinks_when_the_load_ends(journal):
    chance, sizes = random.Random(0), []
    for second in range(60):
        traces = {f"{n:032x}": [record(n, 2, result=chance.randbytes(9000))] for n in range(second * 5, second * 5 + 5)}
        journal.spans.add(traces)
        for trace_id in traces:
            journal.spans.mark(trace_id, LastRelease(1, 1), RETAINED, second)
        journal.spans.prune(RETAINED, second - 20, 1e9, second)
        sizes.append(journal.database.execute("SELECT * FROM pragma_page_count")[0][0])
    assert sizes[-1] <= sizes[25] * 1.1
    journal.spans.prune(RETAINED, 1000, 1e9, 1000)
    assert journal.reclaim_space(1000)
    assert journal.size() < 200_000


def test_state_is_private_to_the_user(journal):
    journal.spans.add({A: [record(1, 1)]})
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in (journal.folder, *journal.folder.iterdir())}
    assert modes.pop("state") == 0o700
    assert "journal.sqlite-wal" in modes
    assert set(modes.values()) == {0o600}


def test_a_folder_has_one_owner(journal):
    with pytest.raises(InUse, match="in use"):
        Journal(journal.folder)


def test_a_newer_format_is_refused(tmp_path):
    with closing(sqlite3.connect(tmp_path / "journal.sqlite")) as connection:
        connection.execute("PRAGMA user_version = 99")
    with pytest.raises(SettingError, match="format version 99"):
        Journal(tmp_path)


def test_a_file_that_is_no_journal_is_named_and_left_alone(tmp_path):
    (tmp_path / "journal.sqlite").write_text("notes " * 100)
    with pytest.raises(SettingError, match=r"journal\.sqlite: file is not a database"):
        Journal(tmp_path)
    assert (tmp_path / "journal.sqlite").read_text() == "notes " * 100


def test_an_unfinished_trace_is_kept_for_a_week_and_within_its_own_budget(journal, store):
    store.add({A: [record(1, 2)], B: [record(2, 1)]})
    store.mark(A, LastRelease(1, 1), UNFINISHED, 0)
    store.mark(B, LastRelease(1, 1), RETAINED, 0)
    journal.prune(LiveSettings(), 6 * 86_400)
    assert (store.holds(A), store.holds(B)) == (True, False)
    journal.prune(LiveSettings(unfinished_mb=1e-6), 6 * 86_400)
    assert not store.holds(A)


def test_a_revision_keeps_the_time_at_which_its_item_began_to_wait(outbox):
    outbox.put([finished("a")], 0)
    since = outbox.waiting_since()
    outbox.put([finished("a", 2)], 0)
    assert outbox.waiting_since() == since
