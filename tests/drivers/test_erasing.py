"""Erasing runs from the journals and spools of a state folder."""

import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing
from pathlib import Path

import pytest
from msgspec.structs import replace

from otel_runtree.drivers import erasing
from otel_runtree.drivers.erasing import default_journals, journals_in
from otel_runtree.drivers.live.delivery import Delivery
from otel_runtree.drivers.live.journal import refusals
from otel_runtree.drivers.live.journal.database import PAGE_SIZE, RETAINED, RETRY
from otel_runtree.drivers.live.journal.erased import ErasedIds
from otel_runtree.drivers.live.journal.journal import Journal
from otel_runtree.drivers.live.settings import LiveSettings
from otel_runtree.drivers.live.stored import LastRelease
from otel_runtree.drivers.sidecar.default_journal import open_journal
from otel_runtree.drivers.sidecar.settings import SidecarSettings
from otel_runtree.model.erasure import Runs
from otel_runtree.model.finished import Feedback, feedback_only
from otel_runtree.model.item_parts import Score
from otel_runtree.model.settings import SettingError
from otel_runtree.model.span import EVALUATION_NAME, Link, LogRecord, Trace
from otel_runtree.pipeline.build import ItemBuilder, ItemSettings
from otel_runtree.sinks.base import Forgotten
from otel_runtree.sinks.settings import SinkSettings
from tests.drivers.live.agents import (
    AGENT,
    agent,
    eventually,
    items_in,
    record,
    remote_parent,
    run,
    start_tool,
    tools_of,
    trace_id,
)
from tests.drivers.live.conftest import kept, watch
from tests.drivers.live.state_bytes import state_bytes
from tests.drivers.sidecar.running import serving

__all__ = ["kept", "watch"]

WORD, OTHER_WORD = "quokkaberry", "wombatplum"
FORMATS = Path(__file__).parents[1] / "formats"


def name(number):
    return f"{number:032x}"


def runs(*numbers):
    return Runs(frozenset(map(name, numbers)))


def spans(number, word=WORD, user="ana"):
    return [record(number, 2, result=word), replace(record(number, 1), attributes=AGENT | {"user.id": user})]


def built(number, word=WORD):
    return ItemBuilder(ItemSettings()).build(Trace(name(number), spans(number, word)))


def verdict(number, span_number, judged, comment):
    attributes = {EVALUATION_NAME: "tone", "gen_ai.evaluation.explanation": comment}
    links = [Link(name(judged), f"{1:016x}")]
    return replace(record(number, span_number), name="evaluate", attributes=attributes, links=links)


def store_of(state):
    [store] = journals_in(state)
    return store


def words_in(state):
    data = state_bytes(state)
    return {word for word in (WORD, OTHER_WORD) if word.encode() in data}


@pytest.fixture
def state(tmp_path):
    """Traces 1 to 5 are open, retained, set aside, pruned but queued, and refused. Trace 9 is somebody else's."""
    with closing(Journal(tmp_path / "state")) as journal:
        journal.spans.add({name(number): spans(number) for number in (1, 2, 3, 4)} | {name(9): spans(9, OTHER_WORD)})
        journal.spans.mark(name(2), LastRelease(1, 2), RETAINED, 0)
        journal.spans.set_aside(name(3), f"KeyError: {WORD}", 0)
        journal.spans.expire(name(4), 0)
        scores = [Feedback(name(n), None, 1, Score(name="tone", comment=w)) for n, w in ((2, WORD), (9, OTHER_WORD))]
        journal.outbox("target").put([built(4), built(9, OTHER_WORD), feedback_only(scores)], 0)
        journal.outbox("target").put([built(5)], 0, f"no thanks, {WORD}")
        journal.notes("target")[f"{name(2)}-{7:016x}"] = WORD.encode()
        journal.notes("target")[name(9)] = b"note"
    return tmp_path / "state"


def assert_only_the_other_run_is_left(state):
    assert words_in(state) == {OTHER_WORD}
    assert not any(name(number).encode() in state_bytes(state) for number in range(1, 6))
    with closing(Journal(state)) as journal:
        item, scores = (queued.trace for queued in journal.outbox("target").due(0))
        assert (item, [score.trace_id for score in scores.feedback]) == (built(9, OTHER_WORD), [name(9)])
        assert (journal.outbox("target").backlog().items, journal.notes("target").get(name(9))) == (2, b"note")
        assert journal.spans.entries(name(9)) == spans(9, OTHER_WORD)


