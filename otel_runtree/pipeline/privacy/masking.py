"""Masks one text, a nested value, or the arguments of a tool call."""

from __future__ import annotations

import json
import logging
import re
from collections import Counter
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any, TypeAlias

from otel_runtree.dialects.index import current_dialects
from otel_runtree.dialects.message import media_placeholder
from otel_runtree.dialects.values import as_json
from otel_runtree.model import jsontext
from otel_runtree.pipeline.privacy.cards import find_cards
from otel_runtree.pipeline.privacy.json_numbers import numbers_in
from otel_runtree.pipeline.privacy.media import replace_media
from otel_runtree.pipeline.privacy.named_secrets import LABEL_END
from otel_runtree.pipeline.privacy.patterns import find_patterns
from otel_runtree.pipeline.privacy.secrets import SecretMatch, find_secrets

WITHHELD = "[WITHHELD]"
REDACTOR_FAILED = "redactor_failed"
# A value that is nested deeper is withheld, which keeps the recursion well within Python's limit.
_MAX_DEPTH = 100
# A smaller number under a name such as `password` is a flag or a length.
_SMALLEST_PIN = 1000
# A table library turns a column of long numbers into floats. Those of a card's length are at least this large.
_SMALLEST_CARD_FLOAT = 1e12
# A JSON number that is masked as one of these kinds becomes a string, also in a turn's text. The other kinds get no
# quotes there, since the labels that people have made record a digest of the text without them.
_QUOTED_KINDS = ("card", "phone")

Finder: TypeAlias = Callable[[str], list[SecretMatch]]

_log = logging.getLogger("otel_runtree")


@dataclass(frozen=True)
class Rules:
    secrets: bool
    emails: bool
    patterns: Sequence[re.Pattern[str]]
    redactor: Callable[[str], str] | None
    cards: bool = False
    phones_and_ibans: Finder | None = None
    hidden_words: Sequence[re.Pattern[str]] = ()
    """These are masked as `patterns` are, but where another rule matches the same text, the mask names that one."""
    fractions: Container[str] = ()
    """Patterns are not tried on floats, which are mostly costs and settings. Those that are written like this go."""

    def find_numbers(self, text: str) -> list[SecretMatch]:
        matches = find_cards(text) if self.cards else []
        return matches + self.phones_and_ibans(text) if self.phones_and_ibans else matches

    def leave_alone(self, texts: Sequence[str]) -> bool:
        """True if masking would change none of the texts. One scan of them all is much faster than a scan of each."""
        # The user's rules may depend on where a text begins and ends.
        if self.patterns or self.hidden_words or self.redactor:
            return False
        joined = "\0".join(texts)
        return (
            replace_media(jsontext.mend_surrogates(joined)) == joined
            and not (self.secrets and find_secrets(joined))
            and not (self.emails and find_patterns(joined, (), emails=True))
            and not self.find_numbers(joined)
        )

    def leave_value_alone(self, value: Any, more_texts: Iterable[str | None] = ()) -> bool:
        texts: set[str | None] = set()
        _collect_texts(value, "", 0, texts)
        return None not in texts and self.leave_alone(list(filter(None, texts.union(more_texts))))


