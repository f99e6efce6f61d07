"""Finds the files to read, from the paths that a user names."""

from __future__ import annotations

import io
import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import IO, NamedTuple

from otel_runtree.drivers.offline.report import Report
from otel_runtree.model.settings import resolve
from otel_runtree.model.span import Unreadable
from otel_runtree.sources import transcripts
from otel_runtree.storage import buckets, kept_spans, late_scores

_DATA_SUFFIXES = (".json", ".jsonl", ".ndjson", ".pb", ".binpb", ".otlp")
# Programs have these in the middle of their names, as in `shop.eval.ts`, so only a compression's may follow them.
_LOG_SUFFIXES = (".eval", ".traj")
SUFFIXES = _DATA_SUFFIXES + _LOG_SUFFIXES
# Unzipping a macOS archive leaves the first. Late scores are read with the items that they belong to.
_SKIPPED_FOLDERS = ("__MACOSX", late_scores.FOLDER)
# A folder of traces may well hold other tables, such as labels, so one that is not read is no error.
TABLE_SUFFIXES = (".csv", ".tsv", ".parquet")
# A suffix may be followed by others, as in `a.jsonl.gz`. A name that starts with a dot or ends in `.tmp` is a file that
# a sink is still writing, or another tool's own.
INPUT_NAME = re.compile(
    rf"[^.].*(?:(?:{'|'.join(map(re.escape, _DATA_SUFFIXES + TABLE_SUFFIXES))})(?:\..*)?(?<!\.tmp)"
    rf"|(?:{'|'.join(map(re.escape, _LOG_SUFFIXES))})(?:\.gz|\.zst)?)",
    re.IGNORECASE | re.DOTALL,
)


class Input(NamedTuple):
    path: Path | None
    """None for the standard input, and for `content`."""
    is_named: bool = True
    """False for a file that was found in a folder."""
    content: bytes | None = None
    """The bytes of a file that the caller has read already."""

    @property
    def name(self) -> str:
        return str(self.path or ("<stdin>" if self.content is None else "<content>"))

    def open(self) -> AbstractContextManager[IO[bytes]]:
        if self.path:
            return self.path.open("rb", buffering=0)
        return nullcontext(sys.stdin.buffer if self.content is None else io.BytesIO(self.content))


def inputs_of(
    paths: Iterable[str | os.PathLike[str] | Input], report: Report, ca_file: Path | None = None
) -> list[Input]:
    found: dict[Path | None, Input] = {}
    for given in paths:
        if isinstance(given, Input):
            found[given.path] = given
            continue
        try:
            path = None if given == "-" else Path(local_path(given, ca_file))
        except OSError as error:
            report.error(Unreadable(str(given), str(error)))
            continue
        if path is not None and given != "" and os.path.isdir(path):  # noqa: PTH112 (Path's own test can raise)
            for file in _walk(path, report):
                found.setdefault(file, Input(file, is_named=False))
        else:
            found[path] = Input(path)
    return list(found.values())


def preferring_kept_spans(inputs: Iterable[Input]) -> list[Input]:
    """The inputs, with its kept spans in the place of each item that has them."""
    return [source._replace(path=source.path and (kept_spans.find(source.path) or source.path)) for source in inputs]


def local_path(given: str | os.PathLike[str], ca_file: Path | None = None) -> str:
    """The path itself or, for an `s3://` address, that of an up-to-date copy. Raises OSError or SettingError."""
    if not (isinstance(given, str) and given.startswith(buckets.SCHEME)):
        return os.fspath(given)
    from otel_runtree.drivers.offline.bucket_copy import local_copy
    from otel_runtree.sinks.settings import SinkSettings

    ca_file = resolve(SinkSettings, {"sink_ca": ca_file}).sink_ca
    return str(local_copy(given, has_input_name, ca_file).path)


def has_input_name(path: Path) -> bool:
    return bool(INPUT_NAME.fullmatch(path.name))


def is_input(path: Path) -> bool:
    """False for a file that `inputs_of` skips in a folder despite its name: macOS metadata, or an agent's own file."""
    return "__MACOSX" not in path.parts and not transcripts.is_companion(path)


def has_suffix(path: Path, suffixes: tuple[str, ...]) -> bool:
    return any(suffix.lower() in suffixes for suffix in path.suffixes)


def _walk(top: Path, report: Report) -> Iterator[Path]:
    def unreadable(error: OSError) -> None:
        report.error(Unreadable(error.filename, error.strerror or str(error)))

    for folder, folders, names in os.walk(top, onerror=unreadable):
        folders[:] = sorted(name for name in folders if not name.startswith(".") and name not in _SKIPPED_FOLDERS)
        for path in (Path(folder, name) for name in sorted(names) if not name.startswith(".")):
            if transcripts.is_companion(path):
                continue
            if INPUT_NAME.fullmatch(path.name) and path.is_file():
                yield path
            else:
                report.skipped["other_name"] += 1
