"""Joins an ATIF trajectory with the files in which its run goes on. Each names the next by a reference."""

from __future__ import annotations

import os
import re
from functools import partial
from pathlib import Path

from otel_runtree.model.jsontext import Row, describe
from otel_runtree.otlp import json_values
from otel_runtree.otlp.fields import as_list, as_object, objects_in
from otel_runtree.sources.streams import CHUNK_BYTES, Content

_REFERENCE = "continued_trajectory_ref"


def continuations_of(raw: Row, path: Path | None) -> tuple[list[Row], str | None]:
    """The later parts of the trajectory in the file `path`, and why the next could not be read, if there is one."""
    parts: list[Row] = []
    seen = {os.path.realpath(path)} if path else set()
    while reference := (parts[-1] if parts else raw).get(_REFERENCE):
        try:
            path = _file_named(str(reference), path)
            if (real_path := os.path.realpath(path)) in seen:
                # A cycle of parts has no first one, so each stays an item of its own.
                return [], f"{describe(reference)}, which leads back to an earlier part"
            seen.add(real_path)
            parts.append(_trajectory_in(path))
        except (OSError, ValueError) as error:
            return parts, f"{describe(reference)}, which was not read: {getattr(error, 'strerror', None) or error}"
    return parts, None


def joined(parts: list[Row]) -> Row:
    """One trajectory with the steps of all. The last part's totals and error are those of the whole run."""
    steps = list(as_list(parts[0].get("steps")))
    for part in parts[1:]:
        said = {repr(as_object(step).get("message")) for step in steps}
        for step in objects_in(part["steps"]):
            if not step.get("is_copied_context"):
                steps.append(step | {"model_name": step.get("model_name") or part["agent"].get("model_name")})
            elif repr(step.get("message")) not in said:
                # This is the hand-over that replaces the history, and neither the user's words nor a new reply.
                steps.append({"source": "system", "message": step.get("message")})
    return parts[0] | {
        "steps": steps,
        "subagent_trajectories": [child for part in parts for child in as_list(part.get("subagent_trajectories"))],
        "final_metrics": next((part["final_metrics"] for part in reversed(parts) if part.get("final_metrics")), None),
        "extra": as_object(parts[0].get("extra")) | {"error": as_object(parts[-1].get("extra")).get("error")},
    }


def _file_named(reference: str, path: Path | None) -> Path:
    """Raises ValueError. A reference is another program's text, so it must not lead out of its own file's folder."""
    if path is None:
        raise ValueError("the standard input has no folder")
    # Files that were gathered from many runs have a prefix, as in `run-1.trajectory.json`, and may be compressed.
    renamed = re.match(rf"(.*[._-]){re.escape(reference.partition('.')[0])}\.", path.name)
    # The reference gets that prefix too, since a file without it would belong to another run.
    name = renamed[1] + reference if renamed and not reference.startswith(renamed[1]) else reference
    for file in (path.parent / (name + ending) for ending in ("", ".gz", ".zst")):
        if not Path(os.path.realpath(file)).is_relative_to(os.path.realpath(path.parent)):
            raise ValueError("it is outside this file's folder")
        if file.is_file():
            return file
    raise ValueError("it is not beside this file" + (f" as {describe(name)}" if name != reference else ""))


def _trajectory_in(path: Path) -> Row:
    with path.open("rb") as file:
        raw = as_object(json_values.parse(Content(iter(partial(file.read, CHUNK_BYTES), b"")).read_whole()))
    steps = raw.get("steps")
    if not (isinstance(raw.get("agent"), dict) and isinstance(steps, list)):
        raise ValueError("it is not a trajectory")
    if not all(as_object(step).get("source") in ("system", "user", "agent") for step in steps):
        raise ValueError("one of its steps is damaged")
    return raw
