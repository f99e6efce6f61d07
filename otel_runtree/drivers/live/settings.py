"""When a trace counts as finished, and how much may wait. The sidecar changes some of the defaults."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, cast

from msgspec import Meta

from otel_runtree.model.settings import setting
from otel_runtree.sinks.base import Sink
from otel_runtree.sinks.targets import KEEP_SPANS_HELP, target_name

Seconds = Annotated[float, Meta(ge=0, le=1e9)]
Megabytes = Annotated[float, Meta(gt=0, le=1e9)]
Count = Annotated[int, Meta(ge=1)]

MB = 1 << 20
DEFAULT_TARGET = "runs/"


def _target(given: Any) -> Sink | str:
    """Pin a path to the current working directory, since it may be opened again later."""
    if isinstance(given, str | os.PathLike) and os.fspath(given).strip() and Path(target_name(given)).is_absolute():
        return target_name(given)
    return cast("Sink | str", given)


def _folder(given: Any) -> Path:
    return Path(given).expanduser().absolute()


@dataclass(frozen=True)
class LiveSettings:
    to: tuple[Sink | str, ...] = setting(
        (), f"Where items go; repeat for several.  [default: {DEFAULT_TARGET}]", _target, many=True, secret=True
    )
    keep_spans: bool = setting(False, KEEP_SPANS_HELP, bool)
    state: Path | None = setting(None, "The folder of the journal.", _folder)
    fsync: bool = setting(False, "Sync every commit of the journal, so that it also survives a power cut.", bool)
    grace: float = setting(0.05, "Seconds to wait once the root has arrived and nothing is missing.", Seconds)
    gap_wait: float = setting(0.5, "Seconds to wait when the top span has arrived but a span is missing.", Seconds)
    idle_timeout: float = setting(300.0, "Seconds of quiet after which a trace with no root is written.", Seconds)
    max_age: float = setting(3600.0, "Seconds after which even a busy trace is written as it stands.", Seconds)
    max_spans: int = setting(100_000, "Spans in one item; the rest goes into another.", Count)
    max_trace_mb: float = setting(256.0, "The same limit, in megabytes as they are stored.", Megabytes)
    max_open_traces: int = setting(200_000, "Past this many open traces, the oldest is written early.", Count)
    max_open_mb: float = setting(10_240.0, "The same limit, in megabytes of spans.", Megabytes)
    retention: float = setting(600.0, "Seconds for which a late span revises a written item.", Seconds)
    retention_mb: float = setting(1024.0, "Megabytes of written traces to keep for that.", Megabytes)
    unfinished_retention: float = setting(604_800.0, "The same in seconds, for a run that has not ended.", Seconds)
    unfinished_mb: float = setting(4096.0, "Megabytes of such runs to keep.", Megabytes)
    max_backlog_mb: float = setting(1024.0, "Megabytes of items that may wait for one target.", Megabytes)
    shutdown_timeout: float = setting(10.0, "Seconds to spend on delivery when stopping.", Seconds)

    @property
    def targets(self) -> tuple[Sink | str, ...]:
        return self.to or (_target(DEFAULT_TARGET),)
