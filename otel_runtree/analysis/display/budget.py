"""Shortens a conversation to a number of characters, for a judge's prompt and for `show --max-chars`."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Sequence

# A turn that is cut to less than this says nothing, so whole turns are left out instead.
_SHORTEST_CUT = 80


def fitted(texts: Sequence[str], budget: int, overhead: int, needed: int | None = None) -> dict[int, str]:
    """The texts that are kept, by position. Each one takes `overhead` characters of the budget besides its own.

    The longest are cut first, all to the same length. If that is not enough, texts go from the middle, since a run's
    start has the task and its end the answer. The one at the position `needed` always stays.
    """
    order = sorted(range(len(texts)), key=lambda at: (at != needed, min(at, len(texts) - 1 - at)))
    kept, least = [], 0
    for position in order:
        if (least := least + overhead + min(len(texts[position]), _SHORTEST_CUT)) > budget:
            break
        kept.append(position)
    lengths, room = [len(texts[position]) for position in kept], budget - overhead * len(kept)
    limit = bisect_right(range(budget + 1), room, key=lambda limit: sum(min(size, limit) for size in lengths)) - 1
    return {position: _cut(texts[position], limit) for position in sorted(kept)}


def _cut(text: str, limit: int) -> str:
    """The start and the end of the text, since an error or a conclusion tends to stand last."""
    if len(text) <= limit:
        return text
    mark = f" [… cut from {len(text):,} characters …] "
    end = (limit - len(mark)) // 3
    return text[: limit - len(mark) - end] + mark + text[len(text) - end :]
