"""Brings a backend up to date: sends the evaluations that are new or changed, and deletes those that were taken back.

Whatever is about to be done is first recorded as unsure, so that after a crash it is done again under the same ids.
"""

from __future__ import annotations

import hashlib
import math
import re
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from typing import TypeVar

from filelock import FileLock, Timeout
from msgspec.structs import replace

from otel_runtree.labels.store import STORE_FOLDER, store_time
from otel_runtree.labels.targets.evaluations import Backend, Delivery, Evaluation, NotTaken
from otel_runtree.labels.targets.langfuse import Langfuse
from otel_runtree.labels.targets.phoenix import Phoenix
from otel_runtree.labels.targets.sent import Entry, SentRecord, unsure
from otel_runtree.model.settings import SettingError
from otel_runtree.sinks import retry
from otel_runtree.sinks.base import Refused, Unavailable
from otel_runtree.sinks.settings import SinkSettings
from otel_runtree.sinks.targets import target_name
from otel_runtree.storage.files import make_folder_beside_items

T = TypeVar("T")

_TARGET = re.compile(r"(phoenix|langfuse|otlp)\+(https?://.*|(?<=otlp\+)grpcs?://.*)")
# A limit for each minute is worth waiting for. A longer wait means that a quota for the hour or the day is spent.
_LONGEST_WAIT_SECONDS = 120


@dataclass
class Outcome:
    name: str
    sent: int = 0
    unchanged: int = 0
    withdrawn: int = 0
    not_sent: Counter[str] = field(default_factory=Counter)
    """How many labels were not sent, by the reason."""
    not_deleted: Counter[str] = field(default_factory=Counter)
    """How many that were taken back are still in the backend, by the reason."""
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


def send(
    folder: Path,
    origin: str,
    backend: Backend,
    evaluations: Sequence[Evaluation],
    on_notice: Callable[[str], object],
    *,
    is_whole: bool,
    resend: bool,
) -> Outcome:
    """`origin` names where the labels were read. Nothing is withdrawn unless `is_whole` says that all could be read."""
    digest = hashlib.blake2b(repr((backend.name, origin)).encode(), digest_size=8).hexdigest()
    path = folder / STORE_FOLDER / f"sent-{digest}.json"
    make_folder_beside_items(path.parent)
    try:
        with FileLock(path.with_suffix(".lock"), timeout=0):
            return _Sender(backend, path, on_notice).run(evaluations, is_whole=is_whole, resend=resend)
    except (Refused, Unavailable) as error:
        return Outcome(backend.name, failure=str(error))
    except Timeout:
        return Outcome(backend.name, failure=f"another command is sending the labels in {folder} to {backend.name}")


