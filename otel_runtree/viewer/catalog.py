"""Answers the page's questions about the runs from the index. Only the run that is open is read from its file."""

from __future__ import annotations

import json
import random
from array import array
from collections.abc import Collection, Hashable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, Literal, NamedTuple

from msgspec import Struct

from otel_runtree.analysis.display import figures
from otel_runtree.analysis.index import Index, number_in
from otel_runtree.analysis.rows import call_totals_of, searched_texts
from otel_runtree.analysis.words import folded_words
from otel_runtree.model.erasure import trace_ids_of
from otel_runtree.model.item import Item
from otel_runtree.model.item_parts import Link, Usage
from otel_runtree.model.questions import Question, QuestionsError, load_questions
from otel_runtree.model.settings import SettingError
from otel_runtree.pipeline.signals.outcome import BAD_SCORE_MESSAGE
from otel_runtree.viewer.label_figures import DrawCommand, LabelCounts, LabelFigures, label_counts, label_figures
from otel_runtree.viewer.label_filters import LABEL_PARAMETERS, PEOPLES_PARAMETERS, label_condition
from otel_runtree.viewer.live_labels import LiveLabels
from otel_runtree.viewer.overview import Overview, overview_of
from otel_runtree.viewer.page_item import Detail, PageLink, Summary, detail_of, milliseconds
from otel_runtree.viewer.queries import IN_LISTED, Query, condition_of, order_of, search_condition, time_of
from otel_runtree.viewer.scope import Scope

# This is several screens of the list. `assets/list.js` has the same number.
_PAGE_ROWS = 100
# The results of this many queries are cached, so that a team's tabs with different searches can page without sorting.
_QUERIES_KEPT = 16
_OWN_LABEL_FILTERS = ("labelled", "unlabelled")
# A batch job can link to thousands of traces, which would not fit in a run's heading.
_MAX_LINKS = 50
_SCORE_SIGNAL = "bad_score"
_WITH_PART_OF_TRACE = """
    SELECT number FROM copies WHERE id != :id AND number IN (
        SELECT number FROM parts WHERE trace_id = :trace
        UNION SELECT number FROM copies WHERE trace_id = :trace AND trace_id != id
    )
"""


class _Matches(NamedTuple):
    numbers: Sequence[int]
    """The index's numbers for the items, in the list's order."""
    first: float | None
    last: float | None


class _InScope(NamedTuple):
    condition: str
    runs: int
    is_ranked: bool
    problems: list[str]


class ListPage(Struct):
    total: int
    all: int
    first: float | None
    """The earliest start of a matching run, in milliseconds. `last` is the latest."""
    last: float | None
    offset: int
    runs: list[Summary]
    position: int
    """Where the run that was asked about is in the whole list, or -1."""


