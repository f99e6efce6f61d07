"""What each of the viewer's routes answers. A ValueError is a bad request, and its message is for the reader.

The routes serve only the page, and may change with it.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import msgspec

from otel_runtree.labels.annotator import ConflictError
from otel_runtree.model.seen import Seen
from otel_runtree.viewer.assignments import Assignments, Tab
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


class _Holding(msgspec.Struct, forbid_unknown_fields=True):
    """The runs that a tab works on, and those that it has left."""

    ids: list[str]
    released: list[str] = []


class Routes:
    """One person's routes. `assignments` are for an annotator whose runs go to a limited number of people."""

    def __init__(
        self,
        catalog: Catalog,
        watcher: IndexWatcher,
        labelling: Labelling | None = None,
        assignments: Assignments | None = None,
    ) -> None:
        self._catalog, self._watcher, self._labelling, self._assignments = catalog, watcher, labelling, assignments
        # Versions start from the clock, so whatever an earlier server said is out of date.
        self._first_version = time.time_ns() // 1000
        readers = self.state, self.list, self.overview, self.label_choices, self.next, self.run, self.notes
        self.readers: dict[str, Callable[[Parameters], object]] = {route.__name__: route for route in readers}
        self.writers: dict[str, Callable[[Parameters, bytes], object]] = {
            "run": self.run,
            "labels": lambda _, body: self.save_labels(body),
            "undo": self.undo,
            "hold": self.hold,
            "modes": lambda _, body: self.edit_modes(body),
        }

    def embedded_labelling(self) -> dict[str, object] | None:
        """What an annotator's page is built for. It reloads itself when the state has anything else."""
        if not (labelling := self._labelling):
            return None
        return {"annotator": labelling.annotator, "questions": labelling.questions, "leases": bool(self._assignments)}

    def state(self, _: object = None) -> dict[str, object]:
        reading, version = self._watcher.reading, self._version()
        runs, ranked = self._catalog.totals()
        return {
            "version": version,
            "reading": reading,
            "problems": [*self._watcher.problems, *self._catalog.problems],
            "narrowed_by": self._catalog.scope.flags,
            "has_labels": bool(self._catalog.labels.version),
            "runs": runs,
            "ranked": ranked,
            "labelled": self._catalog.count_among(self._labelled()),
            "complete": self._assignments and self._catalog.count_among(self._assignments.complete()),
            "labelling": self.embedded_labelling(),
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
        choose = partial(self._catalog.next_unlabelled, _query(parameters), self._labelled(), parameters.get("after"))
        return self._assignments.hand_out(self._tab(parameters), choose) if self._assignments else choose()

    def hold(self, parameters: Parameters, body: bytes) -> None:
        holding = msgspec.json.decode(body, type=_Holding)
        if self._assignments:
            self._assignments.hold(self._tab(parameters), holding.ids, holding.released)

    def run(self, parameters: Parameters, body: bytes = b"") -> Detail | None:
        """A body has the `RunLabels.seen` of the revision that the page had, which the run is then compared with."""
        since = msgspec.json.decode(body, type=Seen) if body else None
        item, reveal = self._catalog.item(parameters.get("id", "")), "reveal" in parameters
        detail = self._catalog.detail(item, reveal=reveal) if item else None
        if item and detail and self._labelling:
            detail.labels = self._labelling.of_run(item, reveal=reveal, since=since)
            if self._assignments:
                detail.labels.is_closed = item.id in self._assignments.closed_to(self._labelling.annotator)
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

    def undo(self, parameters: Parameters, body: bytes) -> dict[str, object]:
        """Returns the state. Its `undone` is false if the run has been saved again since."""
        undoing = msgspec.json.decode(body, type=Undoing)
        # The lease comes first, so that nobody else is handed the run in the moment when it is unfinished again.
        if self._assignments:
            self._assignments.hold(self._tab(parameters), [undoing.id])
        is_undone = self._required_labelling().undo(undoing)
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

    def _tab(self, parameters: Parameters) -> Tab:
        return Tab(self._required_labelling().annotator, parameters.get("tab", ""))

    def _version(self) -> str:
        parts = [str(self._first_version + self._catalog.index.version), self._catalog.labels.version]
        if self._labelling:
            parts += [self._labelling.version]
            parts += [self._assignments.version(self._labelling.annotator)] if self._assignments else []
        return " ".join(parts)

    def _labelled(self) -> frozenset[str]:
        return self._labelling.finished() if self._labelling else frozenset()


def _query(parameters: Parameters) -> Query:
    return {name: parameters[name] for name in PARAMETERS if name in parameters}


def _number(parameters: Parameters, name: str) -> int:
    try:
        return int(parameters.get(name, 0))
    except ValueError:
        raise ValueError(f"{name} must be a number") from None
