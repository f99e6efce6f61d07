"""Turns the numbers and dates that a spreadsheet wrote for its locale back into those of a program's export.

Many cells can be read in one way only. Such a cell settles the others of its file: `14/03/2026` shows that `03/04/2026`
is in April, and `0,25` shows that `1.200` is above a thousand. Nothing else is guessed.
"""

from __future__ import annotations

import re
import unicodedata
from contextlib import suppress
from datetime import datetime
from functools import lru_cache
from typing import Literal, NamedTuple, TypeAlias

from otel_runtree.model.jsontext import describe
from otel_runtree.otlp.fields import normalise_key

_Kind: TypeAlias = Literal["time", "count", "amount"]
_Style: TypeAlias = Literal["decimal point", "decimal comma", "day first", "month first"]

# Only the cells of these columns are changed, so that a user's "1,200" in a message stays as it was typed.
_COLUMNS: dict[_Kind, re.Pattern[str]] = {
    "time": re.compile(r"((start|end|completionstart)(time|edat)?|requesttime|timestamp)(unixnano|nano|[num]s)?"),
    "count": re.compile(r".*tokens|.*tokencount.*|(in|out)putusage"),
    "amount": re.compile(r".*cost(usd|\.\w+)?|.*\.score(\.value)?|duration(nano|[num]s)?|value"),
}
_NUMBER = re.compile(
    r"\$? ?(?P<sign>-?)(?P<digits>\d[\d.,' ]{0,40}?)(?P<power>[eE][+-]?\d+)?(?: ?\$| ?(?P<unit>[nuμm]?s))?"
)
_NUMBER_STYLES: dict[_Style, re.Pattern[str]] = {
    "decimal point": re.compile(r"(?P<whole>\d+|[1-9]\d{0,2}(?:[,' ]\d{3})+)(?:\.(?P<fraction>\d+))?"),
    "decimal comma": re.compile(r"(?P<whole>\d+|[1-9]\d{0,2}(?:[.' ]\d{3})+)(?:,(?P<fraction>\d+))?"),
}
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d(?:[T ]\d\d:(?!.*[AP]M)|$)")
_DATE_AND_TIME = re.compile(
    r"(?P<date>.{6,20}?),? +(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:[.,]\d+)?))?"
    r" ?(?P<half>[AP]M)? ?(?P<zone>Z|[+-]\d\d(?::?\d\d)?)?(?:UTC)?"
)
_DATE_FORMATS: dict[_Style | None, tuple[str, ...]] = {
    None: ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%d %b %y", "%b %d %Y", "%B %d %Y"),
    "day first": ("%d %m %Y", "%d %m %y"),
    "month first": ("%m %d %Y", "%m %d %y"),
}
# A spreadsheet counts days from 1900, so these are the years 2020 to 2049. A clock's seconds may look the same.
_DAY_NUMBERS = 43_831, 54_789
# No agent was traced before this, so `26/03/01` has its year first.
_FIRST_YEAR = "2020"
# A time since the epoch needs this many digits to tell one second from the next.
_DIGITS_OF_SECONDS = 10
# No cell that spells a number or a date is longer.
_LONGEST_CELL = 60
_AS_EXPORTED = "use the file as it was exported"


class PlainRow(NamedTuple):
    cells: dict[str, str]
    problems: dict[str, str]
    """A sentence for each kind of problem that the row has."""
    is_settled: bool
    """False if a later row may yet show how this one is to be read."""


class SheetStyle:
    """What the rows of one file have shown so far of how it writes numbers and dates."""

    def __init__(self, delimiter: str) -> None:
        self.shown: set[_Style] = set()
        self._delimiter = delimiter

    def plain(self, row: dict[str, str]) -> PlainRow:
        # A chat's other columns are its author's own. They are kept as they are, and its item's id is a hash of them.
        if row.get("messages", "").startswith("[") and "runtype" not in map(normalise_key, row):
            return PlainRow(row, {}, is_settled=True)
        readings = {
            column: found
            for column, cell in row.items()
            if (kind := _kind_of(column)) and len(cell) <= _LONGEST_CELL and (found := _readings(kind, cell))
        }
        for found in readings.values():
            if len(found) == 1:
                self.shown.update(filter(None, found))
        cells, is_settled = dict(row), True
        problems: dict[str, str] = {}
        for column, found in readings.items():
            fitting = [text for style, text in found.items() if style is None or style in self.shown]
            if len(fitting) != 1:
                is_settled = False
                fitting = [] if fitting else self._usual(found, row[column])
            if fitting:
                cells[column] = fitting[0]
            else:
                problems |= _ambiguity(column, row[column], found)
                # The readers would take an ambiguous number for a plain one, but they warn of other text.
                cells[column] = f"{row[column]} (ambiguous)"
            if _kind_of(column) == "time":
                problems |= _lost_precision(column, row[column], cells[column])
        return PlainRow(cells, problems, is_settled)

    def _usual(self, found: dict[_Style | None, str], cell: str) -> list[str]:
        """Programs write a decimal point. Semicolons are the mark of a spreadsheet that has a decimal comma."""
        is_usual = self._delimiter == "," or (self._delimiter != ";" and "," not in cell)
        return [found["decimal point"]] if is_usual and "decimal point" in found else []


