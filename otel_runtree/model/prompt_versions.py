"""How an item's `prompt_version` spells the prompts of a run, as in `answer@7, triage@2`."""

from __future__ import annotations

from collections.abc import Iterable

_SEPARATOR = ", "


def prompt_label(name: str | None, version: str) -> str:
    """One prompt. A comma in it loses the space after it, so that a list of prompts can be split again."""
    label = f"{name}@{version}" if name else version
    return ",".join(part.strip() for part in label.split(","))


def joined_prompts(prompts: Iterable[str | None]) -> str | None:
    """The distinct prompts in sorted order. Each of `prompts` is one label, or a list that this function has joined."""
    return _SEPARATOR.join(sorted({label for text in prompts if text for label in text.split(_SEPARATOR)})) or None
