"""Zip archives, of which we read one kind: Inspect AI's `.eval` log, which has a JSON file for each sample."""

from __future__ import annotations

import copy
import re
import shutil
import tempfile
import zlib
from collections.abc import Iterator
from functools import partial
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile, ZipInfo

from otel_runtree.model.span import Unreadable
from otel_runtree.otlp import json_values
from otel_runtree.otlp.compression import decompress
from otel_runtree.otlp.decoded import Decoded
from otel_runtree.otlp.fields import as_object
from otel_runtree.sources import inspect_ai
from otel_runtree.sources.files import lookalikes
from otel_runtree.sources.files.results import Batch, FileResult, UnsupportedFile
from otel_runtree.sources.streams import CHUNK_BYTES, MAX_PIECE_BYTES, TOO_LARGE, Content

ZIP_START = b"PK\x03\x04"
# The records wait in the temporary folder, which a small archive must not be able to fill without end.
MAX_UNPACKED_BYTES = 32 * 2**30
_ZIP_ZSTANDARD = 93
# Inspect writes `header.json` at the end, so an evaluation that is running or was killed has only `start.json`.
_HEADERS = ("header.json", "_journal/start.json")
_SAMPLE = re.compile(r"samples/.*_epoch_\d+\.json", re.DOTALL)
_CHUNKED_SAMPLE = re.compile(r"samples/.*_epoch_\d+/sample\.json", re.DOTALL)
_DAMAGE = (BadZipFile, zlib.error, EOFError, RuntimeError, OSError, ValueError)


def read(name: str, content: Content) -> Iterator[FileResult]:
    # An archive's directory is at its end, and the content may come from a pipe.
    with tempfile.TemporaryFile() as file:
        try:
            shutil.copyfileobj(content.stream, file)
            with ZipFile(file) as archive:
                yield from _read_log(name, archive)
        except _DAMAGE as error:
            yield UnsupportedFile(f"a zip archive that is cut short or damaged ({error})", is_valid_json=False)


def _read_log(name: str, archive: ZipFile) -> Iterator[FileResult]:
    # A sample that was run again is added under the same name, and the last one counts.
    members = {member.filename: member for member in archive.infolist()}
    header_name = next((known for known in _HEADERS if known in members), None)
    header = as_object(json_values.parse(_unpacked(archive, members[header_name]))) if header_name else {}
    samples = [member for path, member in members.items() if _SAMPLE.fullmatch(path)]
    chunked = [path for path in members if _CHUNKED_SAMPLE.fullmatch(path)]
    if not inspect_ai.is_log(header):
        yield UnsupportedFile(lookalikes.ZIP, is_valid_json=False)
    elif sum(member.file_size for member in samples) > MAX_UNPACKED_BYTES:
        yield Unreadable(name, f"the samples of one archive may have at most {MAX_UNPACKED_BYTES >> 30} GiB, unpacked")
    elif not samples and not chunked:
        yield UnsupportedFile(lookalikes.of_json(header), is_valid_json=True)
    else:
        for path in chunked:
            yield Unreadable(f"{name}, {path}", "a sample that `inspect log convert-chunked` has split is not read")
        for member in samples:
            place = f"{name}, {member.filename}"
            try:
                inspect_ai.read_sample(json_values.parse(_unpacked(archive, member)), header, decoded := Decoded())
                yield Batch(place, member.file_size, decoded)
            except _DAMAGE as error:
                yield Unreadable(place, json_values.TOO_DEEP if isinstance(error, RecursionError) else str(error))


def _unpacked(archive: ZipFile, member: ZipInfo) -> bytes:
    """Unpacks no more than the size that the archive's directory states, whatever the data holds."""
    if member.file_size > MAX_PIECE_BYTES:
        raise ValueError(TOO_LARGE)
    if member.compress_type in (ZIP_STORED, ZIP_DEFLATED):
        with archive.open(member) as file:
            return file.read(member.file_size)
    if member.compress_type != _ZIP_ZSTANDARD:
        raise ValueError("it is compressed with neither deflate nor Zstandard")
    # `zipfile` knows Zstandard only from Python 3.14, and then stops after the first of the frames that Inspect cuts a
    # large sample into. So it is asked for the bytes as they are stored, without the checksum of the unpacked ones.
    stored = copy.copy(member)
    stored.compress_type, stored.file_size = ZIP_STORED, member.compress_size
    del stored.CRC
    body = bytearray()
    with archive.open(stored) as file:
        for chunk in decompress(iter(partial(file.read, CHUNK_BYTES), b""), "zstd"):
            body += chunk
            if len(body) > member.file_size:
                raise ValueError("it is larger than the archive's directory states")
    if zlib.crc32(body) != member.CRC:
        raise ValueError("its checksum is wrong")
    return bytes(body)
