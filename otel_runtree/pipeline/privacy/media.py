"""Replaces an image or a file inside a text, as a data URI or as bare base64, by a note of its type and size."""

from __future__ import annotations

import re

from otel_runtree.dialects.message import media_placeholder

# MIME encoders break lines at 76 characters, and PHP's JSON writes a slash as `\/`.
_BASE64 = r"(?:[\w+/]{76}(?:\r?\n|(?:\\r)?\\n))*[\w+/-]*(?:\\/[\w+/]*)*={0,2}"
_NOT_PAYLOAD = ("\\r", "\\n", "\r", "\n", "\\", "=")
_DATA_URI = re.compile(
    r"data:(?P<mime>[\w.+-]{1,40}\\?/[\w.+-]{1,100})?(?:;[\w-]{1,40}(?:=[\w.%+-]{1,200})?){0,4}?"
    rf"(?:;base64,(?=[\w+/]{{4}})(?P<base64>{_BASE64})|,(?P<quoted>%[\w%.~+/:=,;'-]{{200,}}))",
    re.ASCII,
)
# Bare base64 counts as a file only if it begins with a known file signature. Other long words may be real content.
_SIGNATURES = {
    "iVBORw0KGgo": "image/png",
    "/9j/": "image/jpeg",
    "R0lGOD": "image/gif",
    "JVBERi0": "application/pdf",
    "UklGR": None,  # RIFF: WebP or WAV
}
_BARE = {start: re.compile(rf"{start}(?<![\w+/]{start})[\w+/]{{200}}{_BASE64}", re.ASCII) for start in _SIGNATURES}


def replace_media(text: str) -> str:
    if "data:" in text:
        text = _DATA_URI.sub(_data_uri_placeholder, text)
    for start, pattern in _BARE.items():
        if start in text:
            text = pattern.sub(_base64_placeholder, text)
    return text


def _data_uri_placeholder(found: re.Match[str]) -> str:
    quoted = found["quoted"]
    size = len(quoted) - 2 * quoted.count("%") if quoted else _decoded_size(found["base64"])
    return media_placeholder(found["mime"] and found["mime"].replace("\\", ""), size)


def _base64_placeholder(found: re.Match[str]) -> str:
    mime = next(mime for start, mime in _SIGNATURES.items() if found[0].startswith(start))
    return media_placeholder(mime, _decoded_size(found[0]))


def _decoded_size(encoded: str) -> int:
    for filler in _NOT_PAYLOAD:
        encoded = encoded.replace(filler, "")
    return len(encoded) * 3 // 4
