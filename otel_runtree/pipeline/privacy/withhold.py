"""No content at all: only what is known to be structure stays."""

from __future__ import annotations

import re
from typing import Any

from msgspec.structs import replace

from otel_runtree.dialects.keys import is_non_content
from otel_runtree.model import jsontext
from otel_runtree.model.item import Item
from otel_runtree.model.item_parts import Score
from otel_runtree.model.span import Attributes, Span
from otel_runtree.pipeline.privacy.masking import WITHHELD

# Some applications name a span after its task. `invoke_agent researcher` and `POST /v1/chat` are names; a sentence
# is not, nor is a script without spaces, in which words cannot be counted.
_WORD = r"[A-Za-z0-9\u00c0-\u024f_.:/@{}<>()\[\]+-]{1,100}"
_NAME = re.compile(rf"{_WORD}(?: {_WORD}){{0,2}}")
_NAMES = re.compile(rf"{_NAME.pattern}|{_WORD}(?:, {_WORD})+")
_ONE_WORD = re.compile(r"[A-Za-z0-9_+-]{1,30}")
_SETTING_WORDS = ("auto", "none", "any", "required", "minimal", "low", "medium", "high", "default", "flex", "priority")
_FIGURE = re.compile(r"\$?[\d.,]{1,12}( \(lacks \d+ of the calls\))?")


def name_only(text: str) -> str:
    return text if not text or _NAME.fullmatch(text) else WITHHELD


def withhold_item(item: Item) -> int:
    """Take the content out of everything but the names, and return how many texts that was."""
    count = 0

    def withheld(text: str, stand_in: str = WITHHELD) -> str:
        nonlocal count
        count += bool(text) and text != stand_in
        return text and stand_in

    item.task_description = withheld(item.task_description)
    for turn in item.conversation:
        is_call = turn.step_type == "action" and turn.tool
        turn.text = withheld(turn.text, f"{turn.tool}({WITHHELD})" if is_call else WITHHELD)
        turn.arguments = None
    for run in item.run_tree:
        run.error = run.error and withheld(run.error)
        run.parameters = run.parameters and (_settings_only(run.parameters) or None)
    for agent in item.agents:
        agent.tool_definitions = None
    item.scores = [withhold_score(score) for score in item.scores]
    # The table of details repeats the kept attributes.
    kept = _non_content(item.attributes)
    item.metadata_table = [
        row for row in item.metadata_table if row.property in kept or row.property not in item.attributes
    ]
    # A warning may quote what could not be read, and the table of details repeats it.
    bare = {warning.message: warning.code.replace("_", " ") for warning in item.warnings}
    for warning in item.warnings:
        warning.message = bare[warning.message]
    for row in item.metadata_table:
        is_names = item.extra is None and _NAMES.fullmatch(row.value)
        if row.value in bare or not (is_names or _FIGURE.fullmatch(row.value)):
            row.value = bare.get(row.value) or withheld(row.value)
    item.attributes = kept
    if item.extra is not None:
        parts: list[Any] = [*item.conversation, *item.run_tree, *item.agents]
        for part in parts:
            part.extra = None
        item.extra = {}
    return count


def withhold_score(score: Score) -> Score:
    """A label may be a person's own words, so it stays only if it is a single one."""
    return replace(
        score,
        name=name_only(score.name),
        label=score.label and (score.label if _ONE_WORD.fullmatch(score.label) else WITHHELD),
        comment=score.comment and WITHHELD,
        source=score.source and name_only(score.source),
    )


def _settings_only(parameters: dict[str, Any]) -> dict[str, Any]:
    """Numbers and switches. Stop sequences and the schema of a reply are part of the prompt."""
    return {
        name: value
        for name, value in parameters.items()
        if _ONE_WORD.fullmatch(name) and (isinstance(value, int | float) or value in _SETTING_WORDS)
    }


def withhold_span(span: Span) -> Span:
    origin = span.origin
    return replace(
        span,
        name=name_only(span.name),
        attributes=_non_content(span.attributes),
        events=[replace(one, name=name_only(one.name), attributes=_non_content(one.attributes)) for one in span.events],
        links=[replace(link, attributes=_non_content(link.attributes), trace_state="") for link in span.links],
        status_message=span.status_message and WITHHELD,
        trace_state="",
        origin=replace(origin, resource=_non_content(origin.resource), scope_attributes={}),
        problems=(),
    )


def _non_content(attributes: Attributes) -> Attributes:
    return {key: value for key, value in attributes.items() if is_non_content(key) and _is_structure(value)}


def _is_structure(value: Any, depth: int = 0) -> bool:
    """A number, a name, or a shallow collection of them, perhaps as JSON text."""
    if isinstance(value, str) and value.startswith(("{", "[", '"')) and depth == 0:
        try:
            return _is_structure(jsontext.loads(value), 1)
        except ValueError:
            return False
    if isinstance(value, dict | list | tuple):
        parts = [*value, *value.values()] if isinstance(value, dict) else value
        return depth < 4 and all(_is_structure(part, depth + 1) for part in parts)
    return name_only(value) == value if isinstance(value, str) else not isinstance(value, bytes)
