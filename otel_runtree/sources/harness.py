"""Texts that a coding agent's harness writes, which read the same in its transcript and in its telemetry."""

from __future__ import annotations

import re

_PREAMBLE = re.compile(
    # Codex in an IDE puts the editor's state and any attached files first.
    r"\s*# (?:Context from my IDE setup|Files mentioned by the user):.*?\n## My request(?: for Codex)?:\s*"
    # Gemini CLI and Claude Code put their notes in tags.
    r"|(?:\s*<(session_context|ide_opened_file|ide_selection)>.*?</\1>\s*)+",
    re.DOTALL,
)
# A user may mention one of these tags, so a bare tag that is never closed is no notice. A real notice that was cut
# short is still recognised by its attributes or inner tags.
_NOTICE = re.compile(
    r"\s*(?:[^\n<]{0,80} sent a message:\s*)?<(teammate-message|task-notification)(?: |>\s*<|>.*</\1>)", re.DOTALL
)
_EXIT_CODE = re.compile(r"^(?:Process exited with code|Exit code:) -?[1-9]\d*$|\AScript failed$", re.MULTILINE)


def split_preamble(text: str) -> tuple[str, str]:
    """What the harness put before a prompt, and what the user typed. Either may be empty."""
    if _NOTICE.match(text):
        return text, ""
    preamble = _PREAMBLE.match(text)
    return (preamble[0].strip(), text[preamble.end() :].strip()) if preamble else ("", text)


def codex_command_failed(result: str) -> bool:
    """Codex calls any command that ran a success, and says how it ended in the lines before its output."""
    header, has_output, _ = result.partition("\nOutput:")
    return bool(has_output and _EXIT_CODE.search(header))
