"""Text from a trace, made safe to print."""

from __future__ import annotations

import click

_CONTROLS = [*range(0x20), *range(0x7F, 0xA0), *range(0x202A, 0x202F), *range(0x2066, 0x206A), *range(0xD800, 0xE000)]
_ESCAPED = {code: chr(code).encode("unicode_escape").decode() for code in _CONTROLS}
_ESCAPED_WITHIN_LINES = _ESCAPED | {ord("\n"): "\n", ord("\t"): "\t"}


def plain(text: str) -> str:
    """Spell out the characters that would move the cursor, recolour or reorder; keep line ends and tabs."""
    return text.replace("\r\n", "\n").translate(_ESCAPED_WITHIN_LINES)


def one_line(text: str) -> str:
    return text.translate(_ESCAPED)


def complain(message: object) -> None:
    click.echo(f"otel-runtree: {plain(str(message))}", err=True)
