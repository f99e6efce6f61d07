"""Ids, times and attribute values in the spellings that JSON files use. What cannot be read raises ValueError."""

from __future__ import annotations

import base64
import hashlib
import math
import re
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import lru_cache
from typing import Any

import msgspec

from otel_runtree.model.jsontext import Row, describe, loads, number, parsed
from otel_runtree.model.span import Attributes
from otel_runtree.otlp.decoded import MAX_VALUE_DEPTH, TOO_DEEP

TRACE_DIGITS, SPAN_DIGITS = 32, 16
_HEX = re.compile(r"[0-9a-fA-F]+")
_BASE64 = {TRACE_DIGITS: re.compile(r"[\w+/-]{22}==", re.ASCII), SPAN_DIGITS: re.compile(r"[\w+/-]{11}=", re.ASCII)}
_BELOW_MICROSECONDS = re.compile(r"[.,]\d{6}(\d{1,3})", re.ASCII)
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_ABSENT_IDS = (None, "", "null", "None")
_UUID_LENGTH = 36
_NANOSECONDS_IN = {"ns": 1, "ms": 10**6, "s": 10**9} | dict.fromkeys(("us", "\N{MICRO SIGN}s", "\u03bcs"), 10**3)
_WITH_UNIT = re.compile(rf"(\d+(?:\.\d+)?) ?({'|'.join(_NANOSECONDS_IN)})")
# A time below 10**11 is in seconds, as that many milliseconds would be before 1973. The same goes for ms and µs.
_UNIT_BELOW = {10**11: 10**9, 10**14: 10**6, 10**17: 10**3}


@lru_cache(maxsize=1024)
def normalise_key(key: str) -> str:
    return key.replace("_", "").lower()


def normalised(row: Any) -> Row:
    """An object's keys in one spelling, so that `traceId`, `trace_id` and `TraceID` are all `traceid`."""
    if not isinstance(row, dict):
        raise ValueError(f"{describe(row)} is not an object")
    return {normalise_key(key): value for key, value in row.items() if value is not None}


def as_list(value: Any) -> list[Any]:
    if value is not None and not isinstance(value, list):
        raise ValueError(f"{describe(value)} is not a list")
    return value or []


def objects_in(value: Any) -> list[Row]:
    """The objects in a list, without its other elements. Anything but a list has none."""
    return [element for element in value if isinstance(element, dict)] if isinstance(value, list) else []


def as_object(value: Any) -> Row:
    """An object, also if it is given as JSON text. Anything else is an empty one."""
    return value if isinstance(value := parsed(value), dict) else {}


def text(value: Any) -> str:
    if isinstance(value, dict | list):
        raise ValueError(f"{describe(value)} is not text")
    return "" if value is None else str(value)


def count(value: Any) -> int:
    number = msgspec.convert(value or 0, int, strict=False)
    if not 0 <= number < 2**32:
        raise ValueError(f"{describe(value)} is out of range")
    return number


def otlp_id(value: Any, digits: int) -> str | None:
    """An id of the right size, in hex or base64. None when it is absent or all zeros."""
    if value is None or value == "":
        return None
    if isinstance(value, str) and _BASE64[digits].fullmatch(value):
        value = base64.b64decode(value, b"-_").hex()
    if not isinstance(value, str) or len(value) != digits or not _HEX.fullmatch(value):
        raise ValueError(f"{describe(value)} is not {digits} hex digits")
    return value.lower() if value.strip("0") else None


def any_id(value: Any, digits: int) -> str | None:
    """An id in a format other than OTLP, which may be short or have `0x` or dashes. Any other text is hashed to one."""
    if value in _ABSENT_IDS or value != value:  # pandas writes NaN for an empty cell
        return None
    name = id_text(value).strip()
    if _BASE64[digits].fullmatch(name):
        return otlp_id(name, digits)
    bare = name.replace("-", "") if len(name) == _UUID_LENGTH else name.removeprefix("0x")
    if len(bare) <= digits and _HEX.fullmatch(bare):
        return otlp_id(bare.zfill(digits), digits)
    return hashlib.sha256((bare.lower() if _HEX.fullmatch(bare) else name).encode()).hexdigest()[:digits]


def id_text(value: Any) -> str:
    """An id as its source knows it. pandas adds a point to a whole number in a column that has gaps."""
    return text(int(value) if isinstance(value, float) and value.is_integer() else value)


def is_replaced(value: Any, own_id: str) -> bool:
    """True if `any_id` made its id from a UUID or a hash, and not from another spelling of the same bytes."""
    if value == own_id or _BASE64[len(own_id)].fullmatch(name := id_text(value).strip()):
        return False
    return name.removeprefix("0x").lower().zfill(len(own_id)) != own_id


def unit_of(moment: Decimal) -> int:
    """The nanoseconds in one unit of a time since the epoch, judged by its size. This is right from 1973 on."""
    return next((unit for limit, unit in _UNIT_BELOW.items() if moment < limit), 1)


