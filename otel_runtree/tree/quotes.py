"""Finds the turns that a text quotes, so that only what is new in it needs to be shown.

    turn 2    user      Is the ferry running today?
    turn 5    answer    Yes, it leaves at noon.
    text      Rate this reply to "Is the ferry running today?": Yes, it leaves at noon.
    shown     Rate this reply to "[shown above]": [shown above]

Turns are indexed by line, since a template may indent, cut or escape what it quotes. Each word of a text is looked up
once, so the search takes time in proportion to the text and not to the conversation.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from otel_runtree.dialects.message import without_placeholders
from otel_runtree.dialects.payload import decoded
from otel_runtree.model.item_parts import QUOTE_MARK, Turn
from otel_runtree.tree.turns import Conversation
from otel_runtree.tree.wording import has_sentence, is_distinctive, unescaped

# A line is looked up by its first few characters, and recognised by this many, so that a shortened copy is found too.
_KEY_LENGTH, _COMPARED_LENGTH = 6, 80
_WORD_START = re.compile(r"(?<![^\W_])[^\W_]")
_BULLET = re.compile(r"[\W_]*(?:\d+[.)\]] +\W*)?")
# A turn counts as quoted whole if this share of it is there, since a template may leave out its last lines.
_WHOLE_SHARE = 0.6
# More quoted turns than this make a transcript, in which a mark for each turn would only be noise.
_MOST_SEPARATE_MARKS = 3
# JSON is searched for texts this deep, which covers a plan's steps or a report's sections.
_DEEPEST_TEXT = 4


class Quote(NamedTuple):
    start: int
    end: int
    turn: Turn
    is_whole: bool


class Quoted(NamedTuple):
    """A text, with its escapes undone if that showed more of it to be quoted, and its quotes from first to last."""

    text: str
    quotes: Sequence[Quote]

    def whole_turns(self) -> list[Turn]:
        return list({id(quote.turn): quote.turn for quote in self.quotes if quote.is_whole}.values())

    def rest(self) -> str:
        """All that is not quoted."""
        starts, ends = [0, *(quote.end for quote in self.quotes)], [*(quote.start for quote in self.quotes), None]
        return "\n".join(self.text[start:end] for start, end in zip(starts, ends, strict=True))

    def shortened(self, is_left_out: Callable[[Turn], bool] = lambda _: True) -> tuple[str, list[list[str]]]:
        """The text with a mark in place of each turn that it quotes whole, and the ids of each mark's turns."""
        is_transcript = len(self.whole_turns()) > _MOST_SEPARATE_MARKS
        pieces: list[str] = []
        marks: list[dict[str, None]] = []
        at = 0
        for start, end, turn, is_whole in self.quotes:
            if not (is_whole or is_transcript) or not is_left_out(turn) or QUOTE_MARK in self.text:
                continue
            gap, turn_id = self.text[at:start], turn.turn_id or ""
            if marks and (is_transcript or turn_id in marks[-1]) and not has_sentence(gap):
                marks[-1][turn_id] = None
            else:
                pieces += [gap, QUOTE_MARK]
                marks.append({turn_id: None})
            at = end
        return "".join([*pieces, self.text[at:]]).strip(), [list(mark) for mark in marks]


class _Line(NamedTuple):
    text: str
    turn: Turn
    share: float
    """How much of its turn the line is."""


class Quotes:
    """An index of a conversation that is still being written. It catches up when it is asked."""

    def __init__(self, conversation: Conversation) -> None:
        self._conversation, self._indexed = conversation, 0
        self._lengths: dict[str, set[int]] = {}
        self._lines: dict[str, _Line] = {}

    def find(self, text: str) -> Quoted:
        turns, other_wordings = self._conversation.turns, self._conversation.other_wordings
        for turn in turns[self._indexed :]:
            if turn.step_type != "system":
                self._add(turn, without_placeholders(turn.text) if turn.step_type == "user" else turn.text)
        while other_wordings:
            self._add(*other_wordings.pop())
        self._indexed = len(turns)
        if not self._lines:
            return Quoted(text, ())
        forms = (Quoted(form, self._quotes_in(form)) for form in dict.fromkeys((text, unescaped(text))))
        return max(forms, key=lambda form: sum(quote.end - quote.start for quote in form.quotes))

    def _add(self, turn: Turn, wording: str) -> None:
        data = turn.arguments if turn.step_type == "action" else decoded(wording)
        for texts in ([wording], [] if type(data) is str else list(texts_in(data))):
            lines = [_bare(line) for text in texts for line in text.splitlines()]
            lines = [line for line in lines if len(line) >= _KEY_LENGTH and is_distinctive(line)]
            # An argument is not the call, and one short value is not the object that holds it.
            size = max(sum(map(len, lines)), len(wording) * (1 if turn.step_type == "action" else _WHOLE_SHARE))
            for line in lines:
                key = line[:_COMPARED_LENGTH]
                self._lengths.setdefault(key[:_KEY_LENGTH], set()).add(len(key))
                if key not in self._lines or self._lines[key].share < len(line) / size:
                    self._lines[key] = _Line(line, turn, len(line) / size)

    def _quotes_in(self, text: str) -> list[Quote]:
        found: list[tuple[int, int, _Line]] = []
        for word in _WORD_START.finditer(text):
            start = word.start()
            if not (found and start < found[-1][1]) and (line := self._line_at(text, start)):
                is_complete = text.startswith(line.text, start)
                found.append(
                    (start, start + (len(line.text) if is_complete else _shared(line.text, text, start)), line)
                )
        shares: dict[int, float] = defaultdict(float)
        for start, end, line in {id(line): (start, end, line) for start, end, line in found}.values():
            shares[id(line.turn)] += line.share * (end - start) / len(line.text)
        quotes: list[Quote] = []
        for start, end, line in found:
            turn, floor = line.turn, quotes[-1].end if quotes else 0
            # An exact copy also takes in the short lines and the marks around its lines.
            opening = start - turn.text.find(line.text)
            if floor <= opening <= start and text.startswith(turn.text, opening):
                quotes.append(Quote(opening, opening + len(turn.text), turn, True))
            elif start >= floor:
                quotes.append(Quote(start, end, turn, shares[id(turn)] >= _WHOLE_SHARE))
        return quotes

    def _line_at(self, text: str, start: int) -> _Line | None:
        lengths = self._lengths.get(text[start : start + _KEY_LENGTH])
        lines = (self._lines.get(text[start : start + length]) for length in sorted(lengths or (), reverse=True))
        return next(filter(None, lines), None) if lengths else None


def _shared(line: str, text: str, start: int) -> int:
    """How many characters of a line the text has from `start` on."""
    pairs = enumerate(zip(line, text[start : start + len(line)], strict=False))
    return next((at for at, (own, given) in pairs if own != given), min(len(line), len(text) - start))


def _bare(line: str) -> str:
    """A line without the marks of a list, which a template may change."""
    return _BULLET.sub("", line, count=1).rstrip()


def texts_in(value: Any, depth: int = 0) -> Iterator[str]:
    if type(value) is str:
        yield value
    elif depth < _DEEPEST_TEXT and isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from texts_in(inner, depth + 1)
