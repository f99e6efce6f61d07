"""The settings of an attached engine, and whether they can be given to another process."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from otel_runtree.dialects.custom import Dialect
from otel_runtree.drivers.live.settings import LiveSettings, Megabytes
from otel_runtree.model.settings import ENV_PREFIX, reject_unknown, resolve, setting
from otel_runtree.pipeline.build import ItemSettings
from otel_runtree.sinks.settings import SinkSettings

IN_HELPER = "_OTEL_RUNTREE_IN_HELPER"
"""This variable is set in the helper. It may import a user's module that calls `attach()`, which then does nothing."""

_PLAIN_TYPES = str, int, float, bool, type(None), re.Pattern
_SETTINGS_THAT_NAME_CODE = "redactor", "predicate", "dialects"

_imported_for_settings: set[str] = set()


@dataclass(frozen=True)
class AttachSettings(LiveSettings):
    max_spool_mb: float = setting(16_384.0, "Megabytes of spans that may wait for the engine.", Megabytes)


class HelperStart(NamedTuple):
    """Every helper must resolve the settings as `attach()` did, whatever the agent has changed since."""

    arguments: Mapping[str, Any]
    folder: str
    environment: Mapping[str, str]
    import_path: list[str]


@dataclass(frozen=True)
class Config:
    live: AttachSettings
    items: ItemSettings
    sinks: SinkSettings
    sees_starts: bool
    helper: HelperStart | None = field(compare=False, repr=False)
    """None if a setting belongs to this process, so that the engine has to run here."""


def resolve_config(targets: Sequence[object], given: Mapping[str, Any], *, sees_starts: bool) -> Config:
    reject_unknown(given, AttachSettings, ItemSettings, SinkSettings)
    if targets:
        more = given.get("to") or ()
        groups = [target if isinstance(target, list | tuple) else [target] for target in (*targets, more)]
        given = {**given, "to": [target for group in groups for target in group]}
    given = {name: _with_paths_as_text(value) for name, value in given.items()}
    named = _named_modules(given)
    _imported_for_settings.update(named - sys.modules.keys())
    live, items = resolve(AttachSettings, given), resolve(ItemSettings, given)
    # A function stays here, as does a module that the program has imported, since it may have been set up. A redactor
    # that lost its list of names would mask nothing, and nobody would know.
    can_cross = "-" not in live.targets and _is_plain(given) and named <= _imported_for_settings
    return Config(live, items, resolve(SinkSettings, given), sees_starts, _helper_start(given) if can_cross else None)


def _named_modules(given: Mapping[str, Any]) -> set[str]:
    """The modules of the settings that are given by name. In `a.b.c`, which has no colon, only `a` is surely one."""
    names: list[object] = []
    for name in _SETTINGS_THAT_NAME_CODE:
        value = given.get(name) or os.environ.get(ENV_PREFIX + name.upper(), "").split(",")
        names += value if isinstance(value, list) else [value]
    texts = [name.strip() for name in names if isinstance(name, str) and name.strip()]
    return {text.partition(":" if ":" in text else ".")[0] for text in texts}


def _helper_start(given: Mapping[str, Any]) -> HelperStart:
    try:
        folder = os.getcwd()  # noqa: PTH109
    except FileNotFoundError:  # It has been deleted, so no setting can depend on it.
        folder = os.sep
    # PYTHONPATH is left out, since automatic instrumentation uses it to set itself up in every Python process.
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | {IN_HELPER: "1"}
    return HelperStart(given, folder, environment, [path for path in sys.path if isinstance(path, str)])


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
    return type(value) in _PLAIN_TYPES
