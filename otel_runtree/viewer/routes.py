"""What each of the viewer's routes answers. A ValueError is a bad request, and its message is for the reader.

The routes serve only the page, and may change with it.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import TYPE_CHECKING

import msgspec

from otel_runtree.labels.annotator import ConflictError
from otel_runtree.model.seen import Seen
from otel_runtree.viewer.catalog import Catalog, ListPage
from otel_runtree.viewer.label_figures import LabelCounts
from otel_runtree.viewer.labelling import Labelling, Submission, Undoing
from otel_runtree.viewer.notes import ModeEdit, NotesPage
from otel_runtree.viewer.overview import Overview
from otel_runtree.viewer.page_item import Detail
from otel_runtree.viewer.queries import PARAMETERS, Query
from otel_runtree.viewer.watcher import IndexWatcher

if TYPE_CHECKING:
    from multidict import MultiMapping

    Parameters = MultiMapping[str]


class Routes:
    def __init__(self, catalog: Catalog, watcher: IndexWatcher, labelling: Labelling | None) -> None:
        self._catalog, self._watcher, self._labelling = catalog, watcher, labelling
        # Versions start from the clock, so whatever an earlier server said is out of date.
        self._first_version = time.time_ns() // 1000
        readers = self.state, self.list, self.overview, self.label_choices, self.next, self.run, self.notes
        self.readers: dict[str, Callable[[Parameters], object]] = {route.__name__: route for route in readers}
        self.writers: dict[str, Callable[[Parameters, bytes], object]] = {
            "run": self.run,
            "labels": lambda _, body: self.save_labels(body),
            "undo": lambda _, body: self.undo(body),
            "modes": lambda _, body: self.edit_modes(body),
        }

    def state(self, _: object = None) -> dict[str, object]:
        reading, version, labelling = self._watcher.reading, self._version(), self._labelling
        runs, ranked = self._catalog.totals()
        return {
            "version": f"{version} {labelling.version}" if labelling else version,
            "reading": reading,
            "problems": [*self._watcher.problems, *self._catalog.problems],
            "narrowed_by": self._catalog.scope.flags,
            "has_labels": bool(self._catalog.labels.version),
            "runs": runs,
            "ranked": ranked,
            "labelled": self._catalog.count_among(self._labelled()),
            "labelling": labelling and {"annotator": labelling.annotator, "questions": labelling.questions},
        }

    def list(self, parameters: Parameters) -> ListPage:
        offset, around, locate = _number(parameters, "offset"), parameters.get("around"), parameters.get("locate")
        return self._catalog.page(_query(parameters), self._labelled(), offset, around, locate)

    def overview(self, parameters: Parameters) -> Overview:
        return self._catalog.overview(
            _query(parameters), self._labelled(), parameters.get("edges", "").replace(",", " ").split()
        )

    def label_choices(self, _: object = None) -> LabelCounts:
        return self._catalog.label_choices(self._labelling.questions_with_modes() if self._labelling else None)

    def next(self, parameters: Parameters) -> str | None:
        return self._catalog.next_unlabelled(_query(parameters), self._labelled(), parameters.get("after"))

    def run(self, parameters: Parameters, body: bytes = b"") -> Detail | None:
        """A body has the `RunLabels.seen` of the revision that the page had, which the run is then compared with."""
        since = msgspec.json.decode(body, type=Seen) if body else None
        item, reveal = self._catalog.item(parameters.get("id", "")), "reveal" in parameters
        detail = self._catalog.detail(item, reveal=reveal) if item else None
        if item and detail and self._labelling:
            detail.labels = self._labelling.of_run(item, reveal=reveal, since=since)
        elif item and detail:
            detail.given_labels = self._catalog.labels.on_item(item)
        return detail

    def save_labels(self, body: bytes) -> dict[str, object]:
        """Returns the state. Its `saved` is None if another tab has saved other answers, or their mode is gone."""
        labelling, submission = self._required_labelling(), msgspec.json.decode(body, type=Submission)
        if not (item := self._catalog.item(submission.id)):
            raise ValueError("The run is not among the files.")
        try:
            saved = labelling.save(item, submission)._asdict()
        except ConflictError:
            saved = None
        return self.state() | {"saved": saved}

    def undo(self, body: bytes) -> dict[str, object]:
        """Returns the state. Its `undone` is false if the run has been saved again since."""
        is_undone = self._required_labelling().undo(msgspec.json.decode(body, type=Undoing))
        return self.state() | {"undone": is_undone}

    def notes(self, _: object = None) -> NotesPage:
        return self._required_labelling().notes.page()

    def edit_modes(self, body: bytes) -> dict[str, object]:
        """`no_yes` has the reason for each grouped note that gave its run no yes."""
        no_yes = self._required_labelling().edit_modes(msgspec.json.decode(body, type=ModeEdit))
        return {"page": self.notes(), "no_yes": no_yes}

    def _required_labelling(self) -> Labelling:
        if not self._labelling:
            raise ValueError("This viewer was started without --annotator.")
        return self._labelling

    def _version(self) -> str:
        return f"{self._first_version + self._catalog.index.version} {self._catalog.labels.version}"

    def _labelled(self) -> frozenset[str]:
        return self._labelling.finished() if self._labelling else frozenset()


def _query(parameters: Parameters) -> Query:
    return {name: parameters[name] for name in PARAMETERS if name in parameters}


def _number(parameters: Parameters, name: str) -> int:
    try:
        return int(parameters.get(name, 0))
    except ValueError:
        raise ValueError(f"{name} must be a number") from None