class Catalog:
    def __init__(
        self,
        index: Index,
        scope: Scope | None = None,
        *,
        draw_command: DrawCommand | None = None,
    ) -> None:
        self.index, self.scope, self.labels = index, scope or Scope(), LiveLabels(index)
        self._draw_command = draw_command
        self._hidden_signal: str | None = None
        self._cached_matches = lru_cache(_QUERIES_KEPT)(self._find_matches)
        self._cached_label_figures = lru_cache(_QUERIES_KEPT)(self._find_label_figures)
        self._cached_order = lru_cache(1)(self._find_order)
        self._cached_scope = lru_cache(1)(self._find_in_scope)

    def without_scores(self) -> Catalog:
        """The same runs without their scores and the `bad_score` signal, which could sway an annotator."""
        catalog = Catalog(self.index, self.scope, draw_command=self._draw_command)
        # The labels are loaded into the index's tables, so both catalogs must go through one reader and its lock.
        catalog.labels, catalog._hidden_signal = self.labels, _SCORE_SIGNAL
        return catalog

    def totals(self) -> tuple[int, bool]:
        """How many runs there are, and whether `select` has ranked any of them."""
        in_scope = self._in_scope()
        return in_scope.runs, in_scope.is_ranked

    @property
    def problems(self) -> list[str]:
        """Why the scope's condition cannot be used on the runs as they are now, and the labels that were unreadable."""
        return [*self._in_scope().problems, *self.labels.problems]

    def count_among(self, ids: Collection[str]) -> int:
        sql = f"SELECT count(*) FROM items WHERE id {IN_LISTED} AND +({self._in_scope().condition})"
        return int(self.index.query(sql, {"listed": json.dumps(list(ids))})[0][0]) if ids else 0

    def page(
        self, query: Query, labelled: frozenset[str], offset: int, around: str | None, locate: str | None
    ) -> ListPage:
        """The rows from `offset`, or those on both sides of the run `around` if that is in the list."""
        matches = self._matches(query, labelled)
        if (middle := self._position(matches.numbers, around)) >= 0:
            # Reading mostly goes on downwards, so more of the rows are after the run than before it.
            offset = middle - _PAGE_ROWS // 3
        offset = max(0, min(offset, len(matches.numbers) - 1))
        runs = self.summaries(matches.numbers[offset : offset + _PAGE_ROWS])
        for run in runs:
            run.labelled = run.id in labelled
        total, position = len(matches.numbers), self._position(matches.numbers, locate)
        return ListPage(total, self.totals()[0], matches.first, matches.last, offset, runs, position)

    def next_unlabelled(
        self, query: Query, labelled: frozenset[str], after: str | None, closed: Collection[str] = ()
    ) -> str | None:
        """The first unlabelled run after this one in the list that is not `closed`, wrapping round to the top."""
        # A run that lacks the wanted answer is still to do, even if the annotator finished it before that was asked.
        done = {after or "", *closed, *(() if query.get("unanswered") else labelled)}
        waiting = set(self._matches(query, labelled).numbers).difference(self._numbers_of(done))
        # Its label may have taken the last run out of the list, so the queue goes on from its place among all runs.
        ordered = self._cached_order(self.index.version, order_of(query))
        start = self._position(ordered, after) + 1
        following = next((number for number in (*ordered[start:], *ordered[:start]) if number in waiting), None)
        return next((run.id for run in self.summaries([following] if following else [])), None)

    def summaries(self, numbers: Sequence[int], *, reveal: bool = False) -> list[Summary]:
        rows = self.index.query(
            "SELECT number, id, task, status, failures, complete, agent, started_at, duration, input_tokens, "
            f"output_tokens, cost, unpriced_calls, rank, signals FROM items WHERE number {IN_LISTED}",
            {"listed": json.dumps(list(numbers))},
        )
        by_number = {number: _summary(row, None if reveal else self._hidden_signal) for number, *row in rows}
        return [by_number[number] for number in numbers if number in by_number]

    def item(self, item_id: str) -> Item | None:
        return self.index.current_item(item_id) if self._numbers_of([item_id]) else None

    def detail(self, item: Item, *, reveal: bool = False) -> Detail | None:
        """None if the item has left the index meanwhile."""
        hidden = None if reveal else self._hidden_signal
        for summary in self.summaries(self._numbers_of([item.id]), reveal=reveal):
            signals = [signal for signal in self.index.signals(item.id) if signal.name != hidden]
            links = [*(self._outgoing(item, link) for link in item.links[:_MAX_LINKS]), *self._incoming(item)]
            detail = detail_of(item, summary, signals, links)
            if hidden:
                reasons = [part for part in (detail.reason or "").split("; ") if not part.startswith(BAD_SCORE_MESSAGE)]
                detail.scores = []
                detail.reason = detail.reason and ("; ".join(reasons) or "for a reason that shows with the scores")
            return detail
        return None

    def overview(self, query: Query, labelled: frozenset[str], edges: Sequence[str]) -> Overview:
        """`edges` are the times, in milliseconds, between which the periods lie."""
        numbers = self._matches(query, labelled).numbers
        overview = overview_of(self.index, numbers, [time_of(edge) for edge in edges], self._hidden_signal)
        if self.labels.version:
            own = labelled if query.get("filter") in _OWN_LABEL_FILTERS else None
            overview.labels = self._cached_label_figures(self._version(with_labels=True), frozenset(query.items()), own)
        return overview

    def label_choices(self, asked: Sequence[Question] | None) -> LabelCounts:
        """The labels of all runs. `asked` are the annotator's questions, and otherwise those of the folders count."""
        questions = list(asked or ())
        for folder in self.index.folders if asked is None else ():
            # The commands that ask the questions report a mistake in their file.
            with suppress(QuestionsError):
                questions += load_questions(folder)
        self.labels.fill_tables()
        names = [question.name for question in questions if question.type != "text"]
        return label_counts(self.index, self._matches({}, frozenset()).numbers, names)

    def saved_items(self, sample_size: int | None = None) -> Iterator[dict[str, object]]:
        """Every run or a random sample, with what a saved page needs to search, filter and count without the index."""
        ids = dict(self.index.query("SELECT number, id FROM items"))
        originals = {ids.get(number): ids.get(original) for number, original in self.index.usage_originals().items()}
        condition = self._in_scope().condition
        saved_ids = {item_id for [item_id] in self.index.query(f"SELECT id FROM items WHERE {condition}")}
        if sample_size is not None:
            numbers = sorted(number for number, item_id in ids.items() if item_id in saved_ids)
            condition = number_in(random.Random(0).sample(numbers, min(sample_size, len(numbers))))
        for item in self.index.items(condition):
            if detail := self.detail(item):
                # The file may go to other people, so it must not hold even the task of a run that was left out.
                detail.links = [
                    link if link.item in saved_ids else PageLink(link.trace_id, link.span_id, link.run_id)
                    for link in detail.links
                    if link.item in saved_ids or not link.incoming
                ]
                search_text = "\n".join(sorted({*folded_words(searched_texts(item)), *detail.summary.signals}))
                yield {
                    "summary": detail.summary,
                    "detail": detail,
                    "search_text": search_text,
                    "groups": _groups_of(item, detail.summary),
                    "repeats_usage_of": originals.get(item.id),
                }

    def _matches(self, query: Query, labelled: frozenset[str]) -> _Matches:
        version = self._version(with_labels=any(map(query.get, LABEL_PARAMETERS)))
        own = labelled if query.get("filter") in _OWN_LABEL_FILTERS else None
        return self._cached_matches(version, frozenset(query.items()), own)

    def _in_scope(self) -> _InScope:
        return self._cached_scope(self._version(with_labels=False))

    def _version(self, *, with_labels: bool) -> Hashable:
        """An argument that makes a cache miss after a change. The labels are loaded if the result depends on them."""
        return self.index.version, self.labels.fill_tables() if with_labels or self.scope.reads_labels else None

    def _find_matches(
        self, version: Hashable, parameters: frozenset[tuple[str, str]], labelled: frozenset[str] | None
    ) -> _Matches:
        query = dict(parameters)
        condition, values = condition_of(query)
        by_labels, label_values = label_condition(self.index, query)
        by_search = search_condition(self.index, query, self._hidden_signal)
        # Without the unary `+`, SQLite would look up every pair of a listed id and a listed number in its index.
        condition += f" AND {self._in_scope().condition} AND +({by_labels}) AND {by_search}"
        values |= label_values | {"hidden_signal": self._hidden_signal, "labelled": json.dumps(list(labelled or ()))}
        rows = self.index.query(
            f"SELECT number, started_at FROM copies WHERE {condition} ORDER BY {order_of(query)}", values
        )
        starts = [started_at for _, started_at in rows if started_at]
        first, last = (milliseconds(pick(starts, default=None)) for pick in (min, max))
        return _Matches(array("q", [number for number, _ in rows]), first, last)

    def _find_label_figures(
        self, version: Hashable, parameters: frozenset[tuple[str, str]], labelled: frozenset[str] | None
    ) -> LabelFigures:
        query = dict(parameters)
        numbers = self._matches(query, labelled or frozenset()).numbers
        # `select` knows the scope's `--where` and `--since`, but neither ids nor the page's filters.
        can_draw = not self.scope.ids and len(numbers) == self.totals()[0]
        by_filter = labelled is not None or any(map(query.get, PEOPLES_PARAMETERS))
        return label_figures(
            self.index,
            numbers,
            self._draw_command if can_draw else None,
            is_chosen_by_labels=self.scope.reads_peoples_labels or by_filter,
        )

    def _find_order(self, version: int, order: str) -> Sequence[int]:
        rows = self.index.query(f"SELECT number FROM copies WHERE NOT superseded ORDER BY {order}")
        return array("q", [number for [number] in rows])

    def _find_in_scope(self, version: Hashable) -> _InScope:
        try:
            condition, problems = self.scope.condition(self.index), []
        except SettingError as error:
            condition, problems = "0", [str(error)]
        [(runs, ranked)] = self.index.query(
            f"SELECT count(*), count(rank) FROM copies WHERE NOT superseded AND {condition}"
        )
        return _InScope(condition, runs, bool(ranked), problems)

    def _numbers_of(self, ids: Collection[str]) -> list[int]:
        rows = self.index.query(f"SELECT number FROM items WHERE id {IN_LISTED}", {"listed": json.dumps(list(ids))})
        return [number for [number] in rows]

    def _position(self, ordered: Sequence[int], item_id: str | None) -> int:
        numbers = self._numbers_of([item_id]) if item_id else []
        return next((ordered.index(number) for number in numbers if number in ordered), -1)

    def _outgoing(self, item: Item, link: Link) -> PageLink:
        """Find the link's target: this item, the linked trace's item, or a session or fragment that has the span."""
        if any(run.span_id == link.span_id for run in item.run_tree):
            return PageLink(link.trace_id, link.span_id, link.run_id, item.id, "this run")
        found = self.index.query("SELECT id, task FROM items WHERE id = ?", [link.trace_id])
        if not found and (holders := self.index.query(_WITH_PART_OF_TRACE, {"trace": link.trace_id, "id": item.id})):
            with_span = self.index.search([link.span_id], among=[number for [number] in holders])
            found = self.index.query(f"SELECT id, task FROM items WHERE {with_span} LIMIT 1")
        return PageLink(link.trace_id, link.span_id, link.run_id, *(found[0] if found else ()))

    def _incoming(self, item: Item) -> list[PageLink]:
        run_ids = {run.span_id: run.id for run in item.run_tree}
        rows = self.index.query(
            "SELECT items.trace_id, own_span_id, span_id, id, task FROM links JOIN items USING (number) "
            f"WHERE links.trace_id {IN_LISTED} AND id != :id ORDER BY started_at, id LIMIT {_MAX_LINKS}",
            {"listed": json.dumps(trace_ids_of(item)), "id": item.id},
        )
        return [
            PageLink(trace_id, linking_span_id, run_ids.get(span_id), item_id, task, incoming=True)
            for trace_id, linking_span_id, span_id, item_id, task in rows
        ]