def test_runs_in_every_state_are_found_and_erased(state):
    store, chosen, before = store_of(state), runs(1, 2, 3, 4, 5), state_bytes(state)
    assert sorted((item.id, item.user_id) for item in store.items()) == [(name(n), "ana") for n in (1, 2, 3, 4, 5, 9)]
    assert store.count(chosen) == {"traces": 3, "queued items": 2, "queued scores": 1, "delivery notes": 1}
    assert state_bytes(state) == before
    store.erase(chosen)
    assert not store.count(chosen)
    assert_only_the_other_run_is_left(state)


def test_another_folder_has_no_journal(tmp_path):
    assert journals_in(tmp_path) == journals_in(tmp_path / "missing") == []


def test_a_default_journal_is_found_by_its_target(tmp_path):
    settings = SidecarSettings(to=(str(tmp_path / "runs"),))
    open_journal(settings).close()
    assert [store.name for store in default_journals(str(tmp_path / "runs"))] == [str(settings.state_folder)]
    assert default_journals(str(tmp_path / "other")) == []


def test_a_default_journal_is_found_by_the_file_of_targets_that_earlier_releases_wrote(tmp_path):
    settings = SidecarSettings(to=(str(tmp_path / "runs"),))
    open_journal(settings).close()
    (settings.state_folder / ".targets.json").rename(settings.state_folder / "targets.json")
    assert len(default_journals(str(tmp_path / "runs"))) == 1
    open_journal(settings).close()
    assert [file.name for file in settings.state_folder.glob("*.json")] == [".targets.json"]


def test_a_trace_is_matched_without_an_item_and_by_unmasked_ids(tmp_path):
    key = "sk-" + "a1B2" * 12
    request = replace(record(1, 1), name="GET /chat", attributes={"user.id": "ana", "session.id": "s1"})
    with closing(Journal(tmp_path)) as journal:
        journal.spans.add({name(1): [request], name(2): spans(2, user=key)})
    found = [(item.id, item.user_id, item.session_id, bool(item.run_tree)) for item in store_of(tmp_path).items()]
    assert found == [(name(1), "ana", "s1", False), (name(2), key, None, True)]
    assert [(item.user_id, item.run_tree) for item in store_of(tmp_path).outlines()] == [("ana", []), (key, [])]


def test_an_evaluator_loses_only_its_spans_about_the_erased_run(tmp_path):
    about_it = [verdict(7, 2, 1, WORD), record(7, 3, 2, result=WORD), LogRecord(name(7), f"{3:016x}", 5, body=WORD)]
    rest = [verdict(7, 4, 9, OTHER_WORD), record(7, 1)]
    with closing(Journal(tmp_path)) as journal:
        journal.spans.add({name(7): about_it + rest, name(8): [verdict(8, 1, 1, WORD)]})
        journal.spans.mark(name(7), LastRelease(1, 5), RETAINED, 0)
        journal.outbox("target").put([built(7)], 0)
    assert store_of(tmp_path).count(runs(1)) == {"evaluator spans": 2}
    store_of(tmp_path).erase(runs(1))
    assert words_in(tmp_path) == {OTHER_WORD}
    with closing(Journal(tmp_path)) as journal:
        assert journal.spans.entries(name(7)) == rest
        assert journal.database.execute("SELECT id, state, revision FROM traces") == [(name(7), RETRY, 1)]


def overwrite_page(state, page):
    with (state / "journal.sqlite").open("r+b") as file:
        file.seek(page * PAGE_SIZE)
        file.write(b"\xa5" * PAGE_SIZE)


def test_a_damaged_journal_is_repaired_and_the_damaged_file_deleted(state):
    overwrite_page(state, 0)
    Journal(state).close()
    assert store_of(state).count(runs(77)) == {"damaged journals": 1}
    with closing(sqlite3.connect(state / "journal.sqlite")) as database:
        [(page,)] = database.execute("SELECT rootpage FROM sqlite_master WHERE name = 'forgotten'")
    overwrite_page(state, page - 1)
    store_of(state).erase(runs(1, 2, 3, 4, 5))
    assert not list(state.glob("damaged-*"))
    assert_only_the_other_run_is_left(state)


def test_a_lost_first_page_can_still_be_replaced_afterwards(state):
    store_of(state).erase(runs(1, 2, 3, 4, 5))
    overwrite_page(state, 0)
    with closing(Journal(state)) as journal:
        assert "Nothing was lost" in journal.last_repair
    assert_only_the_other_run_is_left(state)


