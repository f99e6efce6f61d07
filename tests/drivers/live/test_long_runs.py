"""Runs that replay their history: it is stored once, and the limits apply to what is stored."""

import json
import random
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from msgspec.structs import replace

from otel_runtree.drivers.live.journal import codec, spans
from otel_runtree.drivers.live.journal.history import HistoryReader, HistoryWriter
from otel_runtree.drivers.live.journal.journal import Journal
from otel_runtree.model import long_texts
from otel_runtree.model.span import Event, LogRecord
from otel_runtree.otlp.otlp_json import decode_traces
from otel_runtree.storage import kept_spans
from tests.drivers.live.agents import eventually, items_in, record, replaying_run, tools_of
from tests.drivers.live.test_compact import CAPTURES, built
from tests.drivers.sidecar.running import serving
from tests.sinks.otlp.receivers import receiving
from tests.slow import mostly_slow

NAME = f"{1:032x}"


def replayed(shape, calls):
    chance, messages = random.Random(0), []
    for call in range(2, calls + 2):
        messages.append({"role": "tool", "content": "😀 " + chance.randbytes(1500).hex()})
        if shape == "json":
            yield [replace(record(1, call), attributes={"input": json.dumps(messages, ensure_ascii=False)})]
        elif shape == "attributes":
            yield [replace(record(1, call), attributes={f"m.{n}": one["content"] for n, one in enumerate(messages)})]
        elif shape == "events":
            yield [replace(record(1, call), events=[Event("message", 1, message) for message in messages])]
        else:
            yield [LogRecord(NAME, f"{call:016x}", n, "message", message) for n, message in enumerate(messages)]


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.setattr(spans, "_SHARE_HISTORY_ABOVE", 0)
    with closing(Journal(tmp_path)) as journal:
        yield journal.spans


@pytest.mark.parametrize("shape", ["json", "attributes", "events", "logs"])
def test_history_of_any_shape_is_stored_once_and_comes_back_exactly(store, shape):
    chunks = list(replayed(shape, 100))
    for entries in chunks:
        (totals,) = store.add({NAME: entries})
    everything = [entry for entries in chunks for entry in entries]
    assert totals.size < codec.unpacked_size(codec.pack(everything)) / 10
    assert store.entries(NAME) == everything


def test_what_follows_a_cut_keeps_the_texts_that_it_shared_with_the_part_before(store):
    chunks = list(replayed("json", 10))
    for entries in chunks:
        store.add({NAME: entries})
    (totals,) = store.expire_up_to(NAME, [key for key, _, _ in store.chunks(NAME)][5], 0)
    assert (totals.spans, store.entries(NAME)) == (4, [span for (span,) in chunks[6:]])
    assert store.load_without_entries(NAME).is_remainder


def test_a_trace_that_has_expired_stores_its_texts_anew(store):
    chunks = list(replayed("json", 6))
    for entries in chunks[:3]:
        store.add({NAME: entries})
    store.expire(NAME, 0)
    for entries in chunks[3:]:
        store.add({NAME: entries})
    assert store.entries(NAME) == [span for (span,) in chunks[3:]]


@pytest.mark.parametrize("capture", mostly_slow(CAPTURES[::4]), ids=lambda path: path.name)
def test_a_trace_in_pieces_gives_the_same_item_and_spans(capture, monkeypatch):
    monkeypatch.setattr(long_texts, "_GREATEST_PIECE_LENGTH", 300)
    monkeypatch.setattr("otel_runtree.drivers.live.journal.history.LEAST_PIECE_LENGTH", 20)
    lines = [line for file in sorted(capture.glob("*.jsonl")) for line in file.read_bytes().splitlines()]
    records = codec.unpack_entries(codec.pack([entry for line in lines for entry in decode_traces(line).records]))
    assert built(HistoryReader().unpack(codec.pack(HistoryWriter(set).shared(records)))) == built(records)


@pytest.mark.slow
def test_runs_that_replay_far_more_than_the_limit_are_whole_items(watch, tmp_path):
    """Each has 45 MB of spans, and as much again in their starts."""
    processor, tracer = watch(tmp_path, max_trace_mb=8)
    with ThreadPoolExecutor(2) as pool:
        names = list(pool.map(lambda _: replaying_run(tracer, 150), range(2)))
    assert processor.force_flush()
    found = [
        (item["id"], item["complete"], item["revision"], len(item["conversation"]))
        for item in items_in(tmp_path).values()
    ]
    assert sorted(found) == [(name, True, 1, 301) for name in sorted(names)]


@pytest.mark.slow
def test_a_long_run_is_forwarded_and_kept_whole_and_masked(watch, tmp_path):
    key = "ghp_" + "a1B2" * 9
    with receiving("protobuf") as backend:
        processor, tracer = watch(tmp_path, backend.url, keep_spans=True, max_trace_mb=8)
        name = replaying_run(tracer, 80, lambda call: f"{key} {random.Random(call).randbytes(2000).hex()}")
        assert processor.force_flush()
    kept = kept_spans.path_of(tmp_path / f"{name}.json").read_bytes().splitlines()[1:]
    for taken in backend.taken, [span for line in kept for span in decode_traces(line).records]:
        calls = sorted((span for span in taken if span.name == "chat model"), key=lambda span: span.start_ns)
        inputs = [span.attributes["gen_ai.input.messages"] for span in calls]
        assert [len(json.loads(text)) for text in inputs] == list(range(1, 160, 2))
        assert key not in inputs[-1]
    assert (list(items_in(tmp_path)), len(backend.taken)) == ([name], 161)


@pytest.mark.slow
def test_a_run_that_waits_longer_than_the_retention_is_still_one_item(tmp_path):
    with serving(tmp_path, "--idle-timeout", "0.1", "--retention", "0") as sidecar:
        sidecar.send(record(1, 2), record(2, 1), record(2, 2))
        assert not sidecar.item(1)["complete"]
        sidecar.item(2)
        # The finished trace shows when the retention has been applied.
        with closing(sqlite3.connect(tmp_path / "state/journal.sqlite")) as journal:
            eventually(lambda: journal.execute("SELECT id FROM traces").fetchall() == [(NAME,)])
        sidecar.send(record(1, 3), record(1, 1))
        item = sidecar.item(1, revision=2)
        assert (item["complete"], tools_of(item), len(sidecar.items())) == (True, ["tool2", "tool3"], 2)
