"""Decompresses a request or a file in small steps, so that a small input cannot unpack into gigabytes at once."""

from __future__ import annotations

import zlib
from collections.abc import Iterable, Iterator
from typing import Any

import zstandard

# How many compressed bytes are fed at a time. At the best ratio that each format allows, a step unpacks to 2 MiB of
# gzip or deflate, and to 8 MiB of Zstandard.
_STEP_BYTES = {"gzip": 2048, "deflate": 2048, "zstd": 256}
ENCODINGS = tuple(_STEP_BYTES)


def decompress(chunks: Iterable[bytes], encoding: str, max_zstd_window: int = 0) -> Iterator[bytes]:
    """The content of every gzip member or Zstandard frame. Raises ValueError. A window of 0 is the library's limit.

    Zstandard's stream reader would be simpler, but it takes a frame that is cut short for a whole one.
    """
    step, member = _STEP_BYTES[encoding], None
    for chunk in chunks:
        for offset in range(0, len(chunk), step):
            compressed = chunk[offset : offset + step]
            while compressed:
                member = member or _decompressor(encoding, max_zstd_window)
                try:
                    # Most small steps of Zstandard give nothing, since it unpacks only whole blocks.
                    if content := member.decompress(compressed):
                        yield content
                except (zlib.error, zstandard.ZstdError) as error:
                    raise ValueError(f"the compressed data is damaged ({error})") from None
                member, compressed = (None, member.unused_data) if member.eof else (member, b"")
    if member:
        raise ValueError("the compressed data is cut short")


def _decompressor(encoding: str, max_zstd_window: int) -> Any:
    if encoding == "zstd":
        return zstandard.ZstdDecompressor(max_window_size=max_zstd_window).decompressobj()
    # Adding 16 to the window size is zlib's way to ask for the gzip format.
    return zlib.decompressobj(zlib.MAX_WBITS + (16 if encoding == "gzip" else 0))
