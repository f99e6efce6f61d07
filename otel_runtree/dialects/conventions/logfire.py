"""Logfire's managed prompts. Its other attributes are in `pydantic_ai.py`."""

from __future__ import annotations

import re
from functools import partial

from msgspec.structs import replace

from otel_runtree.dialects.dialect import Dialect
from otel_runtree.dialects.facts import SpanFacts
from otel_runtree.dialects.values import text
from otel_runtree.model.prompt_versions import joined_prompts, prompt_label
from otel_runtree.model.span import Attributes

_PREFIX = "logfire.variables.prompt__"
_VERSION = re.compile(rf"{re.escape(_PREFIX)}(\w+)\.version")


def _prompts(names: dict[str, str], attributes: Attributes) -> str | None:
    return joined_prompts(
        prompt_label(name, version) for key, name in names.items() if (version := text(attributes[key]))
    )


def _refine(facts: SpanFacts) -> SpanFacts:
    """The prompt's name is part of the attribute's key, so no table can list that."""
    fields = facts.fields
    if not (names := {key: found[1] for key in fields.attributes if (found := _VERSION.fullmatch(key))}):
        return facts
    sources = [(min(names), partial(_prompts, names), text), *fields.sources.get("prompts", ())]
    return replace(facts, fields=replace(fields, sources=fields.sources | {"prompts": sources}))


DIALECT = Dialect("logfire", marks=(_PREFIX,), refine=_refine, non_content=(_VERSION.pattern,))
