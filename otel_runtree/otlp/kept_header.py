"""The first line of a file of kept spans, format version 1.

It is an OTLP request like the lines that follow, so that any reader of OTLP takes the whole file. It has no spans, and
its resource has two attributes: the version, and a `KeptHeader` as JSON text.
"""

from __future__ import annotations

import msgspec

from otel_runtree.model.finished import KeptHeader

_VERSION = 1
START = b'{"resourceSpans":[{"resource":{"attributes":[{"key":"runtree.kept_spans.version",'


def encode(header: KeptHeader) -> bytes:
    text = msgspec.json.encode(msgspec.json.encode(header).decode())
    rest = b'"value":{"intValue":"%d"}},{"key":"runtree.kept_spans.header","value":{"stringValue":%s}}]}}]}\n'
    return START + rest % (_VERSION, text)


def decode(line: bytes | bytearray) -> KeptHeader:
    """Read a line that begins with `START`, or raise ValueError."""
    try:
        attributes = msgspec.json.decode(line)["resourceSpans"][0]["resource"]["attributes"]
        if (version := int(attributes[0]["value"]["intValue"])) <= _VERSION:
            return msgspec.json.decode(attributes[1]["value"]["stringValue"], type=KeptHeader)
    except (ValueError, LookupError, TypeError) as error:
        raise ValueError(f"the header of these kept spans is damaged: {error}") from None
    raise ValueError(
        f"these kept spans have version {version}, but this release reads up to {_VERSION}; upgrade otel-runtree"
    )
