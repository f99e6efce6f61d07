"""The hooks and instructions that `task hooks` adds to a project's files, and takes out again."""

from __future__ import annotations

import json
import re
import shlex
import shutil
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from otel_runtree.storage.files import open_output
from otel_runtree.tasks.events import TaskError
from otel_runtree.tasks.hooks import END, START
from otel_runtree.tasks.json_edits import with_member, without_member


class _AgentFiles(NamedTuple):
    settings: str
    instructions: str
    timeout_seconds: int
    note: str = ""


_FILES = {
    "claude-code": _AgentFiles(".claude/settings.json", "CLAUDE.md", 10),
    # Codex allows a hook at the end of a session no more than three seconds.
    "codex": _AgentFiles(
        ".codex/hooks.json", "AGENTS.md", 3, "Codex runs new hooks once you have trusted them in /hooks."
    ),
}
# This does not match a command line in which the user has joined our command to another, so that line is left alone.
# A quoted path may hold any character.
_ONE_COMMAND = r"(?:'[^']*'|\"[^\"]*\"|[^'\";&|\n])*"
_OUR_COMMAND = re.compile(rf"(?=.*otel[-_]runtree'? task hook ){_ONE_COMMAND}(?:\|\| true)?")
_BEGIN, _FINISH = "<!-- otel-runtree task hooks -->", "<!-- /otel-runtree task hooks -->"
# If the user deleted a block's closing mark, its opening mark must not pair with a later one across the user's lines.
_OUR_LINES = re.compile(rf"(\r?\n)?{_BEGIN}(?:(?!{_BEGIN}).)*?{_FINISH}(\r?\n)?", re.DOTALL)
# A settings file that `--install` created is left with this text once the hooks are removed.
_EMPTIED = "{\n  \n}\n"


class ProjectSetup:
    def __init__(self, project: Path, agents: Sequence[str], state: str | None) -> None:
        self._project = project
        in_use = [
            agent
            for agent, files in _FILES.items()
            if (project / files.settings).parent.is_dir() or (project / files.instructions).exists()
        ]
        self._agents = list(agents) or in_use or ["claude-code"]
        on_path = shutil.which("otel-runtree")
        self._program = "otel-runtree" if on_path else shlex.join([sys.executable, "-m", "otel_runtree"])
        self._flags = f" --state {shlex.quote(str(Path(state).expanduser().absolute()))}" if state else ""

    def preview(self) -> str:
        parts = []
        for agent in self._agents:
            parts.append(f"For {_FILES[agent].settings}:\n\n{self._with_hooks(agent, '')}")
            parts.append(f"For {_FILES[agent].instructions}:\n\n{self._with_instructions('')}")
        return "\n".join([*parts, "Nothing was changed. --install adds these to the project in this folder."])

    def install(self) -> str:
        changes = self._edit(self._with_hooks, self._with_instructions, "Added to")
        notes = filter(None, (_FILES[agent].note for agent in self._agents))
        return "\n".join([*changes, *notes] if changes else ["The hooks are installed already."])

    def uninstall(self) -> str:
        changes = self._edit(lambda _, text: _without_hooks(text), _without_instructions, "Removed from")
        return "\n".join(changes or ["No hooks are installed here."])

    def _edit(self, settings: Callable[[str, str], str], instructions: Callable[[str], str], verb: str) -> list[str]:
        """Every file is read, checked and written anew before the first is replaced."""
        edits: dict[str, Callable[[str], str]] = {}
        for agent in self._agents:
            edits |= {_FILES[agent].settings: partial(settings, agent), _FILES[agent].instructions: instructions}
        changed, name = {}, ""
        try:
            for name, edit in edits.items():
                before = _read(self._project / name)
                if (after := edit(before)) != before:
                    changed[name] = after
            emptied = [name for name, text in changed.items() if not (text or (self._project / name).is_symlink())]
            with ExitStack() as stack:
                for name in (name for name in changed if name not in emptied):
                    file = stack.enter_context(open_output(self._project / name))
                    file.write(changed[name].encode(errors="surrogateescape"))
                    file.flush()
            for name in emptied:
                _delete(self._project / name)
        except (OSError, ValueError, RecursionError) as error:
            raise TaskError(f"cannot change {name}: {getattr(error, 'strerror', None) or error}") from error
        return [f"{verb} {name}" for name in changed]

    def _with_hooks(self, agent: str, text: str) -> str:
        # The agent must go on even where the program is missing, as on a colleague's machine.
        command = f"{self._program} task hook {agent}{self._flags} || true"
        group = {"hooks": [{"type": "command", "command": command, "timeout": _FILES[agent].timeout_seconds}]}
        if text.strip() and all(group in _hooks_in(text).get(event, ()) for event in (START, END)):
            return text
        if not (text := _without_hooks(text)).strip():
            return json.dumps({"hooks": {START: [group], END: [group]}}, indent=2) + "\n"
        if "hooks" not in _parsed(text):
            return with_member(text, [], "hooks", {START: [group], END: [group]})
        for event in (START, END):
            if event in _hooks_in(text):
                text = with_member(text, ["hooks", event], None, group)
            else:
                text = with_member(text, ["hooks"], event, [group])
        return text

    def _with_instructions(self, text: str) -> str:
        task, flags, newline = f"{self._program} task", self._flags, "\r\n" if "\r\n" in text else "\n"
        lines = (
            _BEGIN,
            f"- When you begin a task, run `{task} create SLUG plan{flags}`, unless `{task} list{flags}` has it.",
            f"- When its stage changes, as to build, test or review, run `{task} move SLUG STAGE{flags}`.",
            f"- When it is finished, run `{task} move SLUG done{flags}`.",
            _FINISH,
        )
        block = newline.join(lines) + newline
        if found := _OUR_LINES.search(text):
            return text[: found.start()] + (found[1] or "") + block + text[found.end() :]
        return text + newline + block if text else block


