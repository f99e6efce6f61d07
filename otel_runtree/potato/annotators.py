"""What Potato keeps of each annotator, in `user_state.json`."""

from __future__ import annotations

import json
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from otel_runtree.jsontext import loads
from otel_runtree.potato.project import replace_file
from otel_runtree.span import Unreadable


class AnswerField(msgspec.Struct):
    schema: str
    name: str


class _State(msgspec.Struct):
    user_id: str
    current_phase_and_page: tuple[str | None, str | None] = (None, None)
    instance_id_to_label_to_value: dict[str, list[tuple[AnswerField, Any]]] = {}


@dataclass(frozen=True)
class Annotator:
    name: str
    path: Path
    locked_out: bool
    """True once the annotator has emptied the queue, after which Potato offers them no new items."""
    answers: dict[str, list[tuple[AnswerField, Any]]]
    """The stored answers, keyed by Potato's id of the item."""

    def reopen(self) -> None:
        """Undo the lock-out. Potato must not be running: it would write its own state over the change."""
        shutil.copy2(self.path, self.path.with_name("user_state.before-reopen"))
        state = loads(self.path.read_bytes())
        state["current_phase_and_page"] = ["annotation", None]
        replace_file(self.path, json.dumps(state, indent=2).encode())


def state_files(project: Path) -> list[Path]:
    # The config names the output folder, and the user may have changed it.
    return sorted(project.rglob("user_state.json"))


def read_annotators(project: Path, on_error: Callable[[Unreadable], None]) -> list[Annotator]:
    annotators = []
    for path in state_files(project):
        try:
            state = msgspec.convert(loads(path.read_bytes()), _State)
        except (OSError, ValueError) as error:
            on_error(Unreadable(str(path), f"not an annotator's state as Potato writes it: {error}"))
        else:
            locked_out = state.current_phase_and_page[0] == "done"
            annotators.append(Annotator(state.user_id, path, locked_out, state.instance_id_to_label_to_value))
    return annotators
