"""Implements `content=False`: everything is withheld unless it is known to be structure."""

from __future__ import annotations

import re
from typing import Any

from msgspec.structs import replace

from otel_runtree.dialects.keys import is_non_content
from otel_runtree.model import jsontext
from otel_runtree.model.item import Item
from otel_runtree.model.item_parts import Score
from otel_runtree.model.span import Attributes, LogRecord, Origin, Span
from otel_runtree.pipeline.privacy.masking import WITHHELD

# Some applications name a span after its task. So a name may have at most three words, as `invoke_agent researcher` and
# `POST /v1/chat` do. It must be in Latin letters, since words cannot be counted in a script without spaces.
_WORD = r"[A-Za-z0-9\u00c0-\u024f_.:/@{}<>()\[\]+-]{1,100}"
_NAME = re.compile(rf"{_WORD}(?: {_WORD}){{0,2}}")
_NAMES = re.compile(rf"{_NAME.pattern}|{_WORD}(?:, {_WORD})+")
_ONE_WORD = re.compile(r"[A-Za-z0-9_+-]{1,30}")
_SETTING_WORDS = ("auto", "none", "any", "required", "minimal", "low", "medium", "high", "default", "flex", "priority")
_FIGURE = re.compile(r"\$?[\d.,]{1,12}( \(lacks \d+ of the calls\))?")
# Settings and usage figures are nested less deeply than this.
_DEEPEST_STRUCTURE = 4


def name_only(text: str) -> str:
    return text if not text or _NAME.fullmatch(text) else WITHHELD


def withhold_item(item: Item) -> int:
    """Withhold the item's content, apart from its names, and return the number of texts that were withheld."""
    count = 0

    def withheld(text: str, placeholder: str = WITHHELD) -> str:
        nonlocal count
        count += bool(text) and text != placeholder
        return text and placeholder

    item.task_description = withheld(item.task_description)
    if item.prompt_version and not _NAMES.fullmatch(item.prompt_version):
        item.prompt_version = withheld(item.prompt_version)
    for turn in item.conversation:
        is_call = turn.step_type == "action" and turn.tool
        turn.text = withheld(turn.text, f"{turn.tool}({WITHHELD})" if is_call else WITHHELD)
        turn.arguments = turn.quotes = None
    for run in item.run_tree:
        run.error = run.error and withheld(run.error)
        run.parameters = run.parameters and (_settings_only(run.parameters) or None)
    for agent in item.agents:
        agent.tool_definitions = None
    item.scores = [withhold_score(score) for score in item.scores]
    # The metadata table repeats the item's attributes, so it loses the same ones.
    kept = _non_content(item.attributes)
    item.metadata_table = [
        row for row in item.metadata_table if row.property in kept or row.property not in item.attributes
    ]
    # A warning may quote content that could not be read, so its code replaces its message, also in the metadata table.
    codes = {warning.message: warning.code.replace("_", " ") for warning in item.warnings}
    for warning in item.warnings:
        warning.message = codes[warning.message]
    for row in item.metadata_table:
        is_names = item.extra is None and _NAMES.fullmatch(row.value)
        if row.value in codes or not (is_names or _FIGURE.fullmatch(row.value)):
            row.value = codes.get(row.value) or withheld(row.value)
    item.attributes = kept
    if item.extra is not None:
        parts: list[Any] = [*item.conversation, *item.run_tree, *item.agents]
        for part in parts:
            part.extra = None
        item.extra = {}
    return count


def withhold_score(score: Score) -> Score:
    """Withhold a score's content. A label may be a person's own words, so it stays only if it is a single word."""
    return replace(
        score,
        name=name_only(score.name),
        label=score.label and (score.label if _ONE_WORD.fullmatch(score.label) else WITHHELD),
        comment=score.comment and WITHHELD,
        source=score.source and name_only(score.source),
    )


def _settings_only(parameters: dict[str, Any]) -> dict[str, Any]:
    """Keep the numbers, switches and well-known words. Stop sequences and a reply's schema are part of the prompt."""
    return {
        name: value
        for name, value in parameters.items()
        if _ONE_WORD.fullmatch(name) and (isinstance(value, int | float) or value in _SETTING_WORDS)
    }


def withhold_span(span: Span) -> Span:
    return replace(
        span,
        name=name_only(span.name),
        attributes=_non_content(span.attributes),
        events=[
            replace(event, name=name_only(event.name), attributes=_non_content(event.attributes))
            for event in span.events
        ],
        links=[replace(link, attributes=_non_content(link.attributes), trace_state="") for link in span.links],
        status_message=span.status_message and WITHHELD,
        trace_state="",
        origin=_withhold_origin(span.origin),
        problems=(),
    )


def withhold_log(log: LogRecord) -> LogRecord:
    attributes, origin = _non_content(log.attributes), _withhold_origin(log.origin)
    return replace(log, event_name=name_only(log.event_name), body=None, attributes=attributes, origin=origin)


def _withhold_origin(origin: Origin) -> Origin:
    return replace(origin, resource=_non_content(origin.resource), scope_attributes={})


def _non_content(attributes: Attributes) -> Attributes:
    return {key: value for key, value in attributes.items() if is_non_content(key) and _is_structure(value)}


def _is_structure(value: Any, depth: int = 0) -> bool:
    """True for a number, a name, or a shallow collection of them, which may be written as JSON text."""
    if isinstance(value, str) and value.startswith(("{", "[", '"')) and depth == 0:
        try:
            return _is_structure(jsontext.loads(value), 1)
        except ValueError:
            return False
    if isinstance(value, dict | list | tuple):
        parts = [*value, *value.values()] if isinstance(value, dict) else value
        return depth < _DEEPEST_STRUCTURE and all(_is_structure(part, depth + 1) for part in parts)
    return name_only(value) == value if isinstance(value, str) else not isinstance(value, bytes)
