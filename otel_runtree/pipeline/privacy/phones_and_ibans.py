"""Finds phone numbers with `phonenumbers`, and IBANs with `python-stdnum`. Both come with the extra `pii`.

The libraries are slow on long texts, so they are given only the short stretches that have the right characters.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

import phonenumbers
from stdnum import iban

from otel_runtree.model.settings import SettingError
from otel_runtree.pipeline.privacy.escapes import Unescaped
from otel_runtree.pipeline.privacy.number_names import context_of, is_named_as_id, is_part_of_word, key_of
from otel_runtree.pipeline.privacy.secrets import SecretMatch

_PLUS = "+\uff0b"
_NEXT_DIGIT = r"(?:[ ()./\u00a0\u202f\u3000\u2010-\u2015\uff0d-]{0,3}\d)"
# A phone number has from 7 to 15 digits. Twice as many leave room for a date or a second number beside it.
_INTERNATIONAL = re.compile(rf"([{_PLUS}] ?\(?\d{_NEXT_DIGIT}{{6,29}}+)")
# A longer run without a plus is a row of numbers. The first alternative passes over it, and leaves the group empty.
_NATIONAL = re.compile(rf"\(?\d{_NEXT_DIGIT}{{30,}}+|(?<![\d{_PLUS}])(\(?\d{_NEXT_DIGIT}{{6,}}+)")
# A float, a version or an IP address. A phone number with dots has three or more groups, and is no IP address.
_DOTTED_NUMBER = re.compile(r"\d+\.\d+|\d{1,3}(?:\.\d{1,3}){3}")
_PHONE_KEY = re.compile(r"phone|tel|mobil|cell|fax|whatsapp|sms|msisdn|contact|caller|callee|number|^(?:to|from)$")
# A message that is only a number is judged as prose is, also where a span has it under a key.
_MESSAGE_KEY = re.compile(r"(?:^|[._])(?:content|text|body|message|prompt|input|output|value)$")
_NO_REGION = "ZZ"

# An IBAN has a country, two check digits, and from 11 to 30 more characters. The groups are matched in a lookahead,
# because the words after one IBAN may hold the start of the next.
_IBAN = re.compile(r"(?<![A-Za-z0-9])(?=([A-Za-z]{2}\d\d(?:[ \u00a0\u202f-]?[A-Za-z0-9]){11,30})(?![A-Za-z0-9]))")
_SHORTEST_IBAN = 15
_IBAN_GROUP = re.compile(r"[A-Za-z0-9]+")

# The library would import each region at its first number, on a thread of ours, which is unsafe if the agent forks.
phonenumbers.PhoneMetadata.load_all()


class PhonesAndIbans:
    def __init__(self, regions: Sequence[str]) -> None:
        """A phone number without `+` is found only if it is valid in one of the regions."""
        self._regions = [region.upper() for region in regions]
        for region in self._regions:
            if region not in phonenumbers.SUPPORTED_REGIONS:
                raise SettingError(f"cannot use phone_regions {region!r}: write a country's code, such as US or GB")

    def find(self, text: str) -> list[SecretMatch]:
        unescaped = Unescaped(text)
        matches = [*_ibans(unescaped.text), *_international(unescaped.text), *self._national(unescaped.text)]
        return list(map(unescaped.in_original, matches))

    def _national(self, text: str) -> Iterator[SecretMatch]:
        for region in self._regions:
            for match in _phones(text, _NATIONAL, region):
                if _is_national_number(text[match.start : match.end], *context_of(text, match.start, match.end)):
                    yield match


def _is_national_number(written: str, before: str, after: str) -> bool:
    """In many countries most numbers of the right length are valid, so counts and durations often are."""
    if _DOTTED_NUMBER.fullmatch(written) or is_part_of_word(before, after) or is_named_as_id(before):
        return False
    key = key_of(before) if written.isdecimal() else None
    return key is None or bool(_PHONE_KEY.search(key) or _MESSAGE_KEY.search(key))


def _international(text: str) -> Iterator[SecretMatch]:
    for match in _phones(text, _INTERNATIONAL, _NO_REGION):
        # A signed float, such as a longitude, also begins with a plus.
        if not _DOTTED_NUMBER.fullmatch(text, match.start + 1, match.end):
            yield match


def _phones(text: str, candidates: re.Pattern[str], region: str) -> Iterator[SecretMatch]:
    for candidate in (found for found in candidates.finditer(text) if found[1]):
        # The library judges a number also by the character on each side, and tells a time of day by its `:mm`.
        start, end = max(candidate.start() - 1, 0), candidate.end() + len(":mm")
        for found in phonenumbers.PhoneNumberMatcher(text[start:end], region):
            yield SecretMatch(start + found.start, start + found.end, "phone")


def _ibans(text: str) -> Iterator[SecretMatch]:
    for candidate in _IBAN.finditer(text):
        compact = ""
        for group in _IBAN_GROUP.finditer(text, *candidate.span(1)):
            compact += group[0]
            if len(compact) >= _SHORTEST_IBAN and iban.is_valid(compact, check_country=False):
                yield SecretMatch(candidate.start(), group.end(), "iban")
                break
