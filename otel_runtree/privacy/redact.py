"""The last step before any sink: mask what is private, replace what is not text, and cut what is too long."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from operator import attrgetter
from typing import Annotated, Any

from msgspec import Meta
from msgspec.structs import replace

from otel_runtree.item import Item, ItemWarning
from otel_runtree.privacy.masking import REDACTOR_FAILED, WITHHELD, Masker, Rules
from otel_runtree.privacy.renaming import NAME_FIELDS, mask_names
from otel_runtree.privacy.withhold import name_only, withhold_item, withhold_span
from otel_runtree.settings import function, setting
from otel_runtree.span import NO_ORIGIN, Origin, Span

_ITEM_TEXTS = attrgetter("id", "task_description", *NAME_FIELDS)
_TURN_TEXTS = attrgetter("text", "speaker", "step_type", "tool", "agent_id", "addressee")
_RUN_TEXTS = attrgetter("name", "model", "error")


def _pattern(given: str | re.Pattern[str]) -> re.Pattern[str]:
    try:
        return re.compile(given)
    except re.error as error:
        raise ValueError(f"not a regular expression: {error}") from None


@dataclass(frozen=True)
class RedactionSettings:
    redact_secrets: bool = setting(True, "Mask well-known API keys, bearer tokens and private keys.", bool)
    redact_emails: bool = setting(False, "Mask e-mail addresses.", bool)
    redact_patterns: tuple[re.Pattern[str], ...] = setting(
        (), "Mask what this regular expression matches.", _pattern, many=True, separator="\n", secret=True
    )
    redactor: Callable[[str], str] | None = setting(
        None, "A module:function that is given each text and returns what may be shown.", function
    )
    content: bool = setting(True, "With --no-content, withhold all that was said and keep only the structure.", bool)
    max_turn_chars: int = setting(1_000_000, "Cut a turn that is longer than this.", Annotated[int, Meta(ge=100)])


class Redactor:
    def __init__(self, settings: RedactionSettings) -> None:
        self._settings = settings
        self._rules = Rules(
            settings.redact_secrets, settings.redact_emails, settings.redact_patterns, settings.redactor
        )
        self._last_origin = NO_ORIGIN, NO_ORIGIN

    def item(self, item: Item) -> None:
        """Redact in place. A run whose name is masked gets a new id; the order of runs and turns stays."""
        content = self._settings.content
        if not (content and self._is_clean(item)):
            masker = Masker(self._rules)
            mask_names(item, masker.text if content else lambda name: masker.text(name_only(name)))
            if not content:
                masker.counts["content"] = withhold_item(item)
            _mask_texts(item, masker)
            if failures := masker.counts[REDACTOR_FAILED]:
                message = f"The redactor failed on {failures} of the texts, which were withheld."
                item.warnings = [*item.warnings, ItemWarning(code=REDACTOR_FAILED, message=message)]
            masker.counts.update(item.redactions)
            item.redactions = dict(sorted((+masker.counts).items()))
        _cut(item, self._settings.max_turn_chars)

    def span(self, span: Span) -> Span:
        """A copy that may be forwarded."""
        if not self._settings.content:
            span = withhold_span(span)
        masker = Masker(self._rules)
        text, attributes = masker.text, masker.attributes
        return replace(
            span,
            name=text(span.name),
            attributes=attributes(dict(span.attributes)),  # Those of a large trace are a mapping, and not a dict.
            events=[replace(one, name=text(one.name), attributes=attributes(one.attributes)) for one in span.events],
            links=[
                replace(link, attributes=attributes(link.attributes), trace_state=text(link.trace_state))
                for link in span.links
            ],
            status_message=span.status_message and text(span.status_message),
            trace_state=span.trace_state and text(span.trace_state),
            origin=self._origin(span.origin, masker),
            problems=[text(problem) for problem in span.problems],
        )

    def text(self, text: str) -> str:
        """Something that was said, as it may be forwarded."""
        return Masker(self._rules).text(text) if self._settings.content else text and WITHHELD

    def name(self, name: str) -> str:
        """The name of a span or an event. Without content, one that reads like a sentence is withheld."""
        return self.label(name if self._settings.content else name_only(name))

    def label(self, text: str) -> str:
        """An id or an attribute's key, which is masked but is never content."""
        return Masker(self._rules).text(text)

    def _origin(self, origin: Origin, masker: Masker) -> Origin:
        """Spans that shared an origin go on sharing one, by which the encoders group them."""
        last, masked = self._last_origin
        if origin != last:
            masked = replace(
                origin,
                resource=masker.attributes(origin.resource),
                scope_name=masker.text(origin.scope_name),
                scope_version=masker.text(origin.scope_version),
                scope_attributes=masker.attributes(origin.scope_attributes),
            )
            self._last_origin = origin, masked
        return masked

    def _is_clean(self, item: Item) -> bool:
        """One scan of what `mask_names` and `_mask_texts` would visit, in an item that was made here."""
        if item.extra is not None or (item.attributes and not self._rules.leave_value_alone(item.attributes)):
            return False
        texts = {*_ITEM_TEXTS(item), *item.tags}
        texts.update(*map(_TURN_TEXTS, item.conversation), *map(_RUN_TEXTS, item.run_tree))
        for agent in item.agents:
            texts.update([agent.id], agent.tools or ())
        texts.update([row.value for row in item.metadata_table], [warning.message for warning in item.warnings])
        return self._rules.leave_alone(list(filter(None, texts)))


def _mask_texts(item: Item, masker: Masker) -> None:
    item.task_description = masker.text(item.task_description)
    item.attributes = masker.attributes(item.attributes)
    for turn in item.conversation:
        turn.text = masker.text(turn.text)
    for run in item.run_tree:
        run.error = run.error and masker.text(run.error)
    for warning in item.warnings:
        warning.message = masker.text(warning.message)
    for row in item.metadata_table:
        row.value = masker.text(row.value, row.property)
    if item.extra is not None:
        for row in item.metadata_table:
            row.property = masker.text(row.property)
        parts: list[Any] = [item, *item.conversation, *item.run_tree, *item.agents]
        for part in parts:
            part.extra = part.extra and masker.attributes(part.extra) | _screenshot(part.extra)


def _screenshot(extra: dict[str, Any]) -> dict[str, Any]:
    """Potato shows this key of a turn as a picture, so there the data URI is what its author meant."""
    image = extra.get("screenshot")
    return (
        {"screenshot": image} if isinstance(image, str) and image.startswith("data:image/") and image.isascii() else {}
    )


def _cut(item: Item, limit: int) -> None:
    """After masking, so that no cut leaves half a secret that the rules would miss."""
    item.task_description = _shorten(item.task_description, limit)
    for run in item.run_tree:
        run.error = run.error and _shorten(run.error, limit)
    for turn in item.conversation:
        if len(turn.text) > limit:
            message = f"A turn of {len(turn.text):,} characters was cut to max_turn_chars, which is {limit:,}."
            item.warnings = [*item.warnings, ItemWarning(code="turn_cut", run_id=turn.run_id, message=message)]
            turn.text = _shorten(turn.text, limit)


def _shorten(text: str, limit: int) -> str:
    if len(text) <= limit:
        return text
    mark = f"… [cut from {len(text):,} characters]"
    return text[: limit - len(mark)] + mark
