"""CSV and Parquet files, whose rows are read like the objects of a JSON file."""

from __future__ import annotations

import ast
import csv
import io
import itertools
import re
import shutil
import tempfile
import warnings
from collections.abc import Iterator
from datetime import date
from decimal import Decimal
from typing import Any

import msgspec

from otel_runtree.model.jsontext import Row, describe, mend_surrogates, parsed
from otel_runtree.model.span import Unreadable
from otel_runtree.otlp.decoded import Decoded
from otel_runtree.otlp.fields import normalise_key
from otel_runtree.sources.files.documents import DocumentReader
from otel_runtree.sources.files.results import Batch, FileResult, UnsupportedFile
from otel_runtree.sources.files.spreadsheets import PlainRow, SheetStyle
from otel_runtree.sources.streams import MAX_PIECE_BYTES, Content

PARQUET_START = b"PAR1"
NEEDS_PARQUET_EXTRA = "needs the extra `parquet` (pip install '.[parquet]' in otel-runtree's folder)"
# A table is read if it has all the columns of one of these: spans, Langfuse's observations, scores and traces,
# LangSmith's runs, Braintrust's rows, MLflow's traces, and chats.
_COLUMN_SETS = (
    {"spanid", "starttime"},
    {"spanid", "starttimeunixnano"},
    {"context.spanid"},
    {"spanid", "rootspanid", "metrics"},
    {"id", "traceid", "starttime"},
    {"id", "traceid", "timestamp"},
    {"id", "timestamp", "bookmarked"},
    {"id", "runtype", "inputs"},
    {"traceid", "spans"},
    {"messages"},
)
_DELIMITERS = ",;\t|"
# A spreadsheet may have a title and a few empty rows above its header.
_MAX_LINES_ABOVE_HEADER = 10
_ID_COLUMNS = ("id", "traceid", "spanid", "parentid", "parentspanid", "parentobservationid", "observationid")
# What a spreadsheet leaves of an id that happens to look like a number.
_ROUNDED_ID = re.compile(r"\d([.,]\d+)?E\+\d+")
_ATTRIBUTE = "attributes."
# These columns are always text, even if a cell looks like a Python list or dict.
_TEXT_COLUMNS = ("name", "statusmessage", "comment", "stringvalue", ".value")
_PYTHON_OBJECT = re.compile(r"\[?\{'")
# A row may hold a whole trace, so few are in memory at once.
_ROWS_PER_READ = 256
# This bounds the memory of the rows that wait for a later one to settle an ambiguous number or date.
_MOST_WAITING_CHARACTERS = 2**25
# A table that was copied from a chat or a README ends with this line.
_CODE_FENCE = "```"
_TOTAL = re.compile(r"(?i)(grand |sub)?totals?:?|sum:?")
_SUM = re.compile(r"[\d\s.,'$-]+")
_UNIT = re.compile(r"(?i)[(\[]?([nuµm]?s|sec|seconds|tokens|usd|utc|[$%-])[)\]]?")


def csv_header(head: bytes) -> tuple[int, str] | None:
    """The number of lines above the header and the delimiter, if a file starts like a table that we read."""
    lines = head.decode(errors="replace").splitlines()[: _MAX_LINES_ABOVE_HEADER + 1]
    for skipped_lines, line in enumerate(lines):
        if line.lstrip().startswith(("{", "[")):
            break
        for delimiter in _DELIMITERS:
            names = next(csv.reader([line.replace("\0", "")], delimiter=delimiter, skipinitialspace=True), [])
            if _has_known_columns(_column_names(names)):
                return skipped_lines, delimiter
    return None