@lru_cache(maxsize=4096)
def _kind_of(column: str) -> _Kind | None:
    return next((kind for kind, names in _COLUMNS.items() if names.fullmatch(normalise_key(column))), None)


def _readings(kind: _Kind, cell: str) -> dict[_Style | None, str]:
    """The plain text of a cell in each style that it may be in. The style is None if it makes no difference."""
    text = unicodedata.normalize("NFKC", cell).strip().replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")
    if number := _NUMBER.fullmatch(text):
        found = _numbers(number, is_count=kind == "count")
    else:
        found = _times(text) if kind == "time" and not _ISO_DATE.match(text) else {}
    return {None: next(iter(found.values()))} if len(found) > len(set(found.values())) else found


def _numbers(number: re.Match[str], *, is_count: bool) -> dict[_Style | None, str]:
    found: dict[_Style | None, str] = {}
    for style, pattern in _NUMBER_STYLES.items():
        if not (parts := pattern.fullmatch(number["digits"])):
            continue
        whole, fraction = re.sub(r"\D", "", parts["whole"]), parts["fraction"] or ""
        # Thousands are never marked before an exponent, and a count is never a fraction.
        if whole == parts["whole"] if number["power"] else not (is_count and fraction.strip("0")):
            ending = (number["power"] or "") + (number["unit"] or "")
            found[style] = f"{number['sign']}{whole}{'.' if fraction else ''}{fraction}{ending}"
    return found


def _times(text: str) -> dict[_Style | None, str]:
    if not (parts := _DATE_AND_TIME.fullmatch(text.upper())):
        return {}
    hour = int(parts["hour"]) % 12 + 12 * (parts["half"] == "PM") if parts["half"] else int(parts["hour"])
    clock = f"{hour:02}:{parts['minute']}:{parts['second'] or '00'}{parts['zone'] or ''}"
    return {style: f"{day}T{clock}" for style, day in _days(parts["date"]).items()}


@lru_cache(maxsize=1024)
def _days(text: str) -> dict[_Style | None, str]:
    found, words = {}, " ".join(re.findall(r"[^\W_]+", text))
    for style, formats in _DATE_FORMATS.items():
        # No locale that separates a date with dots puts the month first.
        for written in () if style == "month first" and "." in text else formats:
            with suppress(ValueError):
                found[style] = datetime.strptime(words, written).date().isoformat()
    if found and max(found.values()) < _FIRST_YEAR:
        with suppress(ValueError):
            year_first = datetime.strptime(words, "%y %m %d").date().isoformat()
            return {None: year_first} if year_first >= _FIRST_YEAR else found
    return found


def _ambiguity(column: str, cell: str, found: dict[_Style | None, str]) -> dict[str, str]:
    is_date = "day first" in found
    fix = "format such columns as yyyy-mm-dd hh:mm:ss.000" if is_date else "save numbers without thousands separators"
    either = " or ".join(found.values())
    return {fix: f"the {column} {describe(cell)} may be {either}, and no other cell shows which; {fix}"}


def _lost_precision(column: str, cell: str, plain: str) -> dict[str, str]:
    digits, _, power = plain.upper().partition("E+")
    if power and len(digits.replace(".", "")) < _DIGITS_OF_SECONDS:
        return {"rounded": f"a spreadsheet has rounded the {column} to {describe(cell)}; {_AS_EXPORTED}"}
    if (parts := _DATE_AND_TIME.fullmatch(cell.strip().upper())) and not parts["second"]:
        return {
            "rounded": f"the {column} {describe(cell)} has lost its seconds, so durations are wrong; {_AS_EXPORTED}"
        }
    whole, _, fraction = plain.partition(".")
    if fraction.isdecimal() and whole.isdecimal() and _DAY_NUMBERS[0] <= int(whole) < _DAY_NUMBERS[1]:
        cause = f"the {column} {describe(cell)} was read as seconds, but may be a spreadsheet's count of days"
        return {"days": f"{cause}; format such columns as yyyy-mm-dd hh:mm:ss.000"}
    return {}
