"""The last step before any sink: mask what is private, replace what is not text, and cut what is too long."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from operator import attrgetter
from typing import Annotated, Any

from msgspec import Meta, json
from msgspec.structs import replace

from otel_runtree.model.details import PROMPT_ROW
from otel_runtree.model.finished import Feedback
from otel_runtree.model.item import Item
from otel_runtree.model.item_parts import QUOTE_MARK, ItemWarning, Score, ToolDefinition
from otel_runtree.model.settings import SettingError, function, setting
from otel_runtree.model.span import NO_ORIGIN, LogRecord, Origin, Span
from otel_runtree.pipeline.privacy.masking import REDACTOR_FAILED, WITHHELD, Finder, Masker, Rules
from otel_runtree.pipeline.privacy.media import replace_media
from otel_runtree.pipeline.privacy.renaming import ID_FIELDS, NAME_FIELDS, mask_names
from otel_runtree.pipeline.privacy.withhold import name_only, withhold_item, withhold_log, withhold_score, withhold_span

_ITEM_TEXTS = attrgetter(
    "id", "task_description", "prompt_version", "case_id", "case_attempt", *NAME_FIELDS, *ID_FIELDS
)
_TURN_TEXTS = attrgetter("text", "speaker", "step_type", "tool", "agent_id", "addressee", "call_id", "requested_by")
_RUN_TEXTS = attrgetter("name", "model", "error", "service", "user_id", "finish_reason")
_LINK_TEXTS = attrgetter("trace_id", "span_id", "run_id")
_SCORE_TEXTS = attrgetter("name", "label", "comment", "source")
# An address or a key is one word, so that masking `ana@openai.com` does not make a secret of `openai`.
_WORD = re.compile(r"\w+(?:[@.+-]\w+)*")
# A shorter word would also match the index in an attribute's key, as in `llm.input_messages.12.message.role`.
_SHORTEST_HIDDEN_WORD = 3


def _pattern(given: str | re.Pattern[str]) -> re.Pattern[str]:
    try:
        return re.compile(given)
    except re.error as error:
        raise ValueError(f"not a regular expression: {error}") from None


@dataclass(frozen=True)
class RedactionSettings:
    redact_secrets: bool = setting(True, "Mask well-known API keys, bearer tokens and private keys.", bool)
    redact_cards: bool = setting(True, "Mask payment card numbers.", bool)
    redact_emails: bool = setting(False, "Mask e-mail addresses.", bool)
    redact_phones_and_ibans: bool = setting(False, "Mask phone numbers and IBANs. This needs the extra pii.", bool)
    phone_regions: tuple[str, ...] = setting(
        (), "With --redact-phones-and-ibans: a country, such as US, whose numbers need no +.", many=True
    )
    redact_patterns: tuple[re.Pattern[str], ...] = setting(
        (), "Mask what this regular expression matches.", _pattern, many=True, separator="\n", secret=True
    )
    redactor: Callable[[str], str] | None = setting(
        None, "A module:function that is given each text and returns what may be shown.", function
    )
    content: bool = setting(True, "With --no-content, withhold all that was said and keep only the structure.", bool)
    max_turn_chars: int = setting(1_000_000, "Cut a turn that is longer than this.", Annotated[int, Meta(ge=100)])


def _phone_and_iban_finder(regions: Sequence[str]) -> Finder:
    if not (find_spec("phonenumbers") and find_spec("stdnum")):
        raise SettingError("redact_phones_and_ibans needs the extra pii: pip install 'otel-runtree[pii]'")
    from otel_runtree.pipeline.privacy.phones_and_ibans import PhonesAndIbans

    return PhonesAndIbans(regions).find


class Redactor:
    def __init__(self, settings: RedactionSettings) -> None:
        if settings.phone_regions and not settings.redact_phones_and_ibans:
            raise SettingError("phone_regions masks nothing unless redact_phones_and_ibans is on")
        self._settings = settings
        self._rules = Rules(
            secrets=settings.redact_secrets,
            emails=settings.redact_emails,
            patterns=settings.redact_patterns,
            redactor=settings.redactor,
            cards=settings.redact_cards,
            phones_and_ibans=_phone_and_iban_finder(settings.phone_regions)
            if settings.redact_phones_and_ibans
            else None,
        )
        self._last_origin = NO_ORIGIN, NO_ORIGIN

    def item(self, item: Item) -> None:
        """Redact in place. A run whose name is masked gets a new id; the order of runs and turns stays."""
        content = self._settings.content
        if not (content and self._is_clean(item)):
            masker = Masker(self._rules)
            shown = str if content else name_only
            mask_names(item, lambda name: masker.text(shown(name)), lambda given: masker.identifier(shown(given)))
            if not content:
                masker.counts["content"] = withhold_item(item)
            _mask_texts(item, masker, uncounted=Masker(self._rules))
            if failures := masker.counts[REDACTOR_FAILED]:
                message = f"The redactor failed on {failures} of the texts, which were withheld."
                item.warnings = [*item.warnings, ItemWarning(code=REDACTOR_FAILED, message=message)]
            masker.counts.update(item.redactions)
            item.redactions = dict(sorted((+masker.counts).items()))
        _cut(item, self._settings.max_turn_chars)

    def feedback(self, feedback: Feedback) -> Feedback:
        """A redacted copy of a score that is stored apart from its item."""
        score = feedback.score if self._settings.content else withhold_score(feedback.score)
        masker, limit = Masker(self._rules), self._settings.max_turn_chars
        score = _with_texts_changed(score, lambda text: _shorten(masker.text(text), limit))
        return replace(feedback, score=score)

    def span(self, span: Span) -> Span:
        """A redacted copy of a span that is forwarded or kept."""
        if not self._settings.content:
            span = withhold_span(span)
        masker = Masker(self._rules)
        text, attributes = masker.text, masker.attributes
        return replace(
            span,
            name=text(span.name),
            attributes=attributes(dict(span.attributes)),  # In a large trace they are a mapping that is not a dict.
            events=[
                replace(event, name=text(event.name), attributes=attributes(event.attributes)) for event in span.events
            ],
            links=[
                replace(link, attributes=attributes(link.attributes), trace_state=masker.identifier(link.trace_state))
                for link in span.links
            ],
            status_message=span.status_message and text(span.status_message),
            trace_state=span.trace_state and masker.identifier(span.trace_state),
            origin=self._origin(span.origin, masker),
            problems=[text(problem) for problem in span.problems],
        )

    def log(self, log: LogRecord) -> LogRecord:
        """A redacted copy of a log record that is kept."""
        if not self._settings.content:
            log = withhold_log(log)
        masker = Masker(self._rules)
        return replace(
            log,
            event_name=masker.text(log.event_name),
            body=masker.value(log.body),
            attributes=masker.attributes(log.attributes),
            origin=self._origin(log.origin, masker),
        )

    def hidden_words(self, texts: Sequence[str], item: Item) -> set[str]:
        """The words of these unmasked texts that masking took out, and that the redacted item shows nowhere else.

        A rule may match only in a turn: `pin=\\d+` does in `unlock(pin=1234)`, but not in the span's `{"pin": 1234}`.
        """
        if not (item.redactions and self._settings.content):
            return set()
        shown = "\0".join([*map(Masker(self._rules).text, texts), item.to_json().decode()])
        words, numbers = self._words_and_numbers("\0".join(map(replace_media, texts)))
        hidden = (words | numbers).difference(_WORD.findall(shown))
        return {word for word in hidden if len(word) >= _SHORTEST_HIDDEN_WORD}

    def _words_and_numbers(self, text: str) -> tuple[set[str], set[str]]:
        """A card or a phone number is kept in one piece, since its groups also occur in dates, amounts and UUIDs."""
        words, numbers, done = set[str](), set[str](), 0
        for start, end, _ in sorted(self._rules.find_numbers(text)):
            words.update(_WORD.findall(text, done, start))
            numbers.add(text[start:end])
            done = max(done, end)
        return words.union(_WORD.findall(text, done)), numbers

    def also_masking(self, words: Sequence[str]) -> Redactor:
        longest_first = "|".join(map(re.escape, sorted(words, key=len, reverse=True)))
        pattern = re.compile(rf"(?<!\w)(?:{longest_first})(?!\w)")
        stricter = Redactor(self._settings)
        stricter._rules = dataclasses.replace(self._rules, hidden_words=[pattern], fractions=set(words))
        return stricter

    def text(self, text: str) -> str:
        """Redact a piece of content, such as a message."""
        return Masker(self._rules).text(text) if self._settings.content else text and WITHHELD

    def name(self, name: str) -> str:
        """Redact the name of a span or an event. Without content, a name that reads like a sentence is withheld."""
        return Masker(self._rules).text(name if self._settings.content else name_only(name))

    def comment(self, text: str) -> str:
        """Mask what an annotator or a judge wrote. It may quote the run, but is their work and so is never withheld."""
        return Masker(self._rules).text(text)

    def identifier(self, text: str) -> str:
        """Mask an id or an attribute's key. These are not content, so they are never withheld."""
        return Masker(self._rules).identifier(text)

    def _origin(self, origin: Origin, masker: Masker) -> Origin:
        """Mask the resource and scope. Consecutive spans share the result, by which the encoders group them."""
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
        """True if masking would change nothing. This must cover every field that `mask_names` and `_mask_texts` do.

        Most items are clean, and this single scan makes reading stored items three times as fast as masking each field.
        """
        if item.extra is not None:  # Another program wrote the item, so any field may hold anything.
            return False
        values = [turn.arguments for turn in item.conversation if turn.arguments]
        values += [turn.quotes for turn in item.conversation if turn.quotes]
        values += [run.parameters for run in item.run_tree if run.parameters]
        texts = {*_ITEM_TEXTS(item), *item.tags}
        texts.update(*map(_TURN_TEXTS, item.conversation), *map(_RUN_TEXTS, item.run_tree))
        texts.update(*map(_SCORE_TEXTS, item.scores), *map(_LINK_TEXTS, item.links))
        texts.update(score.run_id for score in item.scores)
        for trace_id, ids in item.source_ids.items():
            texts.update([trace_id, ids.format, ids.trace_id], ids.span_ids, ids.span_ids.values())
        for agent in item.agents:
            texts.update([agent.id], agent.tools or ())
            values += [[tool.name, tool.description, tool.parameters] for tool in agent.tool_definitions or ()]
        texts.update([row.value for row in item.metadata_table], [warning.message for warning in item.warnings])
        return self._rules.leave_value_alone([item.attributes, *values], texts)


