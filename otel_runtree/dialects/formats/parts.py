"""What a provider's message format declares, and the parts that its readers return."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

from msgspec import Struct

from otel_runtree.dialects.message import Call, Role, media_placeholder
from otel_runtree.dialects.values import dig, text_or_none
from otel_runtree.model.item_parts import Usage
from otel_runtree.model.jsontext import first

Json: TypeAlias = dict[str, Any]


class Reasoning(Struct, gc=False):
    text: Any


class Result(Struct, gc=False):
    value: Any
    call_id: Any = None
    tool_name: Any = None
    failed: bool = False
    is_wrapped: bool = False
    """True if the format demands an object, so that a lone `result` or `output` key is its own and not the tool's."""


Part: TypeAlias = str | Reasoning | Call | Result | None
PartReader: TypeAlias = Callable[[Json], Part]


class MessageFormat(NamedTuple):
    typed_parts: Mapping[str, PartReader] = {}
    """Readers for content parts, by the part's `type`."""
    keyed_parts: Mapping[str, PartReader] = {}
    """Readers for parts that are an object under a key that names their type. They are given that object."""
    roles: Mapping[str, Role] = {}
    usage: Callable[[Json], Usage | None] | None = None
    """Reads the provider's usage object, or returns None for another provider's."""
    as_standard: Callable[[Json], list[Json] | None] | None = None
    """Rewrites a message that has parts and no role as OpenTelemetry's messages, or returns None for another format."""
    thinking_only_in_total: tuple[str, ...] = ()
    """Words in the names of the models whose thinking the provider counts beside the output, and in the total."""


def call(name: Any, arguments: Any, call_id: Any) -> Call:
    return Call(name if type(name) is str else "", arguments, call_id or None if type(call_id) is str else None)


def plain_text(part: Json) -> Part:
    text = part.get("text") or part.get("content")
    return text if type(text) is str else None


def reasoning(part: Json) -> Part:
    return Reasoning(first(part, "text", "content", "thinking", "reasoning", "summary"))


def media(kind: str) -> PartReader:
    """A reader for an image, a sound or a file, which providers wrap in much the same way."""

    def read(part: Json) -> Part:
        mime = None
        data: Any = part
        while type(data) is dict:
            mime = text_or_none(first(data, "mime_type", "mimeType", "media_type", "mediaType")) or mime
            data = first(data, *_MEDIA_KEYS)
        if isinstance(data, str) and data.startswith("["):
            # Our own export has replaced it already, but knew no type for bare bytes.
            return data.replace("[file,", f"[{mime or text_or_none(part.get('modality')) or kind},", 1)
        if isinstance(data, str) and data.startswith("data:"):
            header, _, data = data.partition(",")
            mime = header[5:].partition(";")[0] or mime
        elif isinstance(data, str) and "://" in data[:16]:
            return f"[{mime or kind}: {data}]"
        if data is None and (
            file_id := text_or_none(
                part.get("file_id") or dig(part, "file", "file_id") or dig(part, "source", "file_id")
            )
        ):
            return f"[{mime or text_or_none(part.get('modality')) or kind}: {file_id}]"
        size = len(data) if isinstance(data, bytes) else len(data.rstrip("=")) * 3 // 4 if type(data) is str else None
        return media_placeholder(mime, size, text_or_none(part.get("modality")) or kind)

    return read


_MEDIA_KEYS = (
    *("source", "image_url", "image", "input_audio", "audio", "file"),
    *("url", "uri", "file_uri", "fileUri", "file_url", "data", "file_data", "base64", "bytes", "content"),
)
