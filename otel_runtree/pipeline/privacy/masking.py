"""Masking of one text, or of a nested value."""

from __future__ import annotations

import json
import logging
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from otel_runtree.dialects.message import media_placeholder
from otel_runtree.model import jsontext
from otel_runtree.pipeline.privacy.media import replace_media
from otel_runtree.pipeline.privacy.named_secrets import LABEL_END
from otel_runtree.pipeline.privacy.patterns import find_patterns
from otel_runtree.pipeline.privacy.secrets import Find, find_secrets

WITHHELD = "[WITHHELD]"
REDACTOR_FAILED = "redactor_failed"
MAX_DEPTH = 100

_log = logging.getLogger("otel_runtree")


@dataclass(frozen=True)
class Rules:
    secrets: bool
    emails: bool
    patterns: Sequence[re.Pattern[str]]
    redactor: Callable[[str], str] | None

    def leave_alone(self, texts: Sequence[str]) -> bool:
        """True when one scan of all the texts together shows that masking would change none of them."""
        if self.patterns or self.redactor:  # The user's rules may depend on where a text begins and ends.
            return False
        joined = "\0".join(texts)
        return (
            replace_media(jsontext.mend_surrogates(joined)) == joined
            and not (self.secrets and find_secrets(joined))
            and not (self.emails and find_patterns(joined, (), emails=True))
        )

    def leave_value_alone(self, value: Any, more_texts: Iterable[str | None] = ()) -> bool:
        texts = set(_texts_in(value, "", 0))
        return None not in texts and self.leave_alone(list(filter(None, texts.union(more_texts))))


class Masker:
    """Applies the rules to the parts of one item or span, and counts what it masked."""

    def __init__(self, rules: Rules) -> None:
        self.counts: Counter[str] = Counter()
        self._rules = rules
        self._redacted: dict[str, str | None] = {}

    def text(self, text: str, label: str = "") -> str:
        """`label` is the key under which the text stands, which may be all that marks it as a credential."""
        rules = self._rules
        text = replace_media(jsontext.mend_surrogates(text))
        finds = _find_labelled_secrets(text, label) if rules.secrets else []
        if rules.patterns or rules.emails:
            finds += find_patterns(text, rules.patterns, rules.emails)
        if finds:
            text = self._splice(text, finds)
        return self._ask(rules.redactor, text) if rules.redactor and text and text != WITHHELD else text

    def attributes(self, attributes: dict[str, Any]) -> dict[str, Any]:
        """The outermost keys are the names of attributes, so the user's function does not see them."""
        if self._rules.leave_value_alone(attributes):
            return attributes
        keys = Masker(replace(self._rules, redactor=None))
        masked = {keys.text(key): self._value(value, key, 0) for key, value in attributes.items()}
        self.counts += keys.counts
        return masked

    def value(self, value: Any) -> Any:
        """A masked copy of any JSON value, keys included."""
        return value if self._rules.leave_value_alone(value) else self._value(value, "", 0)

    def _value(self, value: Any, label: str, depth: int) -> Any:
        if depth > MAX_DEPTH:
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
        if type(value) is int and (finds := find_patterns(str(value), self._rules.patterns, emails=False)):
            return self._splice(str(value), finds)
        return value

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
        # What lies between the values, such as the first of two equal keys, goes when the JSON is written anew.
        return text if masked == parsed and not self._finds_any(text) else json.dumps(masked, ensure_ascii=False)

    def _finds_any(self, text: str) -> bool:
        return not replace(self._rules, patterns=(), redactor=None).leave_alone([text])

    def _splice(self, text: str, finds: list[Find]) -> str:
        pieces: list[str] = []
        done = 0
        for start, end, kind in sorted(finds, key=lambda find: (find.start, -find.end)):
            if start >= done:
                pieces += text[done:start], f"[REDACTED:{kind}]"
                self.counts[kind] += 1
            done = max(done, end)
        return "".join(pieces) + text[done:]

    def _ask(self, redactor: Callable[[str], str], text: str) -> str:
        if text not in self._redacted:
            self._redacted[text] = _call(redactor, text)
        redacted = self._redacted[text]
        if redacted != text:
            self.counts[REDACTOR_FAILED if redacted is None else "redactor"] += 1
        return WITHHELD if redacted is None else redacted


def _find_labelled_secrets(text: str, label: str) -> list[Find]:
    if not label:
        return find_secrets(text)
    lead = len(label) + len(LABEL_END)
    finds = find_secrets(f"{label}{LABEL_END}{text}")
    return [Find(max(start - lead, 0), end - lead, kind) for start, end, kind in finds if end > lead]


def _texts_in(value: Any, label: str, depth: int) -> Iterator[str | None]:
    """Each string in a value after its key, and None for a part that one scan cannot judge."""
    if isinstance(value, bytes) or depth > MAX_DEPTH:
        yield None
    elif isinstance(value, dict):
        for key, part in value.items():
            if isinstance(part, str):
                yield f"{key}{LABEL_END}{part}"
            else:
                yield str(key)
                if not isinstance(part, (int, float)):
                    yield from _texts_in(part, key, depth + 1)
    elif isinstance(value, list | tuple):
        for part in value:
            yield from _texts_in(part, label, depth + 1)
    elif isinstance(value, str):
        yield f"{label}{LABEL_END}{value}"


def _call(redactor: Callable[[str], str], text: str) -> str | None:
    try:
        redacted = redactor(text)
    except Exception as error:
        _report(f"raised {type(error).__name__}")  # Its message may quote the text.
        return None
    if isinstance(redacted, str):
        return jsontext.mend_surrogates(redacted)
    _report(f"returned {type(redacted).__name__}, not str")
    return None


@cache
def _report(failure: str) -> None:
    _log.warning("the redactor %s; every text that it fails on is withheld", failure)