def _with_texts_changed(score: Score, change: Callable[[str], str]) -> Score:
    name, label, comment, source = (text and change(text) for text in _SCORE_TEXTS(score))
    return replace(score, name=name, label=label, comment=comment, source=source)


def _mask_texts(item: Item, masker: Masker, uncounted: Masker) -> None:
    """Mask everything but the names. `uncounted` masks the fields that repeat a text, so that a secret counts once."""
    attribute_names = set(item.attributes)
    item.task_description = masker.text(item.task_description)
    item.prompt_version = item.prompt_version and masker.text(item.prompt_version)
    item.attributes = masker.attributes(item.attributes)
    for turn in item.conversation:
        text, turn.text = turn.text, masker.text(turn.text)
        # Quotes go with marks by position, so they would fill in the wrong ones if masking has removed a mark.
        if turn.quotes and turn.text.count(QUOTE_MARK) != text.count(QUOTE_MARK):
            turn.quotes = None
        if turn.arguments is not None:
            turn.arguments = uncounted.arguments(turn.arguments, None if turn.text == text else turn.text)
    for run in item.run_tree:
        run.error = run.error and masker.text(run.error)
        run.parameters = run.parameters and masker.attributes(run.parameters)
    for agent in item.agents:
        agent.tool_definitions = agent.tool_definitions and [
            ToolDefinition(uncounted.text(tool.name), masker.value(tool.description), masker.value(tool.parameters))
            for tool in agent.tool_definitions
        ]
    item.scores = [_with_texts_changed(score, masker.text) for score in item.scores]
    for warning in item.warnings:
        warning.message = masker.text(warning.message)
    _mask_rows(item, attribute_names, masker, uncounted)
    if item.extra is not None:
        for row in item.metadata_table:
            row.property = masker.text(row.property)
        parts: list[Any] = [item, *item.conversation, *item.run_tree, *item.agents]
        for part in parts:
            part.extra = part.extra and masker.attributes(part.extra) | _screenshot(part.extra)


