"""Reads the frames of a spool's two files, in the order in which they were written."""

from __future__ import annotations

import mmap
import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

from otel_runtree.drivers.spool.records import HEADER, MARKER_SIZE, UNREADABLE, decode_record
from otel_runtree.drivers.spool.spool import file_paths, markers_in
from otel_runtree.model.span import LogRecord, Record, Span

# One block becomes one transaction of the journal. It holds some hundreds of ordinary spans.
_BLOCK_SIZE = 2 << 20


class Position(NamedTuple):
    generation: int
    offset: int


class Frame(NamedTuple):
    pid: int
    record: memoryview


def blocks(
    files: Sequence[int], marker: bytes, position: Position, generation: int
) -> Iterator[tuple[list[Frame], Position]]:
    """The frames from `position` up to the present end, in blocks, each with the position after it.

    `generation` is the one that is being written. The caller must store each block before it asks for the next, since
    the file of an earlier generation is emptied once it has been read.
    """
    while True:
        file = files[position.generation % 2]
        size = os.fstat(file).st_size
        while position.offset < size:
            frames, offset = _read_block(file, marker, position, size, _BLOCK_SIZE)
            if offset == position.offset:  # The last frame is still being written, or never will be.
                break
            position = Position(position.generation, offset)
            yield frames, position
        if position.generation >= generation:
            return
        position = Position(position.generation + 1, 0)
        yield [], position
        os.ftruncate(file, 0)


def all_records(folder: Path) -> Iterator[Record]:
    """All that lies in the spools of a slot, whether or not the engine has read it. Any process may call this."""
    for marker in markers_in(folder):
        with ExitStack() as stack:
            # Copies are read, since a process that maps a file is killed if the engine empties that file meanwhile.
            copies = [stack.enter_context(tempfile.TemporaryFile()) for _ in range(2)]
            for path, copy in zip(file_paths(folder, marker), copies, strict=True):
                with suppress(FileNotFoundError), path.open("rb") as file:
                    shutil.copyfileobj(file, copy)
                copy.flush()
            for frames, _ in blocks([copy.fileno() for copy in copies], marker, Position(0, 0), 1):
                for frame in frames:
                    with suppress(*UNREADABLE):
                        if isinstance(record := decode_record(frame.record), Span | LogRecord):
                            yield record


def _read_block(file: int, marker: bytes, position: Position, size: int, wanted: int) -> tuple[list[Frame], int]:
    """The whole frames in the next block, and the offset at which to go on.

    In `M5 hello M9 cu M2 ok M4 a`, where M is a marker and the number a length, the frames are `hello` and `ok`. The
    second was cut short, since a marker comes before its nine bytes are over. The last may still be being written, so
    the next block begins with it.
    """
    data = _read(file, position.offset, min(size, position.offset + wanted))
    is_last = position.offset + len(data) == size
    frames: list[Frame] = []
    start, done = data.find(marker), 0
    while start >= 0:
        done = start
        if start + HEADER.size > len(data):
            break
        _, length, generation, pid = HEADER.unpack_from(data, start)
        end, following = start + HEADER.size + length, data.find(marker, start + 1)
        if following < 0 and end + (0 if is_last else MARKER_SIZE) > len(data):
            if start == 0 and not is_last:  # The frame is larger than a block.
                return _read_block(file, marker, position, size, end + MARKER_SIZE)
            break
        is_cut_short = 0 <= following < end
        if not is_cut_short:
            done = end
            if generation >= position.generation:
                frames.append(Frame(pid, memoryview(data)[start + HEADER.size : end]))
        start = following
    else:
        done = max(done, len(data) - MARKER_SIZE)
    return frames, position.offset + done


def _read(file: int, start: int, end: int) -> bytes:
    """The file's offset is shared with the writers, so it cannot be used for reading."""
    aligned = start - start % mmap.ALLOCATIONGRANULARITY
    with mmap.mmap(file, end - aligned, access=mmap.ACCESS_READ, offset=aligned) as mapped:
        return mapped[start - aligned :]
