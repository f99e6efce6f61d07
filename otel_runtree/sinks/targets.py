"""Opens the sink for a target: a folder, a file, an address or a user's own object."""

from __future__ import annotations

import inspect
import os
import re
from pathlib import Path
from typing import TypeAlias
from urllib.parse import urlsplit

from otel_runtree.model.settings import SettingError
from otel_runtree.sinks.base import NoteStore, Sink
from otel_runtree.sinks.folder import FolderSink
from otel_runtree.sinks.lines import LinesSink, StdoutSink
from otel_runtree.sinks.potato.safe_copy import potato_json
from otel_runtree.sinks.settings import SinkSettings
from otel_runtree.storage import buckets

Target: TypeAlias = Sink | str | os.PathLike[str]

_URL = re.compile(r"([A-Za-z][\w+.-]*://)(?:[^?#]*@)?([^?#]*)|(?:otlp|potato|label-studio)\+\w+:")
# An address that lacks its scheme, such as `localhost:4317`, would otherwise become a folder of that name.
_BARE_ADDRESS = re.compile(r"[\w.\[\]:-]*:\d{4,5}(?:/.*)?")
# A target with one of these suffixes was meant as a file, so it is refused and not made into a folder.
_FILE_SUFFIXES = (".json", ".gz", ".zst", ".pb", ".txt", ".html", ".db", ".sqlite", ".duckdb", ".zip")
_TABLE_SUFFIXES = {
    ".parquet": "parquet",
    ".pq": "parquet",
    ".arrow": "parquet",
    ".csv": "csv",
    ".tsv": "csv",
    ".xlsx": "csv",
}
_SCHEMES = ("otlp+grpc", "otlp+grpcs", "otlp+http", "otlp+https", "potato+http", "potato+https")
_LABEL_STUDIO = ("label-studio+http", "label-studio+https")
POTATO_FOLDER = "potato+folder:"
KEEP_SPANS_HELP = "Keep each run's redacted spans beside its item in a folder, to explain it or convert it again."
NOWHERE_TO_KEEP_SPANS = "keep_spans is on, but no spans are kept: that needs a plain folder among the targets"
_VALID_TARGETS = (
    "a target is a folder, a .jsonl file, -, otlp+grpc://host:4317, otlp+http://host:4318 or potato+http://host:8000"
    " (grpcs and https for TLS); or s3://bucket/prefix, potato+folder:PATH, or label-studio+http://host:8080"
)


def open_sink(
    target: Target, settings: SinkSettings, notes: NoteStore | None = None, *, keep_spans: bool = False
) -> Sink:
    """The sink for a target, or SettingError. Nothing is sent yet."""
    if not isinstance(target, str | os.PathLike):
        if not isinstance(target, Sink) or isinstance(target, type):
            raise SettingError(f"cannot use {target!r} as a target: give a string, a path or an object with `write`")
        if inspect.iscoroutinefunction(target.write):
            raise SettingError(f"cannot use {target!r} as a target: its `write` must not be async")
        return target
    if target == "-":
        return StdoutSink()
    if isinstance(target, str) and target.startswith(POTATO_FOLDER) and (folder := target[len(POTATO_FOLDER) :]):
        return FolderSink(_path(folder), potato_json, notes)
    if isinstance(target, str) and _URL.match(target):
        return _network_sink(target, settings, notes)
    given = os.fspath(target)
    if not given.strip() or "\0" in given or _BARE_ADDRESS.fullmatch(given):
        raise SettingError(f"cannot use {target!r} as a target: {_VALID_TARGETS}")
    return _file_sink(_path(target), notes, keep_spans)


def keeps_spans(sink: Sink) -> bool:
    return isinstance(sink, FolderSink) and sink.keeps_spans


def target_name(target: Target) -> str:
    """A name for logs, metrics and the journal: the same from run to run, without a URL's password or query."""
    if not isinstance(target, str | os.PathLike):
        return str(getattr(target, "name", type(target).__name__))
    if isinstance(target, str) and target.startswith(POTATO_FOLDER):
        return POTATO_FOLDER + str(_path(target.removeprefix(POTATO_FOLDER)))
    if isinstance(target, str) and (url := _URL.match(target)):
        return url[1] + url[2] if url[1] else url[0]
    return "-" if target == "-" else str(_path(target))


def _path(target: str | os.PathLike[str]) -> Path:
    """The absolute path, since an agent may change its working directory later."""
    return Path(os.path.expanduser(target)).absolute()  # noqa: PTH111 (Path's own raises for an unknown user)


def _file_sink(path: Path, notes: NoteStore | None, keep_spans: bool) -> Sink:
    # `Path.is_dir` and `Path.exists` raise for a path that may not be read, and these do not.
    is_folder, exists = os.path.isdir(path), os.path.exists(path)  # noqa: PTH110, PTH112
    if is_folder:
        return FolderSink(path, notes=notes, keeps_spans=keep_spans)
    if (suffix := path.suffix.lower()) in (".jsonl", ".ndjson"):
        return LinesSink(path, notes)
    if suffix in _TABLE_SUFFIXES:
        command = f"otel-runtree export PATH --format {_TABLE_SUFFIXES[suffix]} --out ..."
        raise SettingError(f"cannot use {path} as a target: a target takes items; `{command}` writes tables")
    if exists or suffix in _FILE_SUFFIXES:
        raise SettingError(f"cannot use {path} as a target: give a folder, or a file whose name ends in .jsonl")
    return FolderSink(path, notes=notes, keeps_spans=keep_spans)


def _network_sink(url: str, settings: SinkSettings, notes: NoteStore | None) -> Sink:
    if url.startswith(buckets.SCHEME):
        from otel_runtree.sinks.s3 import S3Sink

        return S3Sink(url, settings, notes)
    try:
        parts = urlsplit(url)
        usable = parts.scheme in (*_SCHEMES, *_LABEL_STUDIO) and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable:
        raise SettingError(f"cannot use {target_name(url)} as a target: {_VALID_TARGETS}")
    if parts.scheme in _LABEL_STUDIO:
        from otel_runtree.sinks.label_studio.sink import LabelStudioSink

        return LabelStudioSink(url, settings)
    if parts.scheme.startswith("potato"):
        from otel_runtree.sinks.potato.ingest import PotatoSink

        return PotatoSink(url, settings, notes)
    if parts.scheme.startswith("otlp+http") and parts.path.rstrip("/").endswith("/api/traces/otel"):
        from otel_runtree.sinks.potato.otlp_route import PotatoOtlpSink

        return PotatoOtlpSink(url, settings, notes)
    from otel_runtree.sinks.otlp.sink import OtlpSink

    return OtlpSink(url, settings, notes)