def _without_instructions(text: str) -> str:
    # The line break before the block stays if it is all that separates the user's lines around it.
    def separator(found: re.Match[str]) -> str:
        is_between = found.end() < len(text) and not text[: found.start()].endswith("\n")
        return (found[1] or "") if is_between else ""

    return _OUR_LINES.sub(separator, text)


def _without_hooks(text: str) -> str:
    while text.strip() and (path := _first_of_ours(text)):
        text = without_member(text, path)
    return "" if text == _EMPTIED else text


def _first_of_ours(text: str) -> list[str | int] | None:
    """The JSON path to one of our hooks, or to the largest container around it that holds nothing else."""
    events = _hooks_in(text)
    for event in (START, END):
        for position, group in enumerate(events.get(event, ())):
            handlers = group.get("hooks") if isinstance(group, dict) else None
            for index, handler in enumerate(handlers if isinstance(handlers, list) else ()):
                if isinstance(handler, dict) and _OUR_COMMAND.fullmatch(str(handler.get("command"))):
                    if len(group["hooks"]) > 1:
                        return ["hooks", event, position, "hooks", index]
                    if len(events[event]) > 1:
                        return ["hooks", event, position]
                    return ["hooks", event] if len(events) > 1 else ["hooks"]
    return None


def _hooks_in(text: str) -> dict[str, Any]:
    events = _parsed(text).get("hooks", {})
    if not isinstance(events, dict) or not all(isinstance(events.get(event, []), list) for event in (START, END)):
        raise ValueError('its "hooks" is not an object of lists')
    return events


def _parsed(text: str) -> dict[str, Any]:
    try:
        settings = json.loads(text.removeprefix("\N{BYTE ORDER MARK}"))
    except ValueError as error:
        raise ValueError(f"it is not valid JSON ({error})") from error
    if not isinstance(settings, dict):
        raise ValueError("it is not a JSON object")
    return settings


def _read(path: Path) -> str:
    text = path.read_bytes().decode(errors="surrogateescape") if path.exists() else ""
    if "\0" in text:
        raise ValueError("it is not UTF-8 text")
    return text


def _delete(path: Path) -> None:
    """Delete a file that held only our text, and the settings' folder if that is then empty."""
    path.unlink()
    if path.suffix == ".json" and not any(path.parent.iterdir()):
        path.parent.rmdir()
