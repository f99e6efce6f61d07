import os
import threading
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from otel_runtree.drivers.inprocess.writer import SpoolWriter
from otel_runtree.drivers.live.counts import Counts
from otel_runtree.drivers.spool import reader
from otel_runtree.drivers.spool.reader import Position, blocks
from otel_runtree.drivers.spool.records import HEADER
from otel_runtree.drivers.spool.spool import Spool


def frame(spool, record, generation=0):
    return HEADER.pack(spool.marker, len(record), generation, 1) + record


def read(spool, position):
    records = []
    for frames, after in blocks(spool.files, spool.marker, position, spool.control.generation):
        records += [bytes(one.record) for one in frames]
        position = after
    return records, position


@given(st.lists(st.tuples(st.integers(0, 300), st.none() | st.floats(0, 0.99)), max_size=12), st.integers(40, 400))
def test_whole_frames_are_found_among_torn_ones_whatever_the_block_size(writes, block_size):
    spool, position, found, whole = Spool.create(None), Position(0, 0), [], []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(reader, "_BLOCK_SIZE", block_size)
        for number, (length, share) in enumerate([*writes, (5, None)]):
            data = frame(spool, record := bytes([number]) * length)
            os.write(spool.files[0], data if share is None else data[: int(len(data) * share)])
            whole += [record] if share is None else []
            if share is None and number % 3 == 0:
                records, position = read(spool, position)
                found += records
        assert found + read(spool, position)[0] == whole


def test_a_frame_that_is_still_being_written_is_read_once_it_is_whole():
    spool = Spool.create(None)
    data, position, found = frame(spool, b"first") + frame(spool, b"second"), Position(0, 0), []
    for byte in data:
        os.write(spool.files[0], bytes([byte]))
        records, position = read(spool, position)
        found += records
    assert found == [b"first", b"second"]


def test_a_record_that_lands_in_an_emptied_file_is_passed_over():
    spool = Spool.create(None)
    spool.control.generation = 2
    os.write(spool.files[0], frame(spool, b"late", 0) + frame(spool, b"late", 2))
    assert read(spool, Position(2, 0))[0] == [b"late"]


def test_no_record_is_lost_while_the_files_are_switched_and_emptied():
    spool, position, found = Spool.create(None), Position(0, 0), Counter()
    writer = SpoolWriter(spool, 1e9, Counts(), lambda: None)
    threads = [
        threading.Thread(target=lambda name=name: [writer._append(f"{name}{n:05}", 1) for n in range(3000)])
        for name in "abc"
    ]
    for thread in threads:
        thread.start()
    is_writing = True
    while is_writing:
        is_writing = any(thread.is_alive() for thread in threads)
        spool.control.generation += 1
        records, position = read(spool, position)
        found.update(records)
    assert len(found) == 9000


def test_with_state_the_files_are_private(tmp_path):
    spool = Spool.create(tmp_path / "state")
    paths = [tmp_path / "state", *tmp_path.glob("state/**/*")]
    assert {path.stat().st_mode & 0o077 for path in paths} == {0}
    assert len(paths) == 3 + len(spool.files)
