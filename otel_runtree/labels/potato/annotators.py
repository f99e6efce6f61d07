"""What a start reads and changes in what Potato keeps of each annotator, in `user_state.json`."""

from __future__ import annotations

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from otel_runtree.labels.potato.state import REMOVED_MARK, state_files
from otel_runtree.model.jsontext import loads
from otel_runtree.sinks.potato.safe_copy import original
from otel_runtree.storage.files import replace_file

ANSWERS, QUEUE, POSITION = "instance_id_to_label_to_value", "instance_id_ordering", "current_instance_index"
BEFORE_REOPEN = "user_state.before-reopen"

_PHASE = "current_phase_and_page"


def prepare_annotators(project: Path, reopen: bool) -> list[str]:
    """Return the names of those for whom the study had ended, and let them back in if `reopen` is true.

    This also deletes the marks on removed runs, so that a run which has come back is offered again. Potato must not be
    running, because it would write its own state over the changes.
    """
    ended = []
    for path in state_files(project):
        # A file that is not as Potato writes it is skipped here, and reported when the labels are read.
        with suppress(ValueError, LookupError, TypeError, AttributeError):
            state = loads(path.read_bytes())
            changed = state | {ANSWERS: _without_marks(state[ANSWERS])}
            if state[_PHASE][0] == "done":
                ended.append(str(state["user_id"]))
                if reopen:
                    replace_file(path.with_name(BEFORE_REOPEN), path.read_bytes())
                    changed[_PHASE] = ["annotation", None]
            if changed != state:
                replace_file(path, json.dumps(changed, indent=2).encode())
    return ended


def open_copies(project: Path) -> set[str]:
    """Potato's ids for the copies that the annotators are on."""
    potato_ids = set()
    for path in state_files(project):
        with suppress(ValueError, LookupError, TypeError):
            state = loads(path.read_bytes())
            potato_ids.add(original(state[QUEUE][state[POSITION]]))
    return potato_ids


def _without_marks(answers: dict[str, list[Any]]) -> dict[str, list[Any]]:
    """The answers without our marks on removed runs, and without the items that had nothing but such a mark."""
    kept = {
        item_id: [answer for answer in item_answers if answer[0]["schema"] != REMOVED_MARK]
        for item_id, item_answers in answers.items()
    }
    return {item_id: item_answers for item_id, item_answers in kept.items() if item_answers or not answers[item_id]}
