"""Everything in one file, in whichever of our formats it is."""

from __future__ import annotations

from collections.abc import Iterator

from otel_runtree.sources.files import binary, lookalikes
from otel_runtree.sources.files.json_file import JsonFile
from otel_runtree.sources.files.results import FileResult, UnsupportedFile
from otel_runtree.sources.streams import Content
from otel_runtree.span import Unreadable


def read_file(name: str, content: Content) -> Iterator[FileResult]:
    if kind := lookalikes.of_signature(content.head):
        yield UnsupportedFile(kind, is_valid_json=False)
    elif binary.recognises(content.head):
        yield from binary.read(name, content)
    else:
        yield from JsonFile(name, content).read()
    if content.fault:
        yield Unreadable(name, content.fault)
