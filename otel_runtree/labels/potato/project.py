"""The files of the Potato project that `annotate` keeps beside a folder's items."""

from __future__ import annotations

import hashlib
import secrets
from importlib.resources import files
from pathlib import Path

import jinja2

from otel_runtree.labels.potato.state import PROJECT_FOLDER
from otel_runtree.storage.files import make_private_folder, open_output, replace_file

CONFIG, SERVED_CONFIG, API_KEY, LOG = "config.yaml", "served.yaml", "api-key", "potato.log"

_STYLE = "style.css"
_CHECKSUM_LINE = "Written by `otel-runtree annotate`, which leaves it alone once you edit it. Checksum {}"


class ProjectError(Exception):
    """The project cannot be started. The message says what to do."""


def create(folder: Path) -> Path:
    """Make the project folder. It holds an API key and passwords, so only its owner may read it."""
    project = folder / PROJECT_FOLDER
    make_private_folder(folder)
    make_private_folder(project)
    return project


def api_key(project: Path, given: str | None) -> str:
    """The key for Potato's ingest routes: the one given, else the one used last, else a new one."""
    path = project / API_KEY
    key = given or (path.read_text("utf-8").strip() if path.exists() else "") or secrets.token_urlsafe(24)
    path.touch(mode=0o600)
    with open_output(path) as file:
        file.write(f"{key}\n".encode())
    return key


def is_edited(path: Path) -> bool:
    """True if the file no longer matches the checksum in its first line, so the user has changed it."""
    found = path.read_text("utf-8", "replace") if path.exists() else None
    return found is not None and found != _with_checksum(path, found.partition("\n")[2])


def write_config(project: Path, **variables: object) -> None:
    """Write the config from its template, unless the user has edited it."""
    environment = jinja2.Environment(trim_blocks=True, keep_trailing_newline=True, undefined=jinja2.StrictUndefined)
    environment.filters["quoted"] = _yaml_text
    _write_unless_edited(project / CONFIG, environment.from_string(template(f"{CONFIG}.jinja")).render(variables))


def write_style(project: Path) -> None:
    _write_unless_edited(project / _STYLE, template(_STYLE))


def template(name: str) -> str:
    return (files(__package__) / name).read_text("utf-8")


def _write_unless_edited(path: Path, body: str) -> None:
    if not is_edited(path):
        replace_file(path, _with_checksum(path, body).encode())


def _with_checksum(path: Path, body: str) -> str:
    first_line = _CHECKSUM_LINE.format(hashlib.sha256(body.encode()).hexdigest()[:16])
    return f"/* {first_line} */\n{body}" if path.name == _STYLE else f"# {first_line}\n{body}"


def _yaml_text(text: str) -> str:
    """The text as a double-quoted YAML scalar on one line."""
    return (
        '"'
        + "".join(char if char.isprintable() and char not in '"\\' else f"\\U{ord(char):08x}" for char in text)
        + '"'
    )
