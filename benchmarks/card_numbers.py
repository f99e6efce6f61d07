"""How often the card rule masks a number that is no card, and how many cards it misses.

Run it as `python -m benchmarks.card_numbers [FOLDER...]`. It scans the corpus and the folders, and prints every find.
Then it tries seeded numbers, beside the plain rule: any 13 to 19 digits that pass Luhn's check.
"""

import json
import random
import re
import sys
import uuid
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from pathlib import Path

from benchmarks.traffic import CORPUS
from otel_runtree.pipeline.privacy.cards import find_cards
from otel_runtree.pipeline.privacy.phones_and_ibans import PhonesAndIbans

SAMPLES = 20_000
SUFFIXES = {".json", ".jsonl"}
LONG_NUMBER = re.compile(r"(?<!\d)\d(?:[ -]?\d){12,18}(?!\d)")
SENTENCE = re.compile(r"(?<![A-Za-z0-9_#$'-])(?:[A-Za-z0-9_#$'-]++[,.:?!]? ){8,}")
CARDS = [("4", 16), ("51", 16), ("55", 16), ("2300", 16), ("34", 15), ("37", 15), ("36", 14), ("6011", 16)]
CARDS += [("3530", 16), ("62", 16), ("62", 19), ("4", 19)]
FULL_WIDTH = str.maketrans("0123456789 ", "０１２３４５６７８９\u3000")  # noqa: RUF001

_random = random.Random(0)
pick = _random.choice


def digits(count: int) -> str:
    return str(_random.randrange(10 ** (count - 1), 10**count))


def passes_luhn(number: str) -> bool:
    return sum(sum(divmod(int(digit) * (1 + at % 2), 10)) for at, digit in enumerate(reversed(number))) % 10 == 0


def with_check_digit(prefix: str, length: int) -> str:
    body = prefix + digits(length)[len(prefix) + 1 :]
    return next(body + last for last in "0123456789" if passes_luhn(body + last))


def grouped(number: str, separator: str = " ") -> str:
    if len(number) in (14, 15):
        return separator.join([number[:4], number[4:10], number[10:]])
    return separator.join(re.findall(".{1,4}", number))