def read_csv(
    name: str, content: Content, documents: DocumentReader, skipped_lines: int, delimiter: str
) -> Iterator[FileResult]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_PIECE_BYTES))
    text = io.TextIOWrapper(content.stream, "utf-8", "surrogateescape", newline="")
    reader = csv.reader(
        itertools.islice(text, skipped_lines, None), delimiter=delimiter, skipinitialspace=True, strict=True
    )
    header: list[str] = []
    columns: list[str] = []
    rows = _SheetRows(delimiter, documents)
    while True:
        place = f"{name}:{skipped_lines + reader.line_num + 1}"
        try:
            if (cells := next(reader, None)) is None:
                yield from rows.finish()
                return
        except csv.Error as error:
            yield Unreadable(place, f"the row that starts here is cut short or wrongly quoted: {error}")
            continue
        if (mended := list(map(mend_surrogates, cells))) != cells:
            yield Unreadable(place, "a byte is not UTF-8 and was replaced; save the file as CSV UTF-8")
        if not header:
            header, columns = mended, _column_names(mended)
        elif any(cell.strip() for cell in cells) and cells not in (header, [_CODE_FENCE]):
            row = {column: cell for column, cell in zip(columns, mended, strict=False) if cell.strip()}
            if problem := _wrong_length(columns, cells):
                yield Unreadable(place, problem)
            elif not _is_totals_or_units(row):
                yield from rows.add(place, row)


def _column_names(header: list[str]) -> list[str]:
    """The names as a program exported them, if a warehouse has put them in capitals or a person has made them words."""
    names = [name.strip() for name in header]
    if "".join(names).isupper():
        names = [name.lower() for name in names]
    if not _has_known_columns(names):
        names = [name.replace(" ", "_") for name in names]
    is_recased = [name.lower().startswith(_ATTRIBUTE) and not name.startswith(_ATTRIBUTE) for name in names]
    return [
        name.lower().replace(" ", "_") if recased else name for name, recased in zip(names, is_recased, strict=True)
    ]


def _wrong_length(columns: list[str], cells: list[str]) -> str | None:
    if any(cell.strip() for cell in cells[len(columns) :]):
        return f"this row has {len(cells)} cells, but the header has {len(columns)}"
    if any(columns[len(cells) :]):
        return f"this row is cut short: it has {len(cells)} cells, but the header has {len(columns)}"
    return None


def _is_totals_or_units(row: dict[str, str]) -> bool:
    """True for a row that a person has added below the header or the data. It holds nothing of a span."""
    label, *sums = (cell.strip() for cell in row.values())
    is_totals = _TOTAL.fullmatch(label) and all(map(_SUM.fullmatch, sums))
    return bool(is_totals) or all(map(_UNIT.fullmatch, (label, *sums)))


class _SheetRows:
    """Reads each row once the file has shown how it writes that row's numbers and dates, and keeps the rows' order."""

    def __init__(self, delimiter: str, documents: DocumentReader) -> None:
        self._style, self._documents = SheetStyle(delimiter), documents
        self._waiting: list[tuple[str, dict[str, str]]] = []
        self._waiting_size = 0
        self._reported: set[str] = set()

    def add(self, place: str, row: dict[str, str]) -> Iterator[FileResult]:
        styles_before = len(self._style.shown)
        plain = self._style.plain(row)
        if plain.is_settled and not self._waiting:
            yield from self._read(place, plain)
            return
        self._waiting.append((place, row))
        self._waiting_size += sum(map(len, row.values()))
        has_learnt = len(self._style.shown) > styles_before
        if self._waiting_size > _MOST_WAITING_CHARACTERS or (
            has_learnt and all(self._style.plain(waiting).is_settled for _, waiting in self._waiting)
        ):
            yield from self.finish()

    def finish(self) -> Iterator[FileResult]:
        waiting, self._waiting, self._waiting_size = self._waiting, [], 0
        for place, row in waiting:
            yield from self._read(place, self._style.plain(row))

    def _read(self, place: str, row: PlainRow) -> Iterator[FileResult]:
        # A spreadsheet does the same to a whole column, so only the first cell with each problem is named.
        yield from (Unreadable(place, cause) for kind, cause in row.problems.items() if kind not in self._reported)
        self._reported.update(row.problems)
        yield _read_row(place, row.cells, sum(map(len, row.cells.values())), self._documents)


