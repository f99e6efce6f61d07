"""Builds an item from the records of a trace, by running the steps in order."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from otel_runtree.dialects import context, custom
from otel_runtree.dialects.facts import SpanFacts
from otel_runtree.dialects.index import BUILT_IN, DialectSet
from otel_runtree.dialects.read import fields_of, read_facts
from otel_runtree.dialects.records import spans_of
from otel_runtree.dialects.scores import Evaluation, evaluations_in, only_evaluates
from otel_runtree.model.details import attribute_rows, warning_rows
from otel_runtree.model.finished import Feedback, FinishedTrace, KeptHeader, KeptSpans, KeptTrace
from otel_runtree.model.item import Item
from otel_runtree.model.item_parts import ItemWarning
from otel_runtree.model.settings import setting
from otel_runtree.model.span import Record, Span, Trace, is_score
from otel_runtree.pipeline.forwarding import placed_spans
from otel_runtree.pipeline.privacy.redact import RedactionSettings, Redactor
from otel_runtree.pipeline.sampling import SelectionSettings, skip_reason
from otel_runtree.pipeline.source_ids import source_ids
from otel_runtree.prices import Prices
from otel_runtree.tree.checks import check
from otel_runtree.tree.compose import compose, scores_of
from otel_runtree.tree.decisions import Decisions
from otel_runtree.tree.fold import Detail, fold
from otel_runtree.tree.hierarchy import Tree, in_time
from otel_runtree.tree.kinds import runs_of
from otel_runtree.tree.narrate import narrate
from otel_runtree.tree.nodes import nodes_of
from otel_runtree.tree.repair import hang_workers, made_up_root, repair
from otel_runtree.tree.session_versions import SessionPart
from otel_runtree.tree.sessions import make_turn_ids_unique
from otel_runtree.tree.steps import STEPS
from otel_runtree.tree.totals import total
from otel_runtree.tree.turns import timestamp

# `task_description` is shown as a title in lists and in Potato's header. The conversation has its whole text.
_LONGEST_TITLE = 1000
_NO_WORK = ("no_spans", "no_agent_work")
"""The reasons for skipping a trace that has nothing to make an item of."""


@dataclass(frozen=True)
class ItemSettings(RedactionSettings, SelectionSettings):
    detail: Detail = setting("calls", "How much of the trace the run tree shows.", Detail)
    keep_attributes: tuple[str, ...] = setting((), "Copy attributes that match this glob into the item.", many=True)
    prices: Path | None = setting(None, "A file of your own model prices.", Path)
    dialects: tuple[custom.Dialect, ...] = setting(
        (), "A module:name of a Dialect that reads your own attributes.", custom.dialect_named, many=True
    )


class Skipped(NamedTuple):
    """Why a trace has no item."""

    reason: str
    feedback: Sequence[Feedback] = ()
    """The scores in the trace that judge a span outside it."""


class ItemHeader(NamedTuple):
    """The facts about an item that come from the driver and not from the spans."""

    id: str
    trace_id: str | None
    revision: int
    losses: Sequence[tuple[str, str]]
    joins_traces: bool = False
    evaluations: Sequence[Evaluation] = ()
    has_workers: bool = False
    kept: KeptHeader | None = None
    """Set if the item is built again from its kept spans."""
    traces: Sequence[Trace] = ()
    """All that the item is built from."""


class ItemBuilder:
    def __init__(
        self, settings: ItemSettings, *, with_spans: bool = False, keep_spans: bool = False, changes_stored: bool = True
    ) -> None:
        """`with_spans` adds the spans for a sink that forwards them, and `keep_spans` those for a folder to keep.

        Without `changes_stored`, `adopt` passes a stored item on as it is, neither sampled nor redacted.
        """
        self._changes_stored = changes_stored
        self._settings, self._with_spans, self._keep_spans = settings, with_spans, keep_spans
        self._prices = Prices(settings.prices)
        self._redactor = Redactor(settings)
        self.dialects = DialectSet(added) if (added := custom.declared(settings.dialects)) else BUILT_IN
        if keep_spans:
            # The OTLP codec is slow to load, so it is loaded only now, which is still before any of our threads start.
            from otel_runtree.pipeline.keeping import kept_requests

            self._kept_requests = kept_requests

    def build(self, trace: Trace, *workers: Trace) -> FinishedTrace | Skipped:
        """Build one item. `workers` are traces that this trace started, and each is placed under its `caller`."""
        item_id, trace_id = (f"{trace.trace_id}-{trace.part}", trace.trace_id) if trace.part else (trace.trace_id, None)
        losses = [*trace.losses, *(loss for worker in workers for loss in worker.losses)]
        header = ItemHeader(item_id, trace_id, trace.revision, losses, has_workers=bool(workers))
        with self.dialects.in_use():
            return self._build_scored([trace, *workers], header)

    def build_session(self, session_id: str, traces: Sequence[Trace]) -> FinishedTrace | Skipped:
        """One item for all the traces of a conversation."""
        losses = sorted({loss for trace in traces for loss in trace.losses})
        with self.dialects.in_use():
            return self._build_scored(traces, ItemHeader(session_id, None, 1, losses, joins_traces=True))

    def rebuild(self, kept: KeptHeader, traces: Sequence[Trace]) -> FinishedTrace | Skipped:
        """Build an item again from the spans that were kept beside it, with the id and revision that it had."""
        losses = list(dict.fromkeys(loss for trace in traces for loss in trace.losses))
        header = ItemHeader(
            kept.id, kept.trace_id, kept.revision, losses, kept.joins_traces, has_workers=len(traces) > 1, kept=kept
        )
        with self.dialects.in_use():
            return self._build_scored(traces, header)

    def adopt(self, item: Item) -> FinishedTrace | Skipped:
        """Select and redact an item that was made elsewhere."""
        return self._select_and_redact(item) if self._changes_stored else FinishedTrace(item)

    @cached_property
    def unsampled(self) -> ItemBuilder:
        """A builder that keeps every item, for the parts of a session that is sampled as a whole."""
        return ItemBuilder(dataclasses.replace(self._settings, sample_rate=1, predicate=None))

    def _select_and_redact(self, item: Item) -> FinishedTrace | Skipped:
        if reason := skip_reason(item, self._settings):
            return Skipped(reason)
        self._redactor.item(item)
        return FinishedTrace(item)

    def _build_scored(self, traces: Sequence[Trace], header: ItemHeader) -> FinishedTrace | Skipped:
        """Build the item with its scores. A score on a span that is not in these traces is returned as feedback."""
        if not (evaluations := evaluations_in(record for trace in traces for record in trace.records)):
            return self._build(traces, header, Decisions())
        trace_ids = {trace.trace_id for trace in traces}
        own = [evaluation for evaluation in evaluations if evaluation.feedback.trace_id in trace_ids]
        spans = [record for trace in traces for record in trace.records if type(record) is Span]
        # An evaluator's span may record a question and an answer, which would pass for an agent's.
        if spans and all(is_score(span) and (span.parent_id or span.links) and only_evaluates(span) for span in spans):
            built: FinishedTrace | Skipped = Skipped("no_agent_work")
        else:
            built = self._build(traces, header._replace(evaluations=own), Decisions())
        outside = [evaluation.feedback for evaluation in evaluations if evaluation.feedback.trace_id not in trace_ids]
        if isinstance(built, Skipped) and built.reason in _NO_WORK:
            outside += [evaluation.feedback for evaluation in own]
        elif isinstance(built, FinishedTrace) and built.item.trace_id:
            span_ids = {span.span_id for span in spans}
            outside += [evaluation.feedback for evaluation in own if evaluation.feedback.span_id not in span_ids]
        feedback = list(map(self._redactor.feedback, outside))
        return built._replace(feedback=feedback) if isinstance(built, Skipped) else replace(built, feedback=feedback)

    def _build(self, traces: Sequence[Trace], header: ItemHeader, decisions: Decisions) -> FinishedTrace | Skipped:
        read = ((trace, self._read(trace)) for trace in traces)
        rooted = {trace.trace_id: repair(runs_of(spans, decisions), decisions) for trace, spans in read if spans}
        if not rooted:
            return Skipped("no_spans")
        parts = hang_workers(rooted, {trace.trace_id: trace.caller for trace in traces if trace.caller}, decisions)
        root, runs, _ = parts[0]
        if header.joins_traces:
            parts.sort(key=lambda part: in_time(part.root))
            root = made_up_root("session", [part.root for part in parts], decisions)
            root.status = "error" if any(part.root.status == "error" for part in parts) else root.status
            runs = [root, *(run for part in parts for run in part.runs)]
        tree = Tree(root, runs, decisions)
        try:
            for step in STEPS:
                step(tree)
            return self._finish(tree, header._replace(traces=traces), all(part.complete for part in parts))
        finally:
            self._dismantle(tree)

    def _read(self, trace: Trace) -> list[SpanFacts]:
        return read_facts(spans_of(trace.records))

    def _dismantle(self, tree: Tree) -> None:
        tree.dismantle()

    def _finish(self, tree: Tree, header: ItemHeader, is_complete: bool) -> FinishedTrace | Skipped:
        if not any(run.kind == "agent" for run in tree.runs):
            return Skipped("no_agent_work")
        total(tree, self._prices)
        conversation = narrate(tree, is_complete=is_complete)
        check(tree, conversation)
        shown = fold(tree, self._settings.detail)
        if header.joins_traces and _has_failed_turn(tree):
            shown[0].status = "error"
        nodes = nodes_of(shown, conversation, with_trace_ids=header.joins_traces or header.has_workers)
        item = compose(tree, nodes, conversation.turns, self._settings.keep_attributes)
        if header.evaluations:
            item.scores = scores_of(tree.runs, header.evaluations)
        if len(header.traces) > 1:
            make_turn_ids_unique(item.conversation)
        _add_header(item, header, is_complete)
        unmasked = [turn.text for turn in item.conversation] if self._keep_spans or self._with_spans else []
        finished = self._select_and_redact(item)
        if isinstance(finished, FinishedTrace):
            # The title is cut after redaction, so that the cut cannot leave half a secret that no rule would match.
            if len(item.task_description) > _LONGEST_TITLE:
                item.task_description = item.task_description[: _LONGEST_TITLE - 1] + "…"
            item.metadata_table += attribute_rows(item)
            if self._with_spans:
                hidden = self._redactor.hidden_words(unmasked, item)
                redactor = self._redactor.also_masking(list(hidden)) if hidden else self._redactor
                finished.spans = placed_spans(tree.runs, shown, conversation.runs, item, redactor)
            if self._keep_spans:
                finished.kept = self._kept(header, item, unmasked)
        return finished

    def _kept(self, header: ItemHeader, item: Item, unmasked: Sequence[str]) -> KeptSpans:
        redactor, traces = self._redactor, {}
        for trace in header.traces:
            damaged = (record for record in trace.records if type(record) is Span and record.problems)
            problems = {span.span_id: [redactor.text(problem) for problem in span.problems] for span in damaged}
            traces[trace.trace_id] = KeptTrace(trace.caller, dict(problems))
        losses = [(code, redactor.text(message)) for code, message in header.losses]
        content = self._settings.content and (header.kept is None or header.kept.content)
        kept = KeptHeader(
            item.id, item.revision, traces, item.trace_id, header.joins_traces, losses, item.redactions, content
        )
        return KeptSpans(kept, self._kept_requests(header.traces, redactor, redactor.hidden_words(unmasked, item)))


def _has_failed_turn(tree: Tree) -> bool:
    """True if a trace of the session ended on a failed agent, even though a server's span around that succeeded."""
    agents = (run for run in tree.of_kind("agent") if run.spans and not run.enclosing_run)
    return any(run.status == "error" for run in {run.span.trace_id: run for run in agents}.values())


def session_part(trace_id: str, records: Sequence[Record]) -> tuple[str | None, SessionPart]:
    """The session that a trace belongs to, which is that of its earliest span that names one, and its place there."""
    spans = sorted(spans_of(records), key=lambda span: (span.parent_id is not None, span.start_ns))
    readers = [fields_of(span)[0] for span in spans]
    service, version = context.from_resource(readers, "service"), context.context_of(readers, "version")
    started_at = timestamp(spans[0].start_ns) if spans else None
    return context.session_of(readers), SessionPart(trace_id, started_at or "", service, version)


def _add_header(item: Item, header: ItemHeader, is_complete: bool) -> None:
    item.id, item.trace_id, item.revision = header.id, header.trace_id, header.revision
    item.source_ids = source_ids(item, header.traces)
    if header.kept:
        item.redactions = dict(header.kept.redactions)
    item.complete = is_complete and not header.losses
    item.warnings += [ItemWarning(code=code, message=message) for code, message in header.losses]
    item.metadata_table += warning_rows(item)