class _Sender:
    def __init__(self, backend: Backend, path: Path, on_notice: Callable[[str], object]) -> None:
        self._backend, self._on_notice = backend, on_notice
        self._planned: dict[str, Entry] = {}
        """The entries that are still to be sent or withdrawn. Each enters the record when its turn comes."""
        self._record = SentRecord(path, self._with_retries(backend.account))
        self._entries, self._delete_again = self._record.account.entries, self._record.account.delete_again
        self._outcome = Outcome(backend.name)

    def run(self, evaluations: Sequence[Evaluation], *, is_whole: bool, resend: bool) -> Outcome:
        if resend:
            self._entries.update({key: unsure(entry) for key, entry in self._entries.items()})
        deliveries = list(self._plan(evaluations))
        if doubt := self._backend.doubt([delivery.evaluation for delivery in deliveries]):
            self._on_notice(doubt)
        gone = self._entries.keys() - {evaluation.id for evaluation in evaluations} if is_whole else ()
        taken_back = [key for key in sorted(gone) if self._entries[key].state != "withdrawn"]
        self._planned |= {key: unsure(self._entries[key]) for key in taken_back}
        # What needs a deletion comes last, since deletions may have a far smaller quota. Of that, what was taken
        # back goes first, since a label that only moves is still right.
        plain = [delivery for delivery in deliveries if not self._planned[delivery.evaluation.id].obsolete]
        replacing = [delivery for delivery in deliveries if self._planned[delivery.evaluation.id].obsolete]
        self._record.write(self._planned)
        try:
            for start in range(0, len(plain), self._backend.batch_size):
                self._send(plain[start : start + self._backend.batch_size])
            for key in taken_back:
                self._withdraw(key)
            for delivery in replacing:
                self._replace(delivery)
            self._repeat_deletions()
        except (Refused, Unavailable) as error:
            left = f"; the same command will do the {len(self._planned)} change(s) that are left"
            self._outcome.failure = f"{error}{left if self._planned else ''}"
        finally:
            self._record.write()
        if taken_back and not self._backend.deletes:
            self._on_notice(f"{len(taken_back)} answer(s) were taken back, but {self._backend.name} cannot delete any")
        return self._outcome

    def _plan(self, evaluations: Iterable[Evaluation]) -> Iterator[Delivery]:
        for evaluation in evaluations:
            earlier = self._entries.get(evaluation.id)
            # A label that was withdrawn as stale looks fresh again once its item is deleted.
            if earlier and earlier.state == "withdrawn" and not (evaluation.traced or _is_newer(evaluation, earlier)):
                continue
            try:
                entry = self._next_entry(evaluation, earlier)
            except NotTaken as error:
                self._outcome.not_sent[str(error)] += 1
                continue
            if entry.state == "sent":
                self._outcome.unchanged += 1
            else:
                self._planned[evaluation.id] = entry
                yield Delivery(evaluation, entry.remote_id, entry.place or {}, entry.timestamp)

    def _next_entry(self, evaluation: Evaluation, earlier: Entry | None) -> Entry:
        backend, content, row = self._backend, evaluation.content, evaluation.row
        if row.replayed:
            raise NotTaken("the turn is replayed from an earlier trace")
        # Only the item knows the original ids and the environment, so once it is gone the label stays where it is.
        place = earlier.place if earlier and earlier.place and not evaluation.traced else backend.place(evaluation)
        now = datetime.now(UTC)
        entry = Entry(
            remote_id=backend.remote_id(evaluation, earlier.remote_id if earlier else None, None),
            timestamp=earlier.timestamp if earlier else evaluation.timestamp,
            sent_at=now,
            created_at=now,
            place=place,
            content=content,
            state="unsure",
        )
        if earlier is None or earlier.state == "withdrawn":
            return entry
        if earlier.content:
            has_moved, has_changed = earlier.place != place, earlier.content != content
        else:
            # Version 1 of the record is from a release that placed a label by its row alone.
            has_moved, has_changed = True, _is_newer(evaluation, earlier)
            with suppress(NotTaken):
                has_moved = backend.place(replace(evaluation, traced=None)) != place
        created_at = earlier.created_at or earlier.timestamp
        if not (has_moved or has_changed) and (earlier.state == "sent" or backend.can_repeat(created_at)):
            return replace(earlier, place=place, content=content)
        if not has_moved and backend.remote_id(evaluation, earlier.remote_id, created_at) == earlier.remote_id:
            entry = replace(entry, remote_id=earlier.remote_id, created_at=created_at)
        is_left_behind = backend.deletes and (has_moved or entry.remote_id != earlier.remote_id)
        obsolete = dict.fromkeys([*earlier.obsolete, *([earlier.remote_id] if is_left_behind else ())])
        return replace(entry, obsolete=tuple(obsolete), sent_at=earlier.sent_at if obsolete else entry.sent_at)

    def _send(self, batch: Sequence[Delivery]) -> None:
        """If the backend refuses the batch, send each half by itself, so that only the labels at fault are left out."""
        keys = [delivery.evaluation.id for delivery in batch]
        earlier = {key: self._entries[key] for key in keys if key in self._entries}
        self._entries |= {key: self._planned[key] for key in keys}
        try:
            self._with_retries(partial(self._backend.send, batch))
        except NotTaken as error:
            for key in keys:
                del self._entries[key]
            self._entries |= {key: unsure(entry) for key, entry in earlier.items()}
            if len(batch) > 1:
                self._send(batch[: len(batch) // 2])
                self._send(batch[len(batch) // 2 :])
            else:
                self._outcome.not_sent[str(error)] += 1
                del self._planned[keys[0]]
        else:
            now = datetime.now(UTC)
            self._entries |= {key: replace(self._planned.pop(key), state="sent", sent_at=now) for key in keys}
            self._outcome.sent += len(batch)

    def _replace(self, delivery: Delivery) -> None:
        """The earlier answer is deleted first, so that stopping in between never leaves both."""
        key = delivery.evaluation.id
        entry = self._entries[key] = self._planned[key]
        try:
            self._delete(entry.obsolete, entry.sent_at)
        except NotTaken as error:
            self._outcome.not_sent[f"the earlier answer could not be deleted: {error}"] += 1
            del self._planned[key]
        else:
            self._entries[key] = self._planned[key] = replace(entry, obsolete=())
            self._send([delivery])

    def _withdraw(self, key: str) -> None:
        entry = self._entries[key] = self._planned[key]
        try:
            if self._backend.deletes:
                self._delete(dict.fromkeys([*entry.obsolete, entry.remote_id]), entry.sent_at)
                self._outcome.withdrawn += 1
        except NotTaken as error:
            self._outcome.not_deleted[str(error)] += 1
        else:
            self._entries[key] = replace(entry, state="withdrawn", obsolete=(), place=None, content=None)
        del self._planned[key]

    def _delete(self, remote_ids: Iterable[str], sent_at: datetime) -> None:
        stored_by = sent_at + timedelta(seconds=self._backend.queue_seconds)
        for remote_id in remote_ids:
            self._with_retries(partial(self._backend.delete, remote_id))
            if self._backend.queue_seconds and datetime.now(UTC) < stored_by:
                self._delete_again[remote_id] = stored_by

    def _repeat_deletions(self) -> None:
        for remote_id, due in list(self._delete_again.items()):
            if due <= datetime.now(UTC):
                self._with_retries(partial(self._backend.delete, remote_id))
                del self._delete_again[remote_id]

    def _with_retries(self, call: Callable[[], T]) -> T:
        for attempt in range(1, retry.COMMAND_ATTEMPTS):
            try:
                return call()
            except Unavailable as error:
                asked = error.retry_after or 0
                if asked > _LONGEST_WAIT_SECONDS:
                    raise Refused(
                        f"a quota is spent, and the next request is allowed in {math.ceil(asked / 60)} minutes or "
                        f"more ({error})"
                    ) from None
                if asked:
                    self._on_notice(
                        f"waiting {math.ceil(asked)} s for the rate limit of {self._backend.name}, with "
                        f"{len(self._planned)} change(s) left; it is safe to stop and run the command again"
                    )
                time.sleep(max(retry.backoff(attempt), asked))
        return call()


def _is_newer(evaluation: Evaluation, earlier: Entry) -> bool:
    """True if the answer may have been given after the entry was sent."""
    return not evaluation.row.time or evaluation.row.time > store_time(earlier.sent_at)
