"""Rows as JSON Lines, or as CSV that a spreadsheet can open safely."""

from __future__ import annotations

import csv
import io
import json
from collections.abc import Iterable
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict, astuple

from otel_runtree.model.jsontext import dumps, mend_surrogates

MAX_CELL = 32_000  # Excel holds 32,767 characters and spills the rest into other cells.
# Some locales also start a formula with the full-width forms.
_FORMULA_STARTS = tuple("=+-@\uff1d\uff0b\uff0d\uff20")


def to_json_lines(rows: Iterable[Struct]) -> str:
    return "".join(json.dumps(asdict(row)) + "\n" for row in rows)


def to_csv(kind: type[Struct], rows: Iterable[Struct]) -> str:
    out = io.StringIO()
    csv.writer(out).writerows([kind.__struct_fields__, *(map(spreadsheet_cell, astuple(row)) for row in rows)])
    return out.getvalue()


def spreadsheet_cell(value: Any) -> str | float | None:
    if value is None or isinstance(value, int | float):
        return value
    text = mend_surrogates(value if isinstance(value, str) else dumps(value)).replace("\0", "")
    if len(text) > MAX_CELL:
        text = f"{text[:MAX_CELL]} [cut: {len(text) - MAX_CELL} more characters]"
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) or text.startswith(("\t", "\r")) else text
