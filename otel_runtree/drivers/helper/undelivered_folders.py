"""The state folders in which agents without `state` save their undelivered items, one for each kind of agent."""

from __future__ import annotations

import dataclasses
import hashlib
import json
import os
import re
from pathlib import Path

from platformdirs import user_state_path

from otel_runtree.drivers.helper.config import Config
from otel_runtree.drivers.live.delivery import name_targets
from otel_runtree.drivers.live.folder_lock import SLOTS
from otel_runtree.drivers.live.journal.targets import queued_by_target
from otel_runtree.pipeline.privacy.redact import RedactionSettings
from otel_runtree.storage import buckets


def lasting_targets(config: Config) -> dict[str, str]:
    """By name, the targets that mean the same in another process, which an object and the standard output do not."""
    named = name_targets(config.live.targets).items()
    return {name: target for name, target in named if isinstance(target, str) and target != "-"}


def folder_for(config: Config) -> Path:
    """The folder of the agents that deliver to the same places, with the same keys, and mask in the same way.

    Two projects may share an address and differ only in their keys, and one must never send the other's items.
    """
    targets, sinks = sorted(lasting_targets(config).values()), config.sinks
    endpoint = buckets.endpoint() if any(target.startswith(buckets.SCHEME) for target in targets) else ""
    keys = [sorted(sinks.otlp_headers), sinks.potato_api_key, sinks.label_studio_token, sinks.sink_client_cert]
    # Defaults are left out, so that the folder's name stays the same in a release that adds a setting.
    masking = {
        field.name: value
        for field in dataclasses.fields(RedactionSettings)
        if (value := getattr(config.items, field.name)) != field.default
    }
    identity = [targets, endpoint, keys, masking, config.items.keep_attributes]
    return _parent() / hashlib.sha256(json.dumps(identity, sort_keys=True, default=_as_text).encode()).hexdigest()[:16]


def undelivered_folders() -> list[Path]:
    return sorted(_parent().glob("*"))


def items_waiting_in(folder: Path) -> int:
    return sum(sum(queued_by_target(slot).values()) for slot in folder.glob(SLOTS))


def _parent() -> Path:
    return user_state_path("otel-runtree") / "undelivered"


def _as_text(value: object) -> str:
    """A path, a pattern or a redactor, in a form that is the same in every process."""
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, re.Pattern):
        return f"{value.flags}:{value.pattern}"
    return f"{getattr(value, '__module__', '')}:{getattr(value, '__qualname__', type(value).__qualname__)}"
