"""A tool's result in Gemini's format, which Qwen Code and iFlow CLI have kept from Gemini CLI."""

from __future__ import annotations

import re
from typing import Any

import msgspec

_SHELL_FAILURE = re.compile(r"-?[1-9]\d*\nSignal: ")


def result_of(response: Any, status: object) -> tuple[str, bool]:
    """The text of a `functionResponse`'s `response`, and whether the call failed."""
    match response:
        case {"error": error} if error:
            return _text(error), True
        case {"output": output} | {"content": output}:
            text = _text(output)
        case _:
            text = _text(response)
    return text, status in ("error", "cancelled") or _command_failed(text)


def _command_failed(text: str) -> bool:
    """The shell tool may call any command that ran a success. It says how it ended in the lines after its output."""
    return text.startswith("Command: ") and bool(_SHELL_FAILURE.match(text.rpartition("\nExit Code: ")[2]))


def _text(value: Any) -> str:
    if isinstance(value, str):
        return value
    return "" if value is None else msgspec.json.encode(value).decode()
