"""Reads one file, whose content decides which reader gets it."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from otel_runtree.model.span import Unreadable
from otel_runtree.sources.files import archives, binary, lookalikes, tables
from otel_runtree.sources.files.documents import DocumentReader
from otel_runtree.sources.files.json_file import JsonFile
from otel_runtree.sources.files.results import Batch, FileResult, ReplacedTraces, UnsupportedFile
from otel_runtree.sources.langsmith import PostedRuns
from otel_runtree.sources.streams import Content


def read_file(name: str, content: Content, posted_runs: PostedRuns, path: Path | None = None) -> Iterator[FileResult]:
    """All the files of one conversion share `posted_runs`, whose `finish` the caller calls after the last file."""
    documents = DocumentReader(posted_runs, path)
    if kind := lookalikes.of_signature(content.head):
        yield UnsupportedFile(kind, is_valid_json=False)
    elif content.head.startswith(archives.ZIP_START):
        yield from archives.read(name, content)
    elif binary.recognises(content.head):
        yield from binary.read(name, content, documents)
    elif content.head.startswith(tables.PARQUET_START):
        yield from tables.read_parquet(name, content, documents)
    elif header := tables.csv_header(content.head):
        yield from tables.read_csv(name, content, documents, *header)
    else:
        yield from JsonFile(name, content, documents).read()
    if (decoded := documents.finish()).records or decoded.rejected:
        yield Batch(name, 0, decoded)
    if documents.replaced_traces:
        yield ReplacedTraces(documents.replaced_traces)
    if content.error:
        yield Unreadable(name, content.error)
