"""The settings of an attached engine, and whether they can be given to another process."""

from __future__ import annotations

import dataclasses
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from otel_runtree.dialects.custom import Dialect
from otel_runtree.drivers.live.settings import LiveSettings, Megabytes
from otel_runtree.model.settings import ENV_PREFIX, reject_unknown, resolve, setting
from otel_runtree.pipeline.build import ItemSettings
from otel_runtree.sinks.settings import SinkSettings

IN_HELPER = "_OTEL_RUNTREE_IN_HELPER"
"""This variable is set in the helper. It may import a user's module that calls `attach()`, which then does nothing."""

_PLAIN_TYPES = str, int, float, bool, type(None), re.Pattern


@dataclass(frozen=True)
class AttachSettings(LiveSettings):
    max_spool_mb: float = setting(16_384.0, "Megabytes of spans that may wait for the engine.", Megabytes)


@dataclass(frozen=True)
class Config:
    live: AttachSettings
    items: ItemSettings
    sinks: SinkSettings
    sees_starts: bool
    given: Mapping[str, Any] = field(compare=False, repr=False)
    """The arguments, which the helper resolves again, since it must import a `module:name` for itself."""

    def can_cross(self) -> bool:
        """False if something belongs to this process: its output, a target of the user's own, or a function.

        Even a function that could be imported stays, since it may depend on what the program has set up. A redactor
        that lost its list of names would mask nothing, and nobody would know.
        """
        names = [setting.name for setting in dataclasses.fields(ItemSettings)]
        variables = [os.environ.get(ENV_PREFIX + name.upper()) for name in names]
        return "-" not in self.live.targets and _is_plain([*self.given.values(), *variables])


def resolve_config(targets: Sequence[object], given: Mapping[str, Any], *, sees_starts: bool) -> Config:
    reject_unknown(given, AttachSettings, ItemSettings, SinkSettings)
    if targets:
        more = given.get("to") or ()
        groups = [target if isinstance(target, list | tuple) else [target] for target in (*targets, more)]
        given = {**given, "to": [target for group in groups for target in group]}
    given = {name: _with_paths_as_text(value) for name, value in given.items()}
    return Config(
        resolve(AttachSettings, given), resolve(ItemSettings, given), resolve(SinkSettings, given), sees_starts, given
    )


def _with_paths_as_text(value: object) -> object:
    """A path object may be of a class that the helper lacks. The text is absolute, so it is never an address."""
    if isinstance(value, list | tuple):
        return list(map(_with_paths_as_text, value))
    return os.path.abspath(os.path.expanduser(value)) if isinstance(value, os.PathLike) else value  # noqa: PTH100, PTH111


def _is_plain(value: object) -> bool:
    if type(value) is dict:
        return _is_plain([*value, *value.values()])
    if type(value) is list:
        return all(map(_is_plain, value))
    if type(value) is Dialect:
        return not value._functions
    return type(value) in _PLAIN_TYPES and not (isinstance(value, str) and "__main__" in value)
