"""Where an engine without `state` leaves the items that a target has not taken by the end, for a later engine.

The folder is an ordinary state folder, so `forget` erases from it and `state` can name it. Its journals hold only
queued items, which are masked, and each is deleted once a later engine has taken its items over.
"""

from __future__ import annotations

import dataclasses
import hashlib
import json
import os
import re
from contextlib import closing, suppress
from pathlib import Path

from platformdirs import user_state_path

from otel_runtree.drivers.helper.config import Config
from otel_runtree.drivers.live.counts import describe_error
from otel_runtree.drivers.live.delivery import name_targets
from otel_runtree.drivers.live.folder_lock import lock_free_slot
from otel_runtree.drivers.live.journal.journal import Journal
from otel_runtree.pipeline.privacy.redact import RedactionSettings
from otel_runtree.storage import buckets
from otel_runtree.storage.files import make_private_folder


def default_backlogs() -> Path:
    return user_state_path("otel-runtree") / "backlogs"


def backlog_folder(config: Config) -> Path | None:
    """The folder of the agents that deliver to the same places and mask in the same way. None without a home folder.

    Two projects may share an address and differ only in their keys, and one must never send the other's items.
    """
    targets, sinks = sorted(_lasting_targets(config).values()), config.sinks
    endpoint = buckets.endpoint() if any(target.startswith(buckets.SCHEME) for target in targets) else ""
    keys = [sorted(sinks.otlp_headers), sinks.potato_api_key, sinks.label_studio_token]
    # Defaults are left out, so that the folder's name stays the same in a release that adds a setting.
    masking = {
        field.name: value
        for field in dataclasses.fields(RedactionSettings)
        if (value := getattr(config.items, field.name)) != field.default
    }
    identity = json.dumps([targets, endpoint, keys, masking], sort_keys=True, default=_as_text)
    with suppress(RuntimeError):
        return default_backlogs() / hashlib.sha256(identity.encode()).hexdigest()[:16]
    return None


def keep_backlogs(journal: Journal, config: Config, folder: Path) -> None:
    """Move what is still queued into a free slot of the folder, and say so. It raises nothing."""
    targets = _lasting_targets(config)
    try:
        if not (behind := targets.keys() & journal.backlogged_sinks()):
            return
        make_private_folder(folder.parent)
        slot, lock = lock_free_slot(folder)
        try:
            with closing(Journal(slot, fsync=True, counts=journal.counts, is_locked=True)) as kept:
                for name in targets:  # `forget` finds the journal by any target, also by one that is not behind.
                    kept.outbox(name)
                for name in sorted(behind):
                    items = journal.outbox(name).backlog().items
                    journal.transfer_backlog(name, kept)
                    message = f"{items} items for {name} wait in {folder}, until an agent with the same settings runs"
                    journal.counts.warn("kept", name, message, items)
        finally:
            os.close(lock)
    except Exception as error:
        journal.counts.warn("errors", "state", f"Cannot keep undelivered items in {folder}: {describe_error(error)}")


def _lasting_targets(config: Config) -> dict[str, str]:
    """By name, the targets that mean the same in another process, which an object and the standard output do not."""
    named = name_targets(config.live.targets).items()
    return {name: target for name, target in named if isinstance(target, str) and target != "-"}


def _as_text(value: object) -> str:
    """A pattern or a redactor, in a form that is the same in every process."""
    return value.pattern if isinstance(value, re.Pattern) else getattr(value, "__qualname__", type(value).__qualname__)
