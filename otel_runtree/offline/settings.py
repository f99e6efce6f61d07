"""The settings that only a conversion has."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, TypeAlias

from otel_runtree.settings import setting

By: TypeAlias = Literal["trace", "session"]


@dataclass(frozen=True)
class ConvertSettings:
    by: By = setting("trace", "Make one item of each trace, or of all the traces that share a session id.", By)