def _groups_of(item: Item, summary: Summary) -> list[tuple[str, str, int, int]]:
    """The kind and name of each group of the overview that the run counts in, with its uses and its failures there."""
    call_totals = call_totals_of(item)
    groups = [
        (kind, name, totals.calls, totals.failures)
        for kind in ("agent", "tool")
        for name, totals in call_totals[kind].items()
    ]
    groups += [("signal", name, 1, 0) for name in summary.signals]
    groups += [("version", item.version, 1, int(summary.outcome == "error"))] if item.version else []
    return sorted(groups)


def _summary(row: Sequence[Any], hidden_signal: str | None) -> Summary:
    item_id, task, status, failures, complete, agent, started_at, seconds, *usage_columns, rank, signals = row
    tokens_in, tokens_out, cost, unpriced_calls = usage_columns
    usage = Usage(input_tokens=tokens_in, output_tokens=tokens_out, cost_usd=cost, unpriced_calls=unpriced_calls)
    time = None if seconds is None else seconds * 1000
    outcome: Literal["success", "recovered", "error", "unknown"] = status or "unknown"
    return Summary(
        id=item_id,
        task=task,
        outcome="recovered" if status == "success" and failures else outcome,
        complete=bool(complete),
        agent=agent,
        started_at=started_at,
        time=figures.duration(time),
        tokens=figures.tokens(usage),
        cost=figures.dollars(usage),
        order={
            "start": milliseconds(started_at) or 0,
            "time": time or 0,
            "tokens": (tokens_in or 0) + (tokens_out or 0),
            "cost": cost or 0,
            "selected": 1 / rank if rank else 0,
        },
        unpriced=bool(unpriced_calls),
        signals=[name for name in json.loads(signals) if name != hidden_signal],
    )