def read_parquet(name: str, content: Content, documents: DocumentReader) -> Iterator[FileResult]:
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError:
        yield UnsupportedFile(f"Parquet, which {NEEDS_PARQUET_EXTRA}", is_valid_json=False)
        return
    # A Parquet file's index is at its end, and the content may be a pipe.
    with tempfile.TemporaryFile() as copy:
        shutil.copyfileobj(content.stream, copy)
        try:
            file = pyarrow.parquet.ParquetFile(copy)
            if not _has_known_columns(names := _column_names(file.schema_arrow.names)):
                yield UnsupportedFile("a Parquet table without the columns of spans", is_valid_json=False)
                return
            numbers = itertools.count(1)
            for batch in file.iter_batches(_ROWS_PER_READ, use_threads=False):
                # Python's datetime cannot hold nanoseconds, so times are read as text.
                columns = [
                    column.cast("string") if pyarrow.types.is_timestamp(column.type) else column
                    for column in batch.columns
                ]
                for row in pyarrow.record_batch(columns, names).to_pylist(maps_as_pydicts="lossy"):
                    size = batch.nbytes // len(batch)
                    yield _read_row(f"{name}, row {next(numbers)}", _plain(row), size, documents)
        except (pyarrow.ArrowException, OSError, ValueError) as error:
            yield Unreadable(name, f"this Parquet file is damaged or cut short: {error}")


def _has_known_columns(names: list[str]) -> bool:
    return any(map({normalise_key(name.strip()) for name in names}.issuperset, _COLUMN_SETS))


def _plain(value: Any) -> Any:
    """A Parquet value as JSON would give it. A struct has the keys of every row, so null means absent."""
    if isinstance(value, dict):
        return {str(key): _plain(inner) for key, inner in value.items() if inner is not None}
    if isinstance(value, list):
        return list(map(_plain, value))
    return float(value) if isinstance(value, Decimal) else value.isoformat() if isinstance(value, date) else value


def _read_row(place: str, cells: Row, size: int, documents: DocumentReader) -> FileResult:
    row: Row = {}
    try:
        for column, cell in cells.items():
            row |= _values(column, cell) if isinstance(cell, str) else {column: cell}
        if not documents.read(row, decoded := Decoded()):
            raise ValueError("this row is not a span, a trace, a score or a chat")
    except (ValueError, RecursionError) as error:
        return Unreadable(place, str(error))
    return Batch(place, size, decoded)


def _values(column: str, text: str) -> Row:
    """A text cell as the value that it spells: JSON, or a Python literal as pandas writes lists and objects."""
    key = normalise_key(column)
    if key.removeprefix("context.") in _ID_COLUMNS and _ROUNDED_ID.fullmatch(text):
        raise ValueError(f"a spreadsheet has rounded the {column} to {describe(text)}; use the file as it was exported")
    is_content = column.startswith(_ATTRIBUTE) or key in ("input", "output")
    if text.startswith('"') and not is_content:
        return {column: parsed(text)}  # Some versions of Langfuse write every cell as JSON.
    if not text.startswith(("[", "{")) or key.endswith(_TEXT_COLUMNS):
        return {column: text}
    if (value := parsed(text)) is not text:
        return {column: text if is_content else value}
    # A list or dict from pandas has a quoted string in it. Without one, this may be an answer such as `{1, 2}`.
    if is_content and "'" not in text:
        return {column: text}
    try:
        with warnings.catch_warnings(action="ignore"):
            return {column: msgspec.to_builtins(ast.literal_eval(text))}
    except (ValueError, SyntaxError, TypeError, MemoryError):
        if column.startswith(_ATTRIBUTE) and _PYTHON_OBJECT.match(text):
            return {f"{_ATTRIBUTE}runtree.warning.unreadable_attribute": f"The cell {column} is cut short or damaged."}
        return {column: text}
