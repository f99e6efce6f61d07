"""The settings that decide what an item holds, and which items are kept."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeAlias

from otel_runtree.settings import setting
from otel_runtree.tree.privacy.redact import RedactionSettings
from otel_runtree.tree.select import SelectionSettings

Detail: TypeAlias = Literal["calls", "agents", "spans"]


@dataclass(frozen=True)
class ItemSettings(RedactionSettings, SelectionSettings):
    detail: Detail = setting("calls", "How much of the trace the run tree shows.", Detail)
    keep_attributes: tuple[str, ...] = setting((), "Copy attributes that match this glob into the item.", many=True)
    prices: Path | None = setting(None, "A file of your own model prices.", Path)
