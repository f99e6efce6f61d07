"""Removes the files of a project that no label needs, and that can hold the text of a run after it has gone.

Potato must not be running.
"""

from __future__ import annotations

import shutil
from pathlib import Path

from otel_runtree.labels.potato.database import rewrite_rows
from otel_runtree.labels.potato_store import SHOWN_FOLDER, files_beside_copies

UNFINISHED_SHOWN_FOLDER = f".{SHOWN_FOLDER}"


def remove_leftovers(project: Path) -> None:
    """Remove the temporary files and the search index, which Potato builds again as it starts."""
    remove_temporary_files(project)
    rewrite_rows(project, lambda row: row)


def remove_temporary_files(project: Path) -> None:
    """Potato and we both write a file under a name that ends in `.tmp` first, where a kill leaves it."""
    shutil.rmtree(project / UNFINISHED_SHOWN_FOLDER, ignore_errors=True)
    for path in filter(Path.is_file, project.rglob("*.tmp")):
        path.unlink()


def log_files(project: Path) -> list[Path]:
    """Potato's output, and the log that it keeps beside the labels. Either quotes runs and answers if it is verbose."""
    return [path for path in files_beside_copies(project) if path.suffix == ".log"]


def remove_logs(project: Path) -> None:
    for path in log_files(project):
        path.unlink()
