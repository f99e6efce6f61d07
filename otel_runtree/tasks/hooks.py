"""What happens when a coding agent says that a session starts or ends.

The start notes the session's baseline, and the end collects what the session has used since its last move. A session
counts towards the task that moved last in it. If none did, that is the open task that moved last in its project.
"""

from __future__ import annotations

from pathlib import Path

import msgspec
from msgspec import Struct

from otel_runtree.model.settings import resolve
from otel_runtree.tasks.capture import Capture
from otel_runtree.tasks.ledger import Ledger, Reading, SessionStart, open_ledger
from otel_runtree.tasks.moves import MoveSettings, project_of
from otel_runtree.tasks.transcript import CodingAgent, SessionFile, read_new_lines

START, END = "SessionStart", "SessionEnd"

# The agent waits for its hook, so the hook soon gives up on a locked ledger. The next move collects what it missed.
_WAIT_SECONDS = 2


class _HookInput(Struct):
    hook_event_name: str
    session_id: str
    transcript_path: str | None = None
    cwd: str | None = None


def run_hook(agent: CodingAgent, hook_json: bytes, state: str | None) -> list[str]:
    """Act on the JSON that the agent gives a hook, and return any warnings."""
    given, settings = msgspec.json.decode(hook_json, type=_HookInput), resolve(MoveSettings, {"state": state})
    stated = Path(given.transcript_path or "").expanduser().absolute()
    path = stated if stated.is_file() else agent.find_session(given.session_id) or stated
    transcript, project = SessionFile(agent, given.session_id, path), project_of(Path(given.cwd or ""))
    with open_ledger(settings, write=True, wait_seconds=_WAIT_SECONDS) as ledger:
        if given.hook_event_name == START:
            return _start(ledger, transcript, project)
        return _end(ledger, transcript, project, settings.prices) if given.hook_event_name == END else []


def _start(ledger: Ledger, transcript: SessionFile, project: bytes) -> list[str]:
    agent, session_id, path = transcript
    warnings: list[str] = []
    # The hook runs again after a compaction or a resume. A new baseline then would hide the usage so far.
    if not ledger.start_of(agent.name, session_id):
        calls = read_new_lines(transcript, {}, warnings)[0] if path.is_file() else {}
        baseline = Reading.of(agent.name, session_id, path, calls)
        ledger.note_start(SessionStart(baseline, project, _open_task(ledger, project)))
    return warnings


def _end(ledger: Ledger, transcript: SessionFile, project: bytes, prices: Path | None) -> list[str]:
    key = transcript.key
    start = ledger.start_of(*key)
    task = ledger.last_reader(*key) or (start and start.task) or _open_task(ledger, project)
    if not (task and transcript.path.is_file()):
        ledger.forget_start(*key)
        return []
    capture = Capture(ledger, task, prices)
    capture.collect(transcript)
    return capture.warnings


def _open_task(ledger: Ledger, project: bytes) -> str | None:
    return next(filter(ledger.is_open, ledger.tasks_in(project)), None)
