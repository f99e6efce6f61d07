"""Stores the history that a long run replays only once.

Each model call repeats all earlier messages, so a run of 1,000 calls has gigabytes of spans but only megabytes of
different text. Texts are therefore stored as pieces. A trace's first use of a piece has its digest and its text, and
every later use has only the digest:

    call 1   '[{user},{assistant}]'          ->  (d1, '[{user},')  (d2, '{assistant}]')
    call 2   '[{user},{assistant},{tool}]'   ->  d1  (d3, '{assistant},')  (d4, '{tool}]')

A span's attribute may be many pieces, which are joined only while it is being read. Any other text is one piece, which
all its uses share. Either way a loaded trace takes about as much memory as was stored.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from hashlib import sha256
from typing import Any, cast

import zstandard
from msgspec import msgpack
from msgspec.structs import replace

from otel_runtree.drivers.live.packing import encoded
from otel_runtree.model.long_texts import LEAST_PIECE_LENGTH, LazyAttributes, TextInPieces, cut
from otel_runtree.model.span import Attributes, LogRecord, Span, TraceEntry

# The MessagePack extension that stands for a text. Its data is a list of digests and of pairs of a digest and a text.
_PIECES = 1
# A text that is shorter than this would gain little from being replaced by a digest.
_SHORTEST_SHARED = 128
# A short digest is enough, since digests are compared only within one trace.
_DIGEST_SIZE = 12

_decode_pieces = msgpack.Decoder(list[bytes | tuple[bytes, str]]).decode


class HistoryWriter:
    """Replaces the texts in one chunk. `add_digests` stores the trace's digests, and returns those that are new."""

    def __init__(self, add_digests: Callable[[Collection[bytes]], set[bytes]]) -> None:
        self._add_digests = add_digests
        self._digests: dict[str, bytes] = {}
        self._new: set[bytes] = set()

    def shared(self, entries: Sequence[TraceEntry]) -> list[TraceEntry]:
        """The entries with an extension value for each long text. They are good only for packing."""
        # The first pass only finds the pieces, so that one query can tell which of them are new.
        for entry in entries:
            self._entry(entry, self._note)
        self._new = self._add_digests(self._digests.values())
        return [self._entry(entry, self._extension) for entry in entries]

    def _note(self, pieces: Iterable[str]) -> None:
        for piece in pieces:
            if piece not in self._digests:
                self._digests[piece] = sha256(piece.encode(errors="surrogatepass")).digest()[:_DIGEST_SIZE]

    def _extension(self, pieces: Iterable[str]) -> msgpack.Ext:
        uses: list[bytes | tuple[bytes, str]] = []
        for piece in pieces:
            digest = self._digests[piece]
            uses.append((digest, piece) if digest in self._new else digest)
            self._new.discard(digest)
        return msgpack.Ext(_PIECES, encoded(uses))

    def _entry(self, entry: TraceEntry, store: Callable[[Iterable[str]], object]) -> TraceEntry:
        """Texts are visited in the order of the struct's fields, which is the order in which they are read back."""

        def whole(value: Any) -> Any:
            if type(value) is str:
                return store([value]) if len(value) >= _SHORTEST_SHARED else value
            if type(value) is dict:
                return {key: whole(inner) for key, inner in value.items()}
            return list(map(whole, value)) if type(value) is list else value

        if type(entry) is LogRecord:
            return replace(entry, body=whole(entry.body), attributes=whole(entry.attributes))
        if type(entry) is not Span:
            return entry
        attributes = {
            key: store(cut(value)) if type(value) is str and len(value) > LEAST_PIECE_LENGTH else whole(value)
            for key, value in entry.attributes.items()
        }
        events = [replace(event, attributes=whole(event.attributes)) for event in entry.events]
        return replace(entry, attributes=attributes, events=events or ())


class HistoryReader:
    """Unpacks the chunks of one trace, which it must be given in their order."""

    def __init__(self, *, joins_at_once: bool = False) -> None:
        self._pieces: dict[bytes, str] = {}
        self._joins_at_once = joins_at_once
        self._has_unjoined = False

    def unpack(self, packed: bytes) -> list[TraceEntry]:
        entries = msgpack.decode(zstandard.decompress(packed), type=list[TraceEntry], ext_hook=self.text)
        self.make_readable(entries)
        return entries

    def make_readable(self, entries: Iterable[TraceEntry]) -> None:
        """Call this on the entries that were decoded with `text`."""
        for entry in entries if self._has_unjoined else ():
            if type(entry) is Span and TextInPieces in map(type, entry.attributes.values()):
                entry.attributes = cast("Attributes", LazyAttributes(entry.attributes))

    def text(self, code: int, data: memoryview) -> str | TextInPieces:
        """The decoder's `ext_hook`."""
        pieces = []
        for use in _decode_pieces(data):
            # A piece is unknown only if its chunk was damaged, and then the trace has a warning.
            pieces.append(self._pieces.get(use, "") if isinstance(use, bytes) else self._pieces.setdefault(*use))
        if len(pieces) == 1 or self._joins_at_once:
            return "".join(pieces)
        self._has_unjoined = True
        return TextInPieces(pieces)
