"""Parsers for the objects in which a prompt's name and version are recorded together."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from otel_runtree.dialects.values import Member, dig, text_or_none
from otel_runtree.model.prompt_versions import prompt_label


def prompt_in(prompt: Any, name_key: str = "name") -> str | None:
    """The label of an object with a name and a `version`, or None if it has no version."""
    version = dig(prompt, "version")
    if type(version) not in (str, int) or version == "":
        return None
    return prompt_label(text_or_none(prompt.get(name_key)), str(version))


def stored_prompt_in(body: Any) -> str | None:
    """A request to OpenAI's Responses API may name a stored prompt by its id, and the response repeats it."""
    return prompt_in(dig(body, "prompt"), "id")


@dataclass(frozen=True)
class _RareMember(Member):
    key: str

    def __call__(self, value: Any) -> Any:
        return None if type(value) is str and self.key not in value else super().__call__(value)


def if_it_has(key: str, parse: Callable[[Any], str | None]) -> Member:
    """A parser for JSON that is on many spans and seldom names a prompt. It decodes only a text that has the key."""
    return _RareMember((), parse, key)