class Masker:
    """Applies the rules to the parts of one item or span, and counts what it masked."""

    def __init__(self, rules: Rules) -> None:
        self.counts: Counter[str] = Counter()
        self._rules = rules
        self._redacted: dict[str, str | None] = {}

    def text(self, text: str, label: str = "") -> str:
        """Mask a text. `label` is the key that it is stored under, which may be the only sign of what it is."""
        redactor = self._rules.redactor
        text = replace_media(jsontext.mend_surrogates(text))
        if matches := self._find(text, label):
            text = self._replace_matches(text, matches)
        return self._apply_redactor(redactor, text) if redactor and text and text != WITHHELD else text

    def identifier(self, text: str) -> str:
        """Mask an id, such as a session's, a user's or a call's."""
        return self._for_ids.text(text, "id")

    @cached_property
    def _for_ids(self) -> Masker:
        """An id may pass a card's check by chance. Masking it would merge sessions, and hide a user from erasure."""
        masker = Masker(replace(self._rules, cards=False))
        masker.counts, masker._redacted = self.counts, self._redacted
        return masker

    def attributes(self, attributes: dict[str, Any]) -> dict[str, Any]:
        """A masked copy. The outermost keys are attribute names and not content, so the user's redactor skips them."""
        if self._rules.leave_value_alone(attributes):
            return attributes
        keys = Masker(replace(self._rules, redactor=None))
        id_keys = current_dialects.get().id_keys
        masked = {
            keys.text(key): (self._for_ids if key in id_keys else self)._value(value, key, 0)
            for key, value in attributes.items()
        }
        self.counts += keys.counts
        return masked

    def value(self, value: Any) -> Any:
        """A masked copy of any JSON value, keys included."""
        return value if self._rules.leave_value_alone(value) else self._value(value, "", 0)

    def arguments(self, arguments: Any, masked_text: str | None) -> Any:
        """A masked copy of a call's arguments. `masked_text` is the text of the call, if masking changed it.

        A rule may match only in the text, as `pin=\\d+` does in `unlock(pin=1234)`. The arguments must not give that
        away, so a value that the masked text lacks is withheld, and an entry whose key it lacks is left out.
        """
        masked = self.value(arguments)
        return masked if masked_text is None else _only_shown_in(masked, masked_text)

    def _value(self, value: Any, label: str, depth: int) -> Any:
        if depth > _MAX_DEPTH:
            return WITHHELD
        if isinstance(value, str):
            return self._string(value, label, depth)
        if isinstance(value, dict):
            return {self.text(str(key)): self._value(part, str(key), depth + 1) for key, part in value.items()}
        if isinstance(value, list | tuple):
            return type(value)(self._value(part, label, depth + 1) for part in value)
        if isinstance(value, bytes):
            try:
                return self._string(value.decode(), label, depth).encode()
            except UnicodeDecodeError:
                return media_placeholder(None, len(value))
        return self._number(value, label) if type(value) in (int, float) else value

    def _number(self, number: float, label: str) -> float | str:
        rules, written = self._rules, str(number)
        if type(number) is float and str(abs(number)) in rules.fractions:
            return WITHHELD
        if type(number) is float:
            matches = _find_labelled(rules.find_numbers, written, label) if _is_scanned(number) else []
        elif _is_scanned(number):
            matches = self._find(written, label)
        else:
            matches = find_patterns(written, (*rules.patterns, *rules.hidden_words), emails=False)
        return self._replace_matches(written.removesuffix(".0"), matches) if matches else number

    def _find(self, text: str, label: str) -> list[SecretMatch]:
        """Of two matches with the same start and end, the earlier in this list names the mask."""
        rules = self._rules
        matches = _find_labelled(find_secrets, text, label) if rules.secrets else []
        if rules.patterns or rules.emails:
            matches += find_patterns(text, rules.patterns, rules.emails)
        matches += _find_labelled(rules.find_numbers, text, label)
        if rules.hidden_words:
            matches += find_patterns(text, rules.hidden_words, emails=False)
        return matches

    def _string(self, text: str, label: str, depth: int) -> str:
        """JSON is masked value by value, so that it stays JSON, and is rewritten only if that changed it."""
        if self._rules.leave_alone([f"{label}{LABEL_END}{text}"]):
            return text
        try:
            parsed = jsontext.loads(text) if text.lstrip().startswith(("{", "[", '"')) else None
        except ValueError:
            parsed = None
        if parsed is None:
            return self.text(text, label)
        masked = self._value(parsed, label, depth + 1)
        # Parsing drops some text, such as the first of two equal keys. If a secret is there, the JSON is rewritten too.
        built_in = replace(self._rules, patterns=(), hidden_words=(), redactor=None)
        is_clean = masked == parsed and built_in.leave_alone([text])
        return text if is_clean else json.dumps(masked, ensure_ascii=False)

    def _replace_matches(self, text: str, matches: list[SecretMatch]) -> str:
        pieces: list[str] = []
        done = 0
        numbers = numbers_in(text) if any(match.kind in _QUOTED_KINDS for match in matches) else {}
        for start, end, kind in sorted(matches, key=lambda match: (match.start, -match.end)):
            if start >= done:
                quote = ""
                if kind in _QUOTED_KINDS and start in numbers:
                    start, end, quote = numbers[start]
                pieces += text[done:start], f"{quote}[REDACTED:{kind}]{quote}"
                self.counts[kind] += 1
            done = max(done, end)
        return "".join(pieces) + text[done:]

    def _apply_redactor(self, redactor: Callable[[str], str], text: str) -> str:
        if text not in self._redacted:
            self._redacted[text] = _call_redactor(redactor, text)
        redacted = self._redacted[text]
        if redacted != text:
            self.counts[REDACTOR_FAILED if redacted is None else "redactor"] += 1
        return WITHHELD if redacted is None else redacted


