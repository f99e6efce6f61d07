"""The commands' output: text from a trace made safe to print, messages, the standard streams, and files."""

from __future__ import annotations

import io
import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NoReturn

import click

from otel_runtree.storage.files import open_output

# The C0 and C1 control characters, the bidirectional overrides and isolates, and the halves of surrogate pairs.
_CONTROLS = [*range(0x20), *range(0x7F, 0xA0), *range(0x202A, 0x202F), *range(0x2066, 0x206A), *range(0xD800, 0xE000)]
_ESCAPED = {code: chr(code).encode("unicode_escape").decode() for code in _CONTROLS}
_ESCAPED_WITHIN_LINES = _ESCAPED | {ord("\n"): "\n", ord("\t"): "\t"}


def escape_controls(text: str) -> str:
    """Escape the characters that would move the cursor, recolour or reorder text. Line ends and tabs stay."""
    return text.replace("\r\n", "\n").translate(_ESCAPED_WITHIN_LINES)


def one_line(text: str) -> str:
    """Escape the same characters as `escape_controls`, and line ends and tabs too."""
    return text.translate(_ESCAPED)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def print_stderr(message: object) -> None:
    click.echo(f"otel-runtree: {escape_controls(str(message))}", err=True)


def print_stderr_line(message: object) -> None:
    """Print a message that quotes a trace or a file name, in which a line end could fake a second message."""
    print_stderr(one_line(str(message)))


def silence_stdout() -> None:
    """Call this once the standard output has failed, or Python prints an error when it flushes the stream at exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


class _ClosedStream(io.FileIO):
    """A stream that ends the command when used. It holds the null device, so no other file gets its descriptor."""

    def __init__(self, mode: str, role: str) -> None:
        super().__init__(os.devnull, mode)
        self._role = role

    def _fail(self, *arguments: Any) -> NoReturn:
        sys.exit(f"otel-runtree: the standard {self._role} is closed")

    read = readall = readinto = _fail

    def write(self, data: Any) -> int:
        # Click writes an empty value to a stream to find out whether it takes bytes.
        return self._fail() if memoryview(data) else 0


def replace_closed_streams() -> None:
    """Python sets a stream to None if it was closed, as by `>&-`. Only a command that needs it should then fail."""
    if sys.stdin is None:
        sys.stdin = io.TextIOWrapper(io.BufferedReader(_ClosedStream("r", "input")), "utf-8")
    if sys.stdout is None:
        sys.stdout = io.TextIOWrapper(_ClosedStream("w", "output"), "utf-8", write_through=True)
    if sys.stderr is None:
        sys.stderr = io.TextIOWrapper(io.FileIO(os.devnull, "w"), "utf-8", "backslashreplace")


def write_file(path: Path, content: bytes | Iterable[bytes]) -> None:
    """Write the file that `--out` names, or end the command with a message."""
    try:
        with open_output(path) as file:
            file.writelines([content] if isinstance(content, bytes) else content)
    except OSError as error:
        raise click.ClickException(f"cannot write {path}: {error.strerror}") from None
