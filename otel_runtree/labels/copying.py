"""Gives a folder of selected runs the questions of the folder that they came from."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import msgspec
from msgspec.structs import replace

from otel_runtree.model.modes import MODES_FILE, read_modes
from otel_runtree.model.questions import QUESTIONS_FILE
from otel_runtree.storage.files import replace_file


def copy_questions(sources: Sequence[Path], target: Path) -> None:
    """Copy the questions and the failure modes, each only if the target has none. Raises OSError or ModesError."""
    for source in sources:
        if (source / QUESTIONS_FILE).is_file() and not (target / QUESTIONS_FILE).exists():
            replace_file(target / QUESTIONS_FILE, (source / QUESTIONS_FILE).read_bytes())
        if not (target / MODES_FILE).exists() and (found := read_modes(source)).modes:
            # The notes stay in the folder that has their labels.
            found.modes = [replace(mode, notes=[]) for mode in found.modes]
            replace_file(target / MODES_FILE, msgspec.json.encode(found))
