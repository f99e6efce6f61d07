"""The changes that a start makes to what Potato keeps of each annotator, in `user_state.json`."""

from __future__ import annotations

import json
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

from otel_runtree.labels.potato.project import replace_file
from otel_runtree.labels.potato_store import REMOVED_MARK, state_files
from otel_runtree.model.jsontext import loads

_PHASE, _ANSWERS = "current_phase_and_page", "instance_id_to_label_to_value"


def prepare_annotators(project: Path, reopen: bool) -> list[str]:
    """Return the names of those for whom the study had ended, and let them back in if `reopen` is true.

    The marks on removed runs go too, so that a run which has come back is offered. Potato must not be running: it
    would write its own state over the changes.
    """
    ended = []
    for path in state_files(project):
        # Reading the labels names a file that is not as Potato writes it.
        with suppress(ValueError, LookupError, TypeError, AttributeError):
            state = loads(path.read_bytes())
            changed = state | {_ANSWERS: _without_marks(state[_ANSWERS])}
            if state[_PHASE][0] == "done":
                ended.append(str(state["user_id"]))
                if reopen:
                    shutil.copy2(path, path.with_name("user_state.before-reopen"))
                    changed[_PHASE] = ["annotation", None]
            if changed != state:
                replace_file(path, json.dumps(changed, indent=2).encode())
    return ended


def _without_marks(answers: dict[str, list[Any]]) -> dict[str, list[Any]]:
    kept = {item_id: [one for one in some if one[0]["schema"] != REMOVED_MARK] for item_id, some in answers.items()}
    return {item_id: some for item_id, some in kept.items() if some or not answers[item_id]}
