"""Parses JSON that may be damaged: it gives every value that can be read, and the line and cause of each error."""

from __future__ import annotations

import json
import re
from collections.abc import Generator, Iterator
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Struct

from otel_runtree.model.jsontext import mend_surrogates

TOO_DEEP = "the JSON is nested too deeply (the limit is about 900 levels)"
# An error message quotes this much of a text that is not JSON.
_QUOTED_CHARACTERS = 40
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
# Between values there may be commas, byte-order marks, padding, a DOS end-of-file mark or a record separator.
_VALUE_START = re.compile(r"[^\s,\ufeff\x00\x1a\x1e]")
_LIKE_JSON = re.compile(r'(?:\[\s*)*\{\s*(?:"|\Z)|\[\s*\Z')
# An indented document gets one error, and not one for each of its lines.
_DOCUMENT = re.compile(r"[\[{]\r?\n|[\[{].*\n[ \t]+\S")
# A line, and the lines after it that are indented or close a bracket.
_BLOCK = re.compile(r".+\n?(?:[ \t}\]].*\n?)*+|\n")
# The decoder is not strict, so that a tab typed into a string does not lose the whole line.
_decoder = json.JSONDecoder(strict=False)


class BadJson(Struct):
    """A stretch of text that is not a JSON value."""

    cause: str
    is_not_json: bool = False
    """True for text that does not even begin like JSON."""


def parse(body: bytes) -> Any:
    """Parse one JSON value, replacing any invalid characters, or raise ValueError."""
    try:
        return msgspec.json.decode(body)
    except (ValueError, RecursionError):
        text = body.decode("utf-8-sig", "replace").strip()
    value, end = _value_at(text, 0)
    if end < len(text):
        raise ValueError("more text follows the JSON value")
    return value


def _value_at(text: str, start: int) -> tuple[Any, int]:
    """Parse with the standard parser, which accepts NaN. Lone surrogates are replaced, as no encoder takes them."""
    try:
        value, end = _decoder.raw_decode(text, start)
        if _SURROGATE.search(text, start, end):
            value = json.loads(mend_surrogates(json.dumps(value, ensure_ascii=False)))
    except RecursionError:
        raise ValueError(TOO_DEEP) from None
    return value, end


def values(piece: bytes | bytearray, line: int) -> Iterator[tuple[int, Any]]:
    """Each value or `BadJson` in a piece of text that starts on `line`, with the line that it is on."""
    with suppress(ValueError, RecursionError):
        yield line, msgspec.json.decode(piece)
        return
    try:
        text = piece.decode()
    except UnicodeDecodeError as error:
        text = piece.decode(errors="replace")
        if error.reason != "unexpected end of data":
            cause = f"byte 0x{piece[error.start]:02X} is not UTF-8 and was replaced; save the file as UTF-8"
            yield line + piece.count(b"\n", 0, error.start), BadJson(cause)
    yield from _read_damaged(text, line)


def _read_damaged(text: str, line: int) -> Iterator[tuple[int, Any]]:
    """Yield what can be read of damaged text.

    A line that is cut off after a comma pulls the next line into its piece, so after an error each block of lines is
    parsed by itself.
    """
    if not (stop := (yield from _until_error(text, line))):
        return
    start, line, error_with_line = stop
    is_document = _DOCUMENT.match(text, start) is not None
    if is_document:
        yield error_with_line
    for block in _BLOCK.finditer(text, start):
        stop = yield from _until_error(block[0], line)
        if stop and not is_document:
            yield stop[2]
        line += block[0].count("\n")


def _until_error(text: str, line: int) -> Generator[tuple[int, Any], None, tuple[int, int, tuple[int, BadJson]] | None]:
    """Yield values until one is invalid, and return its offset, its line and the error."""
    end = start = 0
    while opening := _VALUE_START.search(text, end):
        line += text.count("\n", start, opening.start())
        start = opening.start()
        try:
            if opening[0] not in "{[":
                raise ValueError(
                    f"this is not a JSON object: {text[start : start + _QUOTED_CHARACTERS].splitlines()[0]!r}"
                )
            value, end = _value_at(text, start)
        except ValueError as error:
            return start, line, _invalid_json(error, text, start, line)
        yield line, value
    return None


def _invalid_json(error: ValueError, text: str, start: int, line: int) -> tuple[int, BadJson]:
    is_not_json = not _LIKE_JSON.match(text, start)
    if not isinstance(error, json.JSONDecodeError):
        return line, BadJson(str(error), is_not_json)
    if error.pos >= len(text.rstrip()) or error.msg.startswith("Unterminated"):
        return line, BadJson("the JSON that starts here is cut short", is_not_json)
    cause = f"invalid JSON at column {error.colno}: {error.msg.removesuffix(' at')}"
    return line + text.count("\n", start, error.pos), BadJson(cause, is_not_json)
