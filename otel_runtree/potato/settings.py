"""The settings of `otel-runtree annotate`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated

from msgspec import Meta

from otel_runtree.settings import setting


@dataclass(frozen=True)
class AnnotateSettings:
    host: str = setting(
        "127.0.0.1",
        "Listen at this address. Beyond loopback, people need passwords.",
        Annotated[str, Meta(min_length=1)],
    )
    port: int = setting(8000, "Listen at this port.", Annotated[int, Meta(ge=1, le=65535)])
    annotators_per_item: int | None = setting(
        None, "Give each item to this many people. Without it, everyone gets every item.", Annotated[int, Meta(ge=1)]
    )
