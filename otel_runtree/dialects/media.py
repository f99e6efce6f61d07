"""What stands in a conversation for an image, a sound or a file."""

from __future__ import annotations

import re

_PLACEHOLDER = re.compile(r"^\[(?:\w+/[\w.+-]+|image|audio|video|document|file)(?:[,:] .*)?\]$", re.MULTILINE)


def media_placeholder(mime: str | None, size: int | None, kind: str = "file") -> str:
    """Such as `[image/png, 12.3 kB]`. `size` is in bytes, and `kind` stands in for an unknown type."""
    return f"[{mime or kind}]" if size is None else f"[{mime or kind}, {_readable(size)}]"


def placeholders_in(text: str) -> list[str]:
    return _PLACEHOLDER.findall(text)


def _readable(size: int) -> str:
    if size < 1000:
        return f"{size} B"
    return f"{size / 1e3:.1f} kB" if size < 999_950 else f"{size / 1e6:.1f} MB"
