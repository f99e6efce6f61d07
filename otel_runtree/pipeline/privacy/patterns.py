"""Finds e-mail addresses and the user's own patterns in a text, also where backslash escapes hide them."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from otel_runtree.pipeline.privacy.escapes import Unescaped
from otel_runtree.pipeline.privacy.secrets import SecretMatch

# An address is found by its `@` and domain, because a pattern that began with the name would be tried at every word.
# The name is then matched backwards, and stops before the letter of an escape such as `\n`. Scripts without spaces are
# not among the letters, since the words before an address would be taken for its name.
_LETTER = r"A-Za-z0-9\u00c0-\u024f\u0370-\u052f"
_DOMAIN = re.compile(rf"(?:@|%40)(?:[{_LETTER}-]{{1,63}}\.){{1,8}}(?![0-9])[{_LETTER}]{{2,24}}")
_NAME_BACKWARDS = re.compile(rf"(?:(?![nrt]\\)[{_LETTER}_.%+-]|'(?=[A-Za-z](?![A-Za-z])))+")
_LONGEST_NAME = 128


def find_patterns(text: str, patterns: Sequence[re.Pattern[str]], emails: bool) -> list[SecretMatch]:
    matches = list(_find(text, patterns, emails))
    if "\\" in text:
        unescaped = Unescaped(text)
        matches += map(unescaped.in_original, _find(unescaped.text, patterns, emails))
    return matches


def _find(text: str, patterns: Sequence[re.Pattern[str]], emails: bool) -> Iterator[SecretMatch]:
    for pattern in patterns:
        yield from (SecretMatch(*found.span(), "pattern") for found in pattern.finditer(text) if found[0])
    if emails and ("@" in text or "%40" in text):
        for domain in _DOMAIN.finditer(text):
            at = domain.start()
            if name := _NAME_BACKWARDS.match(text[max(0, at - _LONGEST_NAME) : at][::-1]):
                yield SecretMatch(at - name.end(), domain.end(), "email")
