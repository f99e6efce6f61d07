"""What an annotator saw of a conversation, and what has changed in it since.

A label records each turn's id and a digest of its words. Later, those are matched to the turns that the item has then:

    seen   1:user "Refund it."   5:call refund(2)
    now    1:user "Refund it."   4:call0 refund(2)   6:answer "Done."

The first turn matches by its id and its words. A late span has given the second another id, so it matches by its
words and its place. The third is new, so a verdict on the whole run is stale, while a label on the call still holds.
"""

from __future__ import annotations

import hashlib
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from itertools import pairwise
from typing import NamedTuple, TypeAlias

from msgspec import Struct
from msgspec.structs import replace

from otel_runtree.model.dialogue import said_as, with_sent_texts
from otel_runtree.model.item import Item
from otel_runtree.model.item_parts import EMPTY_RESULT, Turn
from otel_runtree.model.questions import turn_key

# These are the marks that redaction leaves in a text. After the last two, most of the text cannot be read.
_MASKED, _WITHHELD, _CUT = "[REDACTED:", "[WITHHELD]", "… [cut from "


class SeenTurn(Struct, frozen=True, gc=False, array_like=True, omit_defaults=True):
    id: str
    digest: str = ""
    """Of the role and the words. It is empty if only the id is known, as in version 1 of the label store."""
    masks: int = 0
    """How much redaction had changed the words. It tells other settings from other words."""
    is_withheld: bool = False
    first_word: int = 0
    last_word: int = 0
    """These two are digests of one byte, and are 0 where redaction may have changed the word."""

    def covers(self, present: SeenTurn) -> bool:
        """Whether someone who has read this turn has read the present one too."""
        if self.digest == present.digest:
            return True
        is_masked_otherwise = (self.masks, self.is_withheld) != (present.masks, present.is_withheld)
        # Texts with other masks cannot be compared whole, so the id and the words at both ends have to do.
        ends = (self.first_word, present.first_word), (self.last_word, present.last_word)
        has_same_ends = all(then == now or not (then and now) for then, now in ends)
        return (
            self.id == present.id and is_masked_otherwise and has_same_ends and self.is_withheld <= present.is_withheld
        )


Seen: TypeAlias = tuple[SeenTurn, ...]


class Changes(NamedTuple):
    ids: dict[str, str]
    """The present id of each turn that was seen and is still there."""
    unread: list[str]
    """The present turns that are new, or that say something else now."""
    is_same: bool
    """False also if turns were only removed or moved."""
    has_words: bool = True
    """False if only the ids of the turns were recorded."""


def is_redacted(text: str) -> bool:
    return any(mark in text for mark in (_MASKED, _WITHHELD, _CUT))


def seen_in(item: Item) -> Seen:
    # A user's own redactor leaves no mark that we know, so it may have changed any of the turns.
    by_redactor = "redactor" in item.redactions
    return tuple(
        _seen_turn(turn_key(turn, position), turn, by_redactor)
        for position, turn in enumerate(with_sent_texts(item.conversation))
    )


def _seen_turn(turn_id: str, turn: Turn, by_redactor: bool) -> SeenTurn:
    text, is_withheld = turn.text.strip(), _WITHHELD in turn.text or _CUT in turn.text
    ends = [*text.split(maxsplit=1)[:1], *text.rsplit(maxsplit=1)[-1:]] if not (by_redactor or is_withheld) else []
    first, last = (0 if _MASKED in word else int(_digest(word), 16) % 255 + 1 for word in ends) if ends else (0, 0)
    digest = _digest(f"{said_as(turn)} {text}")
    return SeenTurn(turn_id, digest, text.count(_MASKED) + by_redactor, is_withheld, first, last)


def fingerprint(seen: Seen) -> str:
    """The whole conversation in a short text: a digest of its turns' ids, a hyphen, and one of their words."""
    return f"{_digest(' '.join(turn.id for turn in seen))}-{_digest(' '.join(turn.digest for turn in seen))}"


def has_same_words(fingerprint: str, other: str) -> bool:
    return fingerprint.partition("-")[2] == other.partition("-")[2]


def changes_since(seen: Seen, item: Item, present: Seen) -> Changes:
    """`present` is `seen_in(item)`, or the part of it that is to be compared."""
    if seen and not seen[0].digest:
        return _changes_by_id(seen, item, present)
    # A session that an earlier release stored may have one id on several turns.
    positions: defaultdict[str, list[int]] = defaultdict(list)
    for new in reversed(range(len(present))):
        positions[present[new].id].append(new)
    same_id = {old: positions[turn.id].pop() for old, turn in enumerate(seen) if positions[turn.id]}
    # For each position in `seen`, this has the position of the same turn in `present`.
    matches = {old: new for old, new in same_id.items() if seen[old].covers(present[new])}
    if len(matches) < len(seen):
        # An agent that loops says the same many times, so the nearest matched turn before it decides first.
        _match_by_words(seen, present, matches, lambda digest, preceding: (digest, preceding))
        _match_by_words(seen, present, matches, lambda digest, preceding: digest)
    read = set(matches.values())
    changed = {old: new for old, new in same_id.items() if new not in read}
    ids = {seen[old].id: present[new].id for old, new in (changed | matches).items()}
    is_in_order = all(matches[first] < matches[second] for first, second in pairwise(sorted(matches)))
    unread = [turn.id for new, turn in enumerate(present) if new not in read]
    return Changes(ids, unread, is_same=len(matches) == len(seen) and not unread and is_in_order)


def with_present_ids(seen: Seen, changes: Changes) -> Seen:
    return tuple(replace(turn, id=changes.ids.get(turn.id, turn.id)) for turn in seen)


def _match_by_words(
    seen: Seen, present: Seen, matches: dict[int, int], key: Callable[[str, int | None], Hashable]
) -> None:
    """Add to `matches` the unmatched turns that have the same key, in their order."""

    def unmatched(turns: Seen, matched: dict[int, int]) -> Iterator[tuple[int, Hashable]]:
        preceding = None
        for position, turn in enumerate(turns):
            if position in matched:
                preceding = matched[position]
            else:
                yield position, key(turn.digest, preceding)

    waiting: defaultdict[Hashable, list[int]] = defaultdict(list)
    for new, words in reversed(list(unmatched(present, {new: new for new in matches.values()}))):
        waiting[words].append(new)
    for old, words in list(unmatched(seen, matches)):
        if waiting[words]:
            matches[old] = waiting[words].pop()


def _changes_by_id(seen: Seen, item: Item, present: Seen) -> Changes:
    """Without digests, only a run that has gained dialogue from another span is known to have changed.

    Converting the same spans with a later release may add instructions, asides and empty results, or rename a turn.
    """
    seen_ids, present_ids = {turn.id for turn in seen}, {turn.id for turn in present}
    seen_spans = {_span_of(turn_id) for turn_id in seen_ids}
    added = [
        key
        for position, turn in enumerate(item.conversation)
        if (key := turn_key(turn, position)) in present_ids and _span_of(key) not in seen_spans
        if not (turn.context or turn.aside or turn.step_type == "system" or turn.text == EMPTY_RESULT)
    ]
    # For each id that has gone, one added turn may be the same turn under a new id, so that many do not count.
    unread = added[len(seen_ids - present_ids) :]
    return Changes({key: key for key in seen_ids & present_ids}, unread, is_same=not unread, has_words=False)


def _span_of(turn_id: str) -> str:
    return turn_id.partition(":")[0]


def _digest(text: str) -> str:
    return hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=6).hexdigest()
