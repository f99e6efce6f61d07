"""What the commands share for their output: text from a trace made safe to print, messages, and files."""

from __future__ import annotations

import os
import sys
from pathlib import Path

import click

# The C0 and C1 control characters, the bidirectional overrides and isolates, and the halves of surrogate pairs.
_CONTROLS = [*range(0x20), *range(0x7F, 0xA0), *range(0x202A, 0x202F), *range(0x2066, 0x206A), *range(0xD800, 0xE000)]
_ESCAPED = {code: chr(code).encode("unicode_escape").decode() for code in _CONTROLS}
_ESCAPED_WITHIN_LINES = _ESCAPED | {ord("\n"): "\n", ord("\t"): "\t"}


def plain(text: str) -> str:
    """Spell out the characters that would move the cursor, recolour or reorder; keep line ends and tabs."""
    return text.replace("\r\n", "\n").translate(_ESCAPED_WITHIN_LINES)


def one_line(text: str) -> str:
    return text.translate(_ESCAPED)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def complain(message: object) -> None:
    click.echo(f"otel-runtree: {plain(str(message))}", err=True)


def complain_in_one_line(message: object) -> None:
    """For a message that quotes a trace or a file's name, where a line end could pass for a message of its own."""
    complain(one_line(str(message)))


def silence_stdout() -> None:
    """Call this once the standard output has failed. Python flushes it once more at exit, and would complain."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def write_file(path: Path, content: bytes) -> None:
    """Write the file that `--out` names, or end the command with a message."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    except OSError as error:
        raise click.ClickException(f"cannot write {path}: {error.strerror}") from None