def _mask_rows(item: Item, attribute_names: set[str], masker: Masker, uncounted: Masker) -> None:
    for row in item.metadata_table:
        if row.property in attribute_names:
            row.property, row.value = uncounted.text(row.property), uncounted.text(row.value, row.property)
        elif row.value in (item.session_id, item.user_id):
            row.value = masker.identifier(row.value)
        else:
            row.value = masker.text(row.value, row.property)


def _screenshot(extra: dict[str, Any]) -> dict[str, Any]:
    """The `screenshot` entry, if it is an image. Potato shows it as a picture, so its data URI is kept."""
    image = extra.get("screenshot")
    return (
        {"screenshot": image} if isinstance(image, str) and image.startswith("data:image/") and image.isascii() else {}
    )


def _cut(item: Item, limit: int) -> None:
    """Cut what is too long. This follows masking, since half of a secret would match no rule."""
    item.task_description = _shorten(item.task_description, limit)
    if item.prompt_version and len(item.prompt_version) > limit:
        item.prompt_version = _shorten(item.prompt_version, limit)
        for row in item.metadata_table:
            if row.property == PROMPT_ROW:
                row.value = item.prompt_version
    for run in item.run_tree:
        run.error = run.error and _shorten(run.error, limit)
    for turn in item.conversation:
        if len(turn.text) > limit:
            message = f"A turn of {len(turn.text):,} characters was cut to max_turn_chars, which is {limit:,}."
            item.warnings = [*item.warnings, ItemWarning(code="turn_cut", run_id=turn.run_id, message=message)]
            turn.text, turn.arguments = _shorten(turn.text, limit), None
            turn.quotes = (turn.quotes or [])[: turn.text.count(QUOTE_MARK)] or None
    item.scores = [_with_texts_changed(score, partial(_shorten, limit=limit)) for score in item.scores]
    # One value can be too long only if all of them together are.
    values = [turn.arguments for turn in item.conversation], [run.parameters for run in item.run_tree], item.agents
    if len(json.encode(values)) > limit:
        _cut_values(item, limit)


def _cut_values(item: Item, limit: int) -> None:
    """Leave out each JSON value that is too long, since half of one is of no use to a program."""

    def fitting(value: Any, what: str, run_id: str | None) -> Any:
        if value is None or len(json.encode(value).decode()) <= limit:
            return value
        message = f"{what} were left out, being longer than max_turn_chars, which is {limit:,}."
        item.warnings = [*item.warnings, ItemWarning(code="value_cut", run_id=run_id, message=message)]
        return None

    for turn in item.conversation:
        turn.arguments = fitting(turn.arguments, "A call's arguments", turn.run_id)
    for run in item.run_tree:
        run.parameters = fitting(run.parameters, "A model call's parameters", run.id)
    for agent in item.agents:
        agent.tool_definitions = agent.tool_definitions and [
            ToolDefinition(
                tool.name,
                tool.description and _shorten(tool.description, limit),
                fitting(tool.parameters, f"The parameters of {tool.name}", None),
            )
            for tool in agent.tool_definitions
        ]


def _shorten(text: str, limit: int) -> str:
    if len(text) <= limit:
        return text
    mark = f"… [cut from {len(text):,} characters]"
    return text[: limit - len(mark)] + mark
