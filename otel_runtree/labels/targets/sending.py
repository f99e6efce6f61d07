"""Sends evaluations to a backend, and deletes there those that were sent earlier and have been taken back since.

What went to each target is recorded in `.labels/sent-<digest>.json`, format version 1.
"""

from __future__ import annotations

import hashlib
import re
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import TypeVar

import msgspec

from otel_runtree.labels.store import STORE_FOLDER
from otel_runtree.labels.targets.evaluations import Backend, BatchRefused, Evaluation
from otel_runtree.labels.targets.langfuse import Langfuse
from otel_runtree.labels.targets.phoenix import Phoenix
from otel_runtree.model.settings import SettingError
from otel_runtree.sinks import retry
from otel_runtree.sinks.base import Refused, Unavailable
from otel_runtree.sinks.settings import SinkSettings
from otel_runtree.sinks.targets import target_name
from otel_runtree.storage.files import replace_file

T = TypeVar("T")

_VERSION = 1
_TARGET = re.compile(r"(phoenix|langfuse|otlp)\+(https?://.*|(?<=otlp\+)grpcs?://.*)")
_TRACE_ID, _SPAN_ID = re.compile(r"[0-9a-f]{32}"), re.compile(r"[0-9a-f]{16}")


class _Sent(msgspec.Struct):
    version: int
    timestamps: dict[str, datetime]
    """The timestamp under which each evaluation first went out, by its id."""


@dataclass
class Outcome:
    name: str
    sent: int = 0
    withdrawn: int = 0
    not_sent: Counter[str] = field(default_factory=Counter)
    """How many labels were not sent, by the reason."""
    failure: str | None = None
    """The error that stopped the sending, if any."""


def open_backend(target: str, settings: SinkSettings) -> Backend:
    if not (match := _TARGET.fullmatch(target)):
        raise SettingError(
            f"cannot send labels to {target_name(target)}: a target is phoenix+http://host:6006, "
            "langfuse+https://host, otlp+http://host:4318 or otlp+grpc://host:4317"
        )
    if match[1] == "otlp":
        from otel_runtree.labels.targets.otlp import OtlpLogs  # Importing gRPC is slow.

        return OtlpLogs(match[2], settings)
    return (Phoenix if match[1] == "phoenix" else Langfuse)(match[2], settings)


def send(folder: Path, origin: str, backend: Backend, evaluations: Sequence[Evaluation], is_whole: bool) -> Outcome:
    """`origin` names where the labels were read. Nothing is deleted unless `is_whole` says that all could be read."""
    digest = hashlib.blake2b(repr((backend.name, origin)).encode(), digest_size=8).hexdigest()
    path, outcome = folder / STORE_FOLDER / f"sent-{digest}.json", Outcome(backend.name)
    timestamps = _read_record(path)
    to_withdraw = timestamps.keys() - {evaluation.id for evaluation in evaluations} if is_whole else set()
    sendable = []
    for evaluation in evaluations:
        if reason := _reason_not_to_send(evaluation):
            outcome.not_sent[reason] += 1
        else:
            sendable.append(replace(evaluation, timestamp=timestamps.setdefault(evaluation.id, evaluation.timestamp)))
    # The record is written before anything is sent, so that sending again after a crash uses the same timestamps.
    _write_record(path, timestamps)
    try:
        for start in range(0, len(sendable), backend.batch_size):
            _send_batch(backend, sendable[start : start + backend.batch_size], outcome)
        for evaluation_id in sorted(to_withdraw):
            outcome.withdrawn += _with_retries(partial(backend.withdraw, evaluation_id))
            del timestamps[evaluation_id]
    except (Refused, Unavailable) as error:
        outcome.failure = str(error)
    _write_record(path, timestamps)
    return outcome


def _reason_not_to_send(evaluation: Evaluation) -> str | None:
    row = evaluation.row
    if row.replayed:
        return "the turn is replayed from an earlier trace"
    has_span = _SPAN_ID.fullmatch(row.span_id) if row.span_id else row.level == "run"
    return None if has_span and _TRACE_ID.fullmatch(row.trace_id or "") else "no OpenTelemetry span is known"


def _send_batch(backend: Backend, batch: Sequence[Evaluation], outcome: Outcome) -> None:
    """If the backend refuses the batch, send each half by itself, so that only the labels at fault are left out."""
    try:
        _with_retries(partial(backend.send, batch))
    except BatchRefused as error:
        if len(batch) == 1:
            outcome.not_sent[str(error)] += 1
        else:
            _send_batch(backend, batch[: len(batch) // 2], outcome)
            _send_batch(backend, batch[len(batch) // 2 :], outcome)
    else:
        outcome.sent += len(batch)


def _with_retries(call: Callable[[], T]) -> T:
    for attempt in range(1, retry.COMMAND_ATTEMPTS):
        try:
            return call()
        except Unavailable as error:
            time.sleep(max(retry.backoff(attempt), retry.retry_after(error)))
    return call()


def _read_record(path: Path) -> dict[str, datetime]:
    try:
        record = msgspec.json.decode(path.read_bytes(), type=_Sent)
    except FileNotFoundError:
        return {}
    except ValueError as error:
        raise SettingError(f"cannot read {path}, the record of what was sent: {error}. It can be deleted") from None
    if record.version > _VERSION:
        raise SettingError(f"{path} has version {record.version}, and this release reads {_VERSION}; upgrade")
    return record.timestamps


def _write_record(path: Path, timestamps: dict[str, datetime]) -> None:
    replace_file(path, msgspec.json.encode(_Sent(_VERSION, timestamps)))