def _find_labelled(find: Finder, text: str, label: str) -> list[SecretMatch]:
    if not label:
        return find(text)
    offset = len(label) + len(LABEL_END)
    matches = find(f"{label}{LABEL_END}{text}")
    return [SecretMatch(max(start - offset, 0), end - offset, kind) for start, end, kind in matches if end > offset]


def _is_scanned(value: Any) -> bool:
    """True for a number that is large enough for a built-in rule to match it."""
    if type(value) is float:
        return value >= _SMALLEST_CARD_FLOAT and value.is_integer()
    return type(value) is int and value >= _SMALLEST_PIN


def _only_shown_in(value: Any, text: str, label: str = "") -> Any:
    if isinstance(value, dict):
        shown = (key for key in value if key in text or as_json(key) in text)
        return {key: _only_shown_in(value[key], text, key) for key in shown}
    if isinstance(value, list):
        return [_only_shown_in(part, text) for part in value]
    written = as_json(value)
    # A short value may also occur elsewhere in the text, so it is looked for beside its key.
    forms = (f"{label}={written}", f"{as_json(label)}: {written}") if label else (written,)
    is_mask = isinstance(value, str) and value.startswith("[REDACTED:") and value.find("]") == len(value) - 1
    return value if value is None or is_mask or any(form in text for form in forms) else WITHHELD


def _collect_texts(value: Any, label: str, depth: int, texts: set[str | None]) -> None:
    """Add each string and large number in a value, after its key. None stands for bytes or too deep a part."""
    if isinstance(value, bytes) or depth > _MAX_DEPTH:
        texts.add(None)
    elif isinstance(value, dict):
        for key, part in value.items():
            if isinstance(part, str) or _is_scanned(part):
                texts.add(f"{key}{LABEL_END}{part}")
            else:
                texts.add(str(key))
                if not isinstance(part, (int, float)):
                    _collect_texts(part, key, depth + 1, texts)
    elif isinstance(value, (list, tuple)):
        for part in value:
            _collect_texts(part, label, depth + 1, texts)
    elif isinstance(value, str) or _is_scanned(value):
        texts.add(f"{label}{LABEL_END}{value}")


def _call_redactor(redactor: Callable[[str], str], text: str) -> str | None:
    try:
        redacted = redactor(text)
    except Exception as error:
        _warn_once(f"raised {type(error).__name__}")  # The error's message may quote the text.
        return None
    if isinstance(redacted, str):
        return jsontext.mend_surrogates(redacted)
    _warn_once(f"returned {type(redacted).__name__}, not str")
    return None


@cache
def _warn_once(failure: str) -> None:
    _log.warning("the redactor %s; every text that it fails on is withheld", failure)