@pytest.mark.parametrize("version", [1, 2, 3])
def test_every_format_is_searched_and_erased(tmp_path, version):
    (slot := tmp_path / "slot-0").mkdir()
    if version == 3:
        shutil.copytree(FORMATS / "spool-1", slot, dirs_exist_ok=True)
    with closing(sqlite3.connect(slot / "journal.sqlite")) as database:
        database.executescript((FORMATS / f"journal-{version}.sql").read_text("utf-8"))
    store = store_of(tmp_path)
    before = {item.id: item.conversation for item in store.items()}
    assert store.count(runs(1))["traces"] == 1
    store.erase(runs(1))
    assert name(1).encode() not in state_bytes(tmp_path)
    del before[name(1)]
    assert before
    assert {item.id: item.conversation for item in store.items()} == before


KILLED_WHILE_ERASING = """
import os, pathlib, signal, sys
from otel_runtree.drivers.erasing import journals_in
from otel_runtree.model.erasure import Runs

def die_at(frame, event, called):
    if sys.argv[1] == (called.__name__ if event == "c_return" else frame.f_code.co_name):
        os.kill(os.getpid(), signal.SIGKILL)

[store] = journals_in(pathlib.Path(sys.argv[2]))
sys.setprofile(die_at)
store.erase(Runs(frozenset(sys.argv[3:])))
"""


@pytest.mark.slow
@pytest.mark.parametrize("step", ["queued_scores", "rewrite", "backup"])
def test_a_second_call_finishes_what_a_killed_one_began(state, step):
    chosen = runs(1, 2, 3, 4, 5)
    killed = subprocess.run([sys.executable, "-c", KILLED_WHILE_ERASING, step, state, *chosen.ids], timeout=90)
    assert (killed.returncode, words_in(state)) == (-signal.SIGKILL, {WORD, OTHER_WORD})
    store_of(state).erase(chosen)
    assert not list(state.glob("copy-*"))
    assert_only_the_other_run_is_left(state)


@pytest.mark.slow
def test_an_owner_that_does_not_answer_is_named_and_the_next_one_erases(state, monkeypatch, watch, kept):
    monkeypatch.setattr(erasing, "_PATIENCE_SECONDS", 0.1)
    slot = state.rename(state.with_name("slot-0"))
    with closing(Journal(slot)), pytest.raises(OSError, match="stop it, and run forget again"):
        store_of(slot).erase(runs(1, 2, 3, 4, 5))
    kept.name = "target"
    watch(kept, state=slot.parent)[0].shutdown()
    assert ({item["id"] for item in kept.items if item["run_tree"]}, words_in(slot)) == ({name(9)}, {OTHER_WORD})


def test_a_slot_is_erased_before_its_backlog_is_adopted(state, watch, kept):
    slot = state.rename(state.with_name("slot-1"))
    ErasedIds(slot).add(runs(1, 2, 3, 4, 5).ids)
    kept.name = "target"
    watch(kept, state=slot.parent)[0].shutdown()
    assert (name(9) in {item["id"] for item in kept.items}, words_in(slot.parent)) == (True, {OTHER_WORD})


def test_a_spool_without_a_journal_is_erased(tmp_path):
    shutil.copytree(FORMATS / "spool-1", tmp_path / "slot-0")
    store_of(tmp_path).erase(runs(1))
    assert name(1).encode() not in state_bytes(tmp_path)
    assert [item.id for item in store_of(tmp_path).items()] == [name(2), name(3)]


def test_a_failure_of_the_owner_is_passed_on(state):
    (state / "copy-journal.sqlite").mkdir()
    with pytest.raises(OSError, match=r"cannot erase from the journal.*copy-journal"):
        store_of(state).erase(runs(1))


@pytest.mark.slow
def test_a_running_sidecar_erases_and_drops_late_spans_also_after_a_restart(tmp_path):
    state = tmp_path / "state"
    with serving(tmp_path, "--workers", "1") as sidecar:
        sidecar.send(*spans(1), spans(2)[0], spans(9, OTHER_WORD)[0])
        sidecar.item(1)
        assert [item.id for item in store_of(state).items()] == [name(1), name(2), name(9)]
        assert words_in(state) == {WORD, OTHER_WORD}
        store_of(state).erase(runs(1, 2))
        sidecar.send(record(1, 3, result=WORD))
        assert (sidecar.metric("open_traces"), sidecar.metric("dropped_total", reason="erased")) == (1, 1)
        assert words_in(state) == {OTHER_WORD}
    with serving(tmp_path, "--workers", "1") as sidecar:
        sidecar.send(*spans(2), record(9, 1))
        assert (tools_of(sidecar.item(9)), sidecar.metric("dropped_total", reason="erased")) == (["tool2"], 2)
        assert (sorted(sidecar.items()), words_in(state)) == ([name(1), name(9)], {OTHER_WORD})


