"""What the file of cases, the spans of a run that plays one, and `diff` agree on."""

from __future__ import annotations

import hashlib
import unicodedata
from collections.abc import Iterable

CASES_VERSION = 1
CASE_ID_ATTRIBUTE = "runtree.case.id"
ATTEMPT_ATTRIBUTE = "runtree.case.attempt"
"""Its value is new for each `with case:`. It tells the traces of one chat from repeats of the case."""


def words_digest(text: str) -> bytes:
    """Texts that differ only in their spacing, or in how an accent is encoded, have the same digest."""
    words = unicodedata.normalize("NFC", " ".join(text.split()))
    return hashlib.blake2b(words.encode(errors="surrogatepass"), digest_size=8).digest()


def derived_case_id(message_digests: Iterable[bytes]) -> str:
    """The id of a case that was given none. It depends only on what the user said, so every export agrees."""
    return f"case-{hashlib.blake2b(b''.join(message_digests), digest_size=6).hexdigest()}"
