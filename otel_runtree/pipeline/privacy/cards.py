"""Finds payment card numbers, by their issuer's prefix, their length, Luhn's check and the text around them.

    paid with 4111 1111 1111 1111 12/29 123

Every text is scanned, so a first pass at the speed of `bytes.translate` picks the passages that have enough digits.
There, the digits form a run of groups: 4111, 1111, 1111, 1111 and 12. From each group on, the longest stretch that
passes the checks is a candidate, which here is the first four. `_is_card` then judges it by its surroundings.
Other groupings, such as 41/11/11/…, look like lists and dates, so they count only right after a card's name.
A candidate has at most 19 digits and is judged by a bounded context, so the time is linear.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from itertools import islice, takewhile

from otel_runtree.pipeline.privacy.escapes import Unescaped
from otel_runtree.pipeline.privacy.number_names import (
    CONTEXT_CHARS,
    context_of,
    is_named_as_card,
    is_named_as_id,
    is_part_of_word,
    is_under_id_key,
)
from otel_runtree.pipeline.privacy.secrets import SecretMatch

# Each issuer has its prefixes, and the lengths that it gives out.
_ISSUERS = {
    "Visa": ("4", (13, 16, 19)),
    "Mastercard": ("5[1-5]|222[1-9]|22[3-9]|2[3-6]|27[01]|2720", (16,)),
    "American Express": ("3[47]", (15,)),
    "Diners Club": ("30[0-5]|3095|3[689]", (14, 16)),
    "Discover": ("6011|64[4-9]|65", (16, 19)),
    "JCB": ("352[89]|35[3-8]", (16, 19)),
    "UnionPay": ("62|81[0-7]", (16, 17, 18, 19)),
    "Maestro": ("5018|5020|5038|5893|6304|6759|676[1-3]", (16, 18, 19)),
    "Mir": ("220[0-4]", (16, 19)),
    "RuPay, Elo, Hipercard, Verve, Troy": ("50[6-9]|60[6-8]|636[23]|9792", (16,)),
}
_PREFIXES = {
    length: re.compile("|".join(prefixes for prefixes, lengths in _ISSUERS.values() if length in lengths))
    for length in {length for _, lengths in _ISSUERS.values() for length in lengths}
}
_FEWEST_DIGITS, _MOST_DIGITS = min(_PREFIXES), max(_PREFIXES)
# The sizes of the groups as cards have them printed, and as a form that breaks after every four digits has them.
_LAYOUTS = {(4, 6, 5), (4, 6, 4), (6, 13), *((4, 4, 4, last) for last in (1, 2, 3, 4))}
_LAYOUTS |= {(4, 4, 4, 4, last) for last in (1, 2, 3)}
# No card is printed with a shorter first group, and most have four such groups.
_FIRST_GROUP = _USUAL_GROUPS = 4
_LUHN_DOUBLED = (0, 2, 4, 6, 8, 1, 3, 5, 7, 9)

# For the first pass a digit becomes `0`, what may separate groups a space, and all else `x`. A character that is not
# ASCII has become `?` by then, and may be a non-breaking space or a dash.
_SHAPE = bytes(ord("0" if byte in b"0123456789" else " " if byte in b" .-?,/+_%\t" else "x") for byte in range(256))
_DIGITS_AND_SEPARATORS = re.compile(rb"0[0 ]{%d,}+" % (_FEWEST_DIGITS - 1))
# That misses the digits of other scripts (full-width, Arabic, Persian), and digits or separators written as escapes.
_OTHER_DIGIT = re.compile(r"[\uff10-\uff19\u0660-\u0669\u06f0-\u06f9]")
_ESCAPED = re.compile(r"\\(?:uff1\d|u06[6f]\d|(?:u[0-9a-fA-F]{4}|xa0)\d\d|(?<=\d\\)\\*+[t/]\d)")

_SPACES = " \u00a0\u2007\u2009\u202f\u3000"
_SEPARATOR = rf"[{_SPACES}]?[\u2010-\u2015\u2212\u30fc\uff0d-][{_SPACES}]?|[{_SPACES}\u200b]{{1,3}}|\."
_RUN = re.compile(rf"\d++(?:(?:{_SEPARATOR})\d++)*+")
_GROUP = re.compile(r"\d+")
# A loose run may also have commas, slashes, underscores or tabs, or the `+` and `%20` of a query string.
_LOOSE_SEPARATOR = rf"[{_SPACES}]?[,/+_][{_SPACES}]?|\t|%20|{_SEPARATOR}"
_LOOSE_RUN = re.compile(rf"(?:%20)?\d++(?:(?:{_LOOSE_SEPARATOR})\d++)*+")
_LOOSE_GROUP = re.compile(r"(?:%20)?(\d+)")

_MONTH = r"(?:0[1-9]|1[0-2])"
_CARD_DETAILS = re.compile(
    rf"""[\s,;|/("'-]{{1,4}}(?:{_MONTH} ?/ ?(?:20)?\d\d(?![\d/])|(?:exp|expiry|expires|cv[cv]2?)(?![a-z]))""", re.I
)
# An expiry date may be followed by a security code and a postcode, as in ` 04 28 123 94107`, ` 0428 123` or ` 2028`.
_DETAILS_IN_GROUPS = re.compile(rf" +(?:{_MONTH} ?(?:20)?\d\d|20[2-4]\d)\b(?: +\d++){{0,2}}+(?! +\d)")
# One group after a word, as in `order 8821 `, belongs to that word.
_GROUP_OF_WORD = re.compile(r"[^\W\d][:.]? +\d{4} +\Z")
_NEXT_NUMBER = re.compile(r" +\d")
# A row goes on with a group of four digits or with several numbers, and an IBAN begins with a group such as `AT61`.
_ROW_BEFORE = re.compile(r"(?<![\w/:.-])(?:\d{4}|[A-Z]{2}\d\d|\d+ +\d+) +\Z")
_ROW_AFTER = re.compile(r" +\d{4}\b|(?: +\d+){4}")
_CELL_BREAK = r"""[\n\r\t,;|"'\[\]]"""
_BETWEEN_GROUPED, _BETWEEN_UNSPACED = re.compile(_CELL_BREAK), re.compile(rf"{_CELL_BREAK}| ")
# One other long number may be a timestamp or a mistyped card. It takes two to make a list of something else.
_NEIGHBOURS_IN_LIST = 2
_FRACTION = re.compile(r"\d\.\Z")


def find_cards(text: str) -> list[SecretMatch]:
    matches = []
    for start, end in _passages(text):
        passage = Unescaped(text[start:end])
        for found in map(passage.in_original, _cards_in(passage.text)):
            matches.append(SecretMatch(start + found.start, start + found.end, found.kind))
    return matches


def _passages(text: str) -> list[tuple[int, int]]:
    """The parts of the text that may hold a card, each with its context. They do not overlap."""
    raw = text.encode("ascii", "replace")  # Each character becomes one byte, so the positions stay the same.
    stretches = _DIGITS_AND_SEPARATORS.finditer(raw.translate(_SHAPE))
    places = [found.span() for found in stretches if found[0].count(b"0") >= _FEWEST_DIGITS]
    if b"\\" in raw:
        places += [found.span() for found in _ESCAPED.finditer(text)]
    if not text.isascii() and b"????" in raw:
        places += [found.span() for found in _OTHER_DIGIT.finditer(text)]
    passages: list[tuple[int, int]] = []
    for start, end in sorted(places):
        start, end = max(start - CONTEXT_CHARS, 0), end + CONTEXT_CHARS
        if passages and start <= passages[-1][1]:
            start, earlier_end = passages.pop()
            end = max(end, earlier_end)
        passages.append((start, end))
    return passages


def _cards_in(text: str) -> Iterator[SecretMatch]:
    for run in _LOOSE_RUN.finditer(text):
        if len(run[0]) < _FEWEST_DIGITS:
            continue
        if named := _named_card_at_start(text, run):
            yield named
        yield from _cards_between(text, named.end if named else run.start(), run.end())


def _named_card_at_start(text: str, run: re.Match[str]) -> SecretMatch | None:
    """The card with which a loose run begins, if it is named as one and is in even groups or grouped as printed."""
    groups = list(islice(_LOOSE_GROUP.finditer(text, *run.span()), _MOST_DIGITS))
    digits, start = [group[1] for group in groups], groups[0].start(1)
    for count in _valid_counts(digits):
        sizes, end = tuple(map(len, digits[:count])), groups[count - 1].end()
        # The last group takes what is left over, so it may be shorter than the others or one digit longer.
        is_even = len(set(sizes[:-1])) == 1 and sizes[-1] <= sizes[0] + 1
        if not (is_even or sizes in _LAYOUTS):
            continue
        before, after = context_of(text, start, end)
        is_array = "," in text[start:end] and before.rstrip().endswith("[")
        if not is_array and not is_part_of_word("", after) and is_named_as_card(before):
            return SecretMatch(start, end, "card")
    return None


def _cards_between(text: str, since: int, until: int) -> Iterator[SecretMatch]:
    done = 0
    for run in _RUN.finditer(text, since, until):
        if len(run[0]) < _FEWEST_DIGITS:
            continue
        groups = list(_GROUP.finditer(text, *run.span()))
        for at, first in enumerate(groups):
            if (start := first.start()) < done or len(first[0]) < _FIRST_GROUP:
                continue
            for count in _valid_counts(group[0] for group in groups[at : at + _MOST_DIGITS]):
                end = groups[at + count - 1].end()
                if _is_card(text[start:end], *context_of(text, start, end)):
                    done = end
                    yield SecretMatch(start, end, "card")
                    break


def _valid_counts(groups: Iterable[str]) -> list[int]:
    """How many groups, from the first on, make a valid number. The longest number comes first."""
    counts, digits = [], ""
    for count, group in enumerate(groups, 1):
        digits += group
        if len(digits) > _MOST_DIGITS:
            break
        if _is_valid(digits):
            counts.append(count)
    return counts[::-1]


def _is_valid(digits: str) -> bool:
    if len(digits) not in _PREFIXES or not digits.isdecimal():
        return False
    plain = digits if digits.isascii() else "".join(str(int(digit)) for digit in digits)
    if not _PREFIXES[len(plain)].match(plain):
        return False
    return (sum(map(int, plain[::-2])) + sum(_LUHN_DOUBLED[int(digit)] for digit in plain[-2::-2])) % 10 == 0


def _is_card(written: str, before: str, after: str) -> bool:
    """Judge a valid number by how it is written, and by the text on each side. The first row that fits decides.

    | The number                                            | Example                  | Masked |
    |-------------------------------------------------------|--------------------------|--------|
    | is named as a card by the word or key before it       | `my Visa is …`           | yes    |
    | is in the value of a key that ends in `id`            | `"session_id": "chat:…"` | no     |
    | has an expiry date or `CVC` after it                  | `… 12/29`                | yes    |
    | is part of a longer word, a URL or a decimal fraction | `ORD-…`, `/p/…`, `0.…`   | no     |
    | stands in a row or list of like numbers               | `9400 … 00`              | no     |
    | is unspaced, and has 13 digits or is named as an id   | `order no. …`            | no     |
    | is anything else                                      |                          | yes    |
    """
    sizes = tuple(map(len, _GROUP.findall(written)))
    separators = {separator.strip() for separator in _GROUP.split(written)[1:-1]}
    is_unspaced, is_as_printed = len(sizes) == 1, sizes in _LAYOUTS and len(separators) == 1
    if is_named_as_card(before):
        return is_unspaced or is_as_printed or not is_part_of_word("", after)
    if not (is_unspaced or is_as_printed) or is_under_id_key(before):
        return False
    if _CARD_DETAILS.match(after) and not _FRACTION.search(before):
        return True
    if is_part_of_word(before, after) or _is_in_list(written, before, after):
        return False
    if is_unspaced:
        # Visa has long stopped giving out 13 digits, which is the length of a product's barcode.
        return len(written) > _FEWEST_DIGITS and not is_named_as_id(before)
    return separators != {""} or not _is_in_row(before, after)


def _is_in_row(before: str, after: str) -> bool:
    """True if groups with spaces between them are a part of a longer row, unless the rest of that is another card."""
    ends_here = not _NEXT_NUMBER.match(after) or _DETAILS_IN_GROUPS.match(after)
    if ends_here and _GROUP_OF_WORD.search(before):
        return False
    if _ROW_BEFORE.search(before) and not _is_valid("".join(before.split()[-_USUAL_GROUPS:])):
        return True
    if ends_here or not _ROW_AFTER.match(after):
        return False
    return not _is_valid("".join(_GROUP.findall(after)[:_USUAL_GROUPS]))


def _is_in_list(written: str, before: str, after: str) -> bool:
    """True if the number stands among others that are written like it and are not cards."""
    between = _BETWEEN_UNSPACED if written.isdecimal() else _BETWEEN_GROUPED

    def is_alike(cell: str) -> bool:
        return abs(len(cell) - len(written)) <= 1 and bool(_RUN.fullmatch(cell))

    others = 0
    for cells in (between.split(before)[::-1], between.split(after)):
        alike = takewhile(is_alike, filter(None, map(str.strip, cells)))
        others += sum(not _is_valid("".join(_GROUP.findall(cell))) for cell in alike)
    return others >= _NEIGHBOURS_IN_LIST
