"""Record a change of stage."""

from __future__ import annotations

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from otel_runtree.model.jsontext import mend_surrogates
from otel_runtree.model.settings import reject_unknown, resolve, setting
from otel_runtree.tasks.capture import Capture
from otel_runtree.tasks.events import Event, TaskError, figures_of
from otel_runtree.tasks.ledger import Ledger, LedgerSettings, open_ledger

FIRST_STAGE = "created"

# These limits are far above any real value. They catch mistakes, such as a file's content passed as a slug.
_LONGEST_NAME = 1000
_LARGEST_FIGURE = 10**15
_OVERRIDES: dict[str, Any] = {"model": str, "actor": str, "tokens_in": int, "tokens_out": int, "cost": int | float}


@dataclass(frozen=True)
class MoveSettings(LedgerSettings):
    prices: Path | None = setting(None, "A file of your own model prices.", Path)


def record(slug: str, stage: str, given: Mapping[str, Any], *, source: str, must_be_new: bool = False) -> Event:
    """Append a move to the ledger. `given` holds settings and overrides by name, with None for those left out."""
    reject_unknown({name: given[name] for name in given.keys() - _OVERRIDES.keys()}, MoveSettings)
    slug, stage, settings = checked_name("slug", slug), checked_name("stage", stage), resolve(MoveSettings, given)
    overrides = {name: _checked(name, given[name]) for name in _OVERRIDES if given.get(name) is not None}
    with open_ledger(settings, write=True) as ledger:
        last = ledger.last_event(slug)
        if last and must_be_new:
            raise TaskError(f"the task {slug!r} exists, in the stage {last.to_stage!r}; move it instead")
        captured = Capture(ledger, slug, settings.prices)
        if not (last or must_be_new):
            captured.warnings.append(f"created the task {slug!r}{_near_match(ledger, slug)}")
        captured.for_move(is_new=not last)
        figures, now = _figures(captured) | overrides, datetime.now(UTC)
        if "cost" in overrides:
            figures["unpriced_calls"] = 0
        event = Event(
            task=slug,
            from_stage=last.to_stage if last else None,
            to_stage=stage,
            time=now.isoformat(timespec="milliseconds").replace("+00:00", "Z"),
            duration_ms=_milliseconds(last.time, now) if last else None,
            source=source,
            warnings=tuple(map(mend_surrogates, dict.fromkeys(captured.warnings))),
            **figures,
        )
        ledger.append(event, captured.reading)
        with suppress(OSError):  # The working folder may have been deleted.
            ledger.set_project(slug, captured.project or project_of(Path.cwd()))
    return event


def project_of(folder: Path) -> bytes:
    """The Git working tree that holds the folder, or else the folder itself."""
    folder = folder.resolve()
    return os.fsencode(next((parent for parent in (folder, *folder.parents) if (parent / ".git").exists()), folder))


def _near_match(ledger: Ledger, slug: str) -> str:
    """The end of a message that names the task which was probably meant, if there is one."""
    known = {name.casefold(): name for name in ledger.slugs()}
    near = get_close_matches(slug.casefold(), known, n=1)
    return f"; if you meant {known[near[0]]!r}, `otel-runtree task rm` removes the new one" if near else ""


def _milliseconds(since: str, now: datetime) -> int:
    return max((now - datetime.fromisoformat(since)) // timedelta(milliseconds=1), 0)


def checked_name(what: str, text: str) -> str:
    if not text.strip() or len(text) > _LONGEST_NAME:
        raise TaskError(f"the {what} must have 1 to {_LONGEST_NAME} characters")
    return mend_surrogates(text)


def _checked(name: str, value: Any) -> Any:
    if not issubclass(type(value), _OVERRIDES[name]) or isinstance(value, bool):
        raise TypeError(f"{name} cannot be a {type(value).__name__}")
    if isinstance(value, str):
        return checked_name(name, value)
    if not 0 <= value <= _LARGEST_FIGURE:
        raise TaskError(f"{name} must be from 0 to {_LARGEST_FIGURE:.0e}, not {value}")
    return value


def _figures(captured: Capture) -> dict[str, Any]:
    names = {"actor": captured.actor, "model": captured.model}
    figures: dict[str, Any] = {field: mend_surrogates(name) for field, name in names.items() if name}
    if captured.new_usage is not None:
        figures["tokens_in"], figures["tokens_out"], figures["cost"] = figures_of(captured.new_usage)
        figures["unpriced_calls"] = sum(call.cost is None for call in captured.new_usage)
    return figures