def time_ns(value: Any, unit: int | None = None) -> int:
    """An ISO 8601 time (UTC if it names no zone), or a number of `unit` nanoseconds. Absent is zero.

    JavaScript's SDK keeps a time as `[seconds, nanoseconds]`, and a running span's duration as `[-1, -1]`.
    """
    if value is None or value == "" or value == [-1, -1]:
        return 0
    if isinstance(value, list) and len(value) == 2 and all(type(part) in (int, float) for part in value):
        nanoseconds = int(value[0] * 10**9 + value[1]) if all(map(math.isfinite, value)) else -1
    elif (moment := number(value)) is not None:
        nanoseconds = int(moment * (unit or unit_of(moment)))
    else:
        try:
            written = datetime.fromisoformat(value.upper().removesuffix(" UTC"))
        except (ValueError, AttributeError):
            raise ValueError(f"{describe(value)} is not an ISO 8601 time or a number") from None
        microseconds = (written.replace(tzinfo=written.tzinfo or UTC) - _EPOCH) // timedelta(microseconds=1)
        finer = _BELOW_MICROSECONDS.search(value)
        nanoseconds = microseconds * 1000 + (int(finer[1].ljust(3, "0")) if finer else 0)
    if not 0 <= nanoseconds < 2**63:
        raise ValueError(f"{describe(value)} is out of range")
    return nanoseconds


def stated_duration_ns(value: Any) -> int | None:
    """A duration that names its own unit, as `PT1M2.5S` and `250 ms` do. None for any other value."""
    if not isinstance(value, str):
        return None
    if with_unit := _WITH_UNIT.fullmatch(value):
        return time_ns(with_unit[1], _NANOSECONDS_IN[with_unit[2]])
    if not value.startswith("P"):
        return None
    try:
        return time_ns(msgspec.convert(value, timedelta) // timedelta(microseconds=1), 1000)
    except ValueError:
        raise ValueError(f"{describe(value)} is not an ISO 8601 duration in days, hours, minutes or seconds") from None


def attributes(value: Any, problems: list[str]) -> Attributes:
    """Read OTLP's list of key-value pairs, a plain object, or either as JSON text. A bad attribute is left out."""
    if isinstance(value, str):
        value = loads(value or "{}")
    read = {}
    for entry in value.items() if isinstance(value, dict) else as_list(value):
        key = None
        try:
            key, element = entry if isinstance(value, dict) else _key_and_value(entry)
            read[key] = any_value(element)
        except ValueError as error:
            problems.append(f"{f'attribute {describe(key)}' if key else 'an attribute'} could not be read: {error}")
    return read


def _key_and_value(entry: Any) -> tuple[str, Any]:
    pair = normalised(entry)
    if not isinstance(key := pair.get("key"), str):
        raise ValueError("it has no key")
    return key, none_if_unset(pair.get("value"))


def any_value(value: Any, depth: int = 0) -> Any:
    """The plain form of a value, which may be wrapped as OTLP's AnyValue at any level."""
    if isinstance(value, dict) and value.keys() >= _ALL_VALUE_KEYS:
        # Phoenix writes every field of an AnyValue, and null in those that it does not use.
        value = {key: inner for key, inner in value.items() if inner is not None} or None
    if isinstance(value, dict) and len(value) == 1:
        [(key, inner)] = value.items()
        kind = normalise_key(key)
        if inner is None and kind in (*_SCALARS, *_CONTAINERS):
            return None
        if kind in _SCALARS:
            return _SCALARS[kind](inner)
        if kind in _CONTAINERS:
            values = as_list(inner if isinstance(inner, list) else normalised(inner).get("values"))
            value = dict(map(_key_and_value, values)) if kind == "kvlistvalue" else [*map(none_if_unset, values)]
    if not isinstance(value, dict | list):
        return _integer(value) if type(value) is int else value
    if depth >= MAX_VALUE_DEPTH:
        raise ValueError(TOO_DEEP)
    if isinstance(value, list):
        return [any_value(element, depth + 1) for element in value]
    return {key: any_value(element, depth + 1) for key, element in value.items()}


def none_if_unset(value: Any) -> Any:
    """OTLP writes a value that is not set as an empty object."""
    return None if value == {} else value


def _integer(value: Any) -> int | str:
    integer = msgspec.convert(value, int, strict=False)
    return integer if -(2**63) <= integer < 2**63 else str(integer)


_ALL_VALUE_KEYS = {"string_value", "int_value", "double_value", "bool_value"}
_CONTAINERS = ("arrayvalue", "kvlistvalue")
_SCALARS: dict[str, Any] = {
    "stringvalue": text,
    "intvalue": _integer,
    "doublevalue": lambda value: msgspec.convert(value, float, strict=False),
    "boolvalue": lambda value: msgspec.convert(value, bool, strict=False),
    "bytesvalue": lambda value: base64.b64decode(text(value) + "==", b"-_"),
}