def test_an_attached_agent_goes_on_while_its_run_is_erased(tmp_path, watch):
    state = tmp_path / "state"
    processor, tracer = watch(tmp_path / "runs", state=state)
    other = run(tracer, OTHER_WORD)
    with agent(tracer, remote_parent(0xABC)) as root:
        start_tool(tracer, WORD).end()
        assert {item.id for item in store_of(state).items()} == {other, trace_id(root)}
        assert store_of(state).count(runs(0xABC))["spooled records"] == 3
        store_of(state).erase(runs(0xABC))
        assert words_in(state) == {OTHER_WORD}
        start_tool(tracer, WORD).end()
    assert processor.force_flush()
    assert processor.force_flush()
    assert (processor.stats()["dropped.erased"] >= 2, words_in(state)) == (True, {OTHER_WORD})

    second, tracer = watch(tmp_path / "runs", state=state)
    run(tracer, WORD, context=remote_parent(0xABC))
    second.shutdown()
    assert (list(items_in(tmp_path / "runs")), (state / "slot-1").is_dir()) == ([other], True)


@pytest.mark.slow
def test_a_conversion_that_is_under_way_stores_nothing_of_the_erased_run(tmp_path):
    (tmp_path / "slow.py").write_text(
        "import pathlib, time\n"
        "def keep(item):\n"
        "    pathlib.Path('converting').touch()\n"
        "    while not pathlib.Path('go').exists():\n"
        "        time.sleep(0.01)\n"
        "    return True\n"
    )
    with serving(tmp_path, "--workers", "1", "--predicate", "slow:keep") as sidecar:
        sidecar.send(*spans(1), *spans(9, OTHER_WORD))
        eventually((tmp_path / "converting").exists)
        store_of(tmp_path / "state").erase(runs(1))
        (tmp_path / "go").touch()
        assert sidecar.item(9)["revision"] == 1
        assert (sidecar.stop(), list(sidecar.items())) == (0, [name(9)])
    assert words_in(tmp_path / "state") == {OTHER_WORD}


def test_a_batch_that_was_read_before_the_erasure_is_not_delivered(tmp_path, kept):
    with closing(Journal(tmp_path)) as journal:
        journal.outbox(kept.name).put([built(8, OTHER_WORD), built(1), built(9, OTHER_WORD)], 0)
        delivery = Delivery(LiveSettings(to=(kept,)), SinkSettings(), journal, drops_when_full=False)
        with kept.stuck():
            delivery.start()
            eventually(lambda: kept.attempts)
            journal.erased.add([name(1)])
            assert journal.is_erasure_wanted()
            journal.erase()
        kept.wait_for(2)
        assert delivery.stop(threading.TIMEOUT_MAX)
        journal.notes(kept.name)[name(1)] = b"note"
        assert journal.notes(kept.name).get(name(1)) is None
        assert ([item["id"] for item in kept.items], journal.counts.add("erased", "kept", 0)) == ([name(8), name(9)], 1)


def test_an_item_that_its_target_has_forgotten_is_counted_and_not_kept(tmp_path, watch, kept, caplog):
    kept.fault = Forgotten()
    processor, tracer = watch(kept, state=tmp_path)
    run(tracer)
    assert processor.force_flush()
    assert processor.stats()["erased.kept"] == 1
    assert (refusals.refusals(tmp_path / "slot-0"), caplog.records) == ([], [])


def test_the_journal_of_another_user_is_left_alone(state, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: state.stat().st_uid + 1)
    with pytest.raises(OSError, match="run forget as that user"):
        store_of(state).erase(runs(1))
    assert not list(state.glob("erased*"))


def test_the_record_of_version_1_is_read_and_a_newer_one_refused(tmp_path):
    shutil.copy(FORMATS / "erased-1", tmp_path / "erased")
    with closing(Journal(tmp_path)) as journal:
        assert [totals.trace_id for totals in journal.spans.add({name(n): spans(n) for n in (1, 2, 3)})] == [name(2)]
    (tmp_path / "erased").write_bytes(b"\x81\xa7version\x02")
    with pytest.raises(SettingError, match="format version 2"):
        Journal(tmp_path)