def timestamp() -> str:
    ns = _random.randrange(10**18, 2 * 10**18)
    compact = datetime.fromtimestamp(ns // 10**9, UTC).strftime("%Y%m%d%H%M%S")
    return str(pick([ns // 10**9, ns // 10**6, ns // 10**3, ns, compact]))


def any_length() -> str:
    return digits(_random.randint(13, 19))


def one_of(templates: str, number: Callable[[], object]) -> Callable[[], str]:
    return lambda: pick(templates.split("|")).replace("@", str(number()))


def row(number: Callable[[], str]) -> str:
    return pick([" ", ", ", "\t", "\n"]).join(number() for _ in range(_random.randint(5, 12)))


NO_CARDS: dict[str, Callable[[], str]] = {
    "Timestamps, from seconds to nanoseconds and as YYYYMMDDhhmmss": one_of('@|at @ it ran|{"t": @}', timestamp),
    "Order, invoice and tracking numbers, named as such": one_of(
        'Order @ has shipped.|my order number is @|Order #@|{"orderNumber": @}|invoice no. @|Tracking: @|ORD-@'
        '|get_order(order_id="@")|<TrackingNumber>@</TrackingNumber>|Your booking reference is **@**',
        any_length,
    ),
    "Span ids, snowflake ids and IMEIs, named as such": one_of(
        '{"span_id": "@"}|parentSpanId=@|{"id": @}|user id @|channel_id: @|IMEI @|00-ab-@-01',
        lambda: pick([digits(16), digits(18), _random.getrandbits(63), with_check_digit("35", 15)]),
    ),
    "UUIDs and hashes, also of digits only": lambda: pick(
        [str(uuid.UUID(int=_random.getrandbits(128))), str(uuid.UUID(digits(32))), f"{_random.getrandbits(256):x}"]
    ),
    "Ids in URLs and file names": one_of("https://example.com/p/@|GET /v1/x?after=@&n=2|scan_@.png|@.jpg", any_length),
    "Four floats": lambda: json.dumps([_random.random() * 10 ** _random.randint(-3, 4) for _ in range(4)]),
    "Rows of 5 to 12 numbers of four digits": lambda: row(lambda: digits(4)),
    "Rows of 5 to 12 numbers of 16 digits": lambda: row(lambda: digits(16)),
    "Random numbers of 13 to 19 digits, with nothing to name them": one_of("@|It is @.", any_length),
    "Random numbers of 16 digits, with nothing to name them": one_of("@|It is @.", lambda: digits(16)),
    "Numbers of 20 digits in groups of four, after a word": one_of("Parcel @|SIM @", lambda: grouped(digits(20))),
}
WAYS_TO_WRITE: list[Callable[[str], str]] = [
    str,
    grouped,
    lambda number: grouped(number, "-"),
    lambda number: grouped(number, "\u00a0"),
    lambda number: grouped(number).translate(FULL_WIDTH),
]
CARD_SENTENCES = (
    "@|My card is @.|Please use @, thanks|@ 12/29 123|@ 0428 737|@ exp 04/2028 cvv 1234|Visa: @|(@)|Jo Doe\n@\n12/29"
    '|Charge order 4711 to @!|The card for this order is @|{"number": "@"}|User: @|卡号@|1. @'
)


def plain_rule(text: str) -> bool:
    return any(passes_luhn(re.sub(r"\D", "", number)) for number in LONG_NUMBER.findall(text))


def texts_in(folder: Path) -> Iterator[str]:
    return (path.read_text("utf-8", "replace") for path in sorted(folder.rglob("*")) if path.suffix in SUFFIXES)


def scan(folder: Path) -> None:
    """The files are scanned as they are, so with all their ids and times, which is more than masking is given."""
    characters = numbers = plain = 0
    finds = dict.fromkeys(("card", "phone", "iban"), 0)
    find_others = PhonesAndIbans(["US", "GB", "DE"]).find
    for text in texts_in(folder):
        long_numbers = LONG_NUMBER.findall(text)
        characters, numbers = characters + len(text), numbers + len(long_numbers)
        plain += sum(map(plain_rule, long_numbers))
        for start, end, kind in sorted({*find_cards(text), *find_others(text)}):
            finds[kind] += 1
            print(f"  {kind}: {text[max(0, start - 40) : start]!r} «{text[start:end]}» {text[end : end + 20]!r}")
    print(f"{folder.name}: {characters / 1e6:.1f} MB, {numbers:,} long numbers, {plain:,} by the plain rule, {finds}")


def recall(what: str, sentence: Callable[[], str]) -> None:
    """A card counts as found if all its digits are masked. Half of the texts are escaped, as in JSON."""
    missed = 0
    for _ in range(SAMPLES):
        before, _, after = sentence().partition("@")
        parts = before, pick(WAYS_TO_WRITE)(with_check_digit(*pick(CARDS))), after
        before, card, after = pick([parts, [json.dumps(part)[1:-1] for part in parts]])
        found = find_cards(before + card + after)
        missed += not any(start == len(before) and end >= len(before + card) for start, end, _ in found)
    print(f"| {what} | {1 - missed / SAMPLES:.2%} found |")


def main(folders: list[Path]) -> None:
    for folder in folders:
        scan(folder)
    print("| No card | Masked | By the plain rule |")
    for what, make in NO_CARDS.items():
        texts = [make() for _ in range(SAMPLES)]
        ours, plain = (sum(map(bool, map(rule, texts))) / SAMPLES for rule in (find_cards, plain_rule))
        print(f"| {what} | {ours:.2%} | {plain:.1%} |")
    recall("Cards in made-up sentences", lambda: pick(CARD_SENTENCES.split("|")))
    sentences = sorted({found for folder in folders for text in texts_in(folder) for found in SENTENCE.findall(text)})

    def at_random_place() -> str:
        words = pick(sentences).split()
        words.insert(_random.randint(0, len(words)), "@")
        return " ".join(words)

    recall(f"Cards between any two words of {len(sentences):,} sentences of the files", at_random_place)


if __name__ == "__main__":
    main([CORPUS, *map(Path, sys.argv[1:])])
