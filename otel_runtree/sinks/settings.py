"""The settings of the sinks that send over a network."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, TypeAlias
from urllib.parse import unquote

from msgspec import Meta

from otel_runtree.model.settings import setting

Headers: TypeAlias = tuple[tuple[str, str], ...]
Encoding: TypeAlias = Literal["protobuf", "json"]
Compression: TypeAlias = Literal["gzip", "none"]

# A larger request is never sent, since receivers such as our own sidecar refuse it by default.
MAX_REQUEST_BYTES = 64 << 20
_HEADER_NAME = re.compile(r"[0-9a-z_.-]+")


def _header_value(given: Any) -> str:
    # The HTTP client would refuse such a value too, but with a message that quotes it.
    if not (isinstance(given, str) and given.isascii() and given.strip().isprintable()):
        raise ValueError("a header's value must be printable ASCII")
    return given.strip()


def _headers(given: Any) -> Headers:
    """Read a mapping, or the percent-encoded `name=value,name=value` of `OTEL_EXPORTER_OTLP_HEADERS`."""
    if isinstance(given, str):
        pairs = [unquote(part).partition("=") for part in given.split(",") if part.strip()]
        if not all(equals for _, equals, _ in pairs):
            raise ValueError("write name=value, with commas between headers")
        given = {name: value for name, _, value in pairs}
    if not isinstance(given, Mapping):
        raise ValueError("give a mapping, or text such as name=value,name=value")
    headers = tuple((str(name).strip().lower(), _header_value(value)) for name, value in given.items())
    if not all(_HEADER_NAME.fullmatch(name) for name, _ in headers):
        raise ValueError("a header's name may hold letters, digits, '-', '_' and '.'; write name=value")
    return headers


def _file(given: Any) -> Path:
    if not (path := Path(given)).is_file():
        raise ValueError("there is no such file")
    return path.absolute()


def _file_or_folder(given: Any) -> Path:
    return Path(given).absolute() if Path(given).is_dir() else _file(given)


@dataclass(frozen=True)
class SinkSettings:
    otlp_headers: Headers = setting((), "Headers for OTLP targets, as name=value,name=value.", _headers, secret=True)
    otlp_protocol: Encoding = setting("protobuf", "The encoding that otlp+http targets are sent.", Encoding)
    otlp_compression: Compression = setting("gzip", "The compression of OTLP requests.", Compression)
    otlp_batch_bytes: int = setting(
        4_000_000,
        "Split a trace into OTLP requests of at most this size.",
        Annotated[int, Meta(ge=1, le=MAX_REQUEST_BYTES)],
    )
    potato_api_key: str | None = setting(None, "The key of Potato's trace_ingestion.", _header_value, secret=True)
    potato_settle: float = setting(
        10.0, "Seconds for which a trace must stay unchanged before Potato gets it.", Annotated[float, Meta(ge=0)]
    )
    label_studio_token: str | None = setting(None, "A user's token for Label Studio.", _header_value, secret=True)
    label_studio_questions: Path | None = setting(
        None, "The questions file, or the folder of items whose questions a Label Studio project asks.", _file_or_folder
    )
    sink_timeout: float = setting(10.0, "Seconds to wait for a target's answer.", Annotated[float, Meta(gt=0, le=3600)])
    sink_ca: Path | None = setting(None, "Trust only this PEM file's certificates, for targets and S3 inputs.", _file)
    sink_client_cert: Path | None = setting(None, "A PEM certificate to show to targets.", _file)
    sink_client_key: Path | None = setting(None, "Its private key, unless the certificate's file holds it.", _file)
