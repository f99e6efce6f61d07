"""From a trace's records to its item: the steps, in order."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from otel_runtree.dialects import context
from otel_runtree.dialects.facts import SpanFacts
from otel_runtree.dialects.read import fields_of, read_facts
from otel_runtree.dialects.records import spans_of
from otel_runtree.finished import FinishedTrace
from otel_runtree.forwarding import placed_spans
from otel_runtree.item import Item, ItemWarning, MetadataRow
from otel_runtree.prices import Prices
from otel_runtree.privacy.redact import RedactionSettings, Redactor
from otel_runtree.sampling import SelectionSettings, skip_reason
from otel_runtree.settings import setting
from otel_runtree.span import Record, Trace
from otel_runtree.tree.agents import find_agents
from otel_runtree.tree.calls import join_calls
from otel_runtree.tree.compose import compose
from otel_runtree.tree.decisions import Decisions
from otel_runtree.tree.failures import describe_failures
from otel_runtree.tree.fold import Detail, fold
from otel_runtree.tree.hierarchy import Tree, in_time
from otel_runtree.tree.history import separate_history
from otel_runtree.tree.kinds import runs_of
from otel_runtree.tree.narrate import narrate
from otel_runtree.tree.nodes import nodes_of
from otel_runtree.tree.repair import made_up_root, repair
from otel_runtree.tree.totals import total
from otel_runtree.tree.twins import merge_twins

_STEPS = (merge_twins, separate_history, join_calls, find_agents, describe_failures)
# The title stands in lists and in Potato's header, and the whole question is in the conversation anyway.
_LONGEST_TITLE = 1000


@dataclass(frozen=True)
class ItemSettings(RedactionSettings, SelectionSettings):
    detail: Detail = setting("calls", "How much of the trace the run tree shows.", Detail)
    keep_attributes: tuple[str, ...] = setting((), "Copy attributes that match this glob into the item.", many=True)
    prices: Path | None = setting(None, "A file of your own model prices.", Path)


class Skipped(NamedTuple):
    """Why a trace has no item."""

    reason: str


class Heading(NamedTuple):
    """What only the driver knows of an item."""

    id: str
    trace_id: str | None
    revision: int
    losses: Sequence[tuple[str, str]]
    joins_traces: bool = False


class ItemBuilder:
    def __init__(self, settings: ItemSettings, *, with_spans: bool = False) -> None:
        self._settings, self._with_spans = settings, with_spans
        self._prices = Prices(settings.prices)
        self._redactor = Redactor(settings)

    def build(self, trace: Trace) -> FinishedTrace | Skipped:
        item_id, trace_id = (f"{trace.trace_id}-{trace.part}", trace.trace_id) if trace.part else (trace.trace_id, None)
        return self._build([trace], Heading(item_id, trace_id, trace.revision, trace.losses), Decisions())

    def build_session(self, session_id: str, traces: Sequence[Trace]) -> FinishedTrace | Skipped:
        """One item for all the traces of a conversation."""
        losses = sorted({loss for trace in traces for loss in trace.losses})
        return self._build(traces, Heading(session_id, None, 1, losses, joins_traces=True), Decisions())

    def adopt(self, item: Item) -> FinishedTrace | Skipped:
        """Select and redact an item that was made elsewhere."""
        if reason := skip_reason(item, self._settings):
            return Skipped(reason)
        self._redactor.item(item)
        return FinishedTrace(item)

    def _build(self, traces: Sequence[Trace], heading: Heading, decisions: Decisions) -> FinishedTrace | Skipped:
        parts = [repair(runs_of(spans, decisions), decisions) for trace in traces if (spans := self._read(trace))]
        if not parts:
            return Skipped("no_spans")
        root, runs, _ = parts[0]
        if heading.joins_traces:
            parts.sort(key=lambda part: in_time(part.root))
            root = made_up_root("session", [part.root for part in parts])
            root.status = "error" if any(part.root.status == "error" for part in parts) else root.status
            runs = [root, *(run for part in parts for run in part.runs)]
        tree = Tree(root, runs, decisions)
        try:
            for step in _STEPS:
                step(tree)
            return self._finish(tree, heading, all(part.complete for part in parts))
        finally:
            self._release(tree)

    def _read(self, trace: Trace) -> list[SpanFacts]:
        return read_facts(spans_of(trace.records))

    def _release(self, tree: Tree) -> None:
        tree.dismantle()

    def _finish(self, tree: Tree, heading: Heading, is_complete: bool) -> FinishedTrace | Skipped:
        if not any(run.kind == "agent" for run in tree.runs):
            return Skipped("no_agent_work")
        total(tree, self._prices)
        conversation = narrate(tree)
        shown = fold(tree, self._settings.detail)
        nodes = nodes_of(shown, conversation, with_trace_ids=heading.joins_traces)
        item = compose(tree.runs, nodes, conversation.turns, self._settings.keep_attributes)
        _add_heading(item, heading, is_complete)
        finished = self.adopt(item)
        if isinstance(finished, FinishedTrace):
            # The title is cut after redaction, so that the cut cannot leave half a secret that no rule would match.
            if len(item.task_description) > _LONGEST_TITLE:
                item.task_description = item.task_description[: _LONGEST_TITLE - 1] + "…"
            if self._with_spans:
                finished.spans = placed_spans(tree.runs, shown, conversation.runs, item, self._redactor)
        return finished


def session_of(records: Sequence[Record]) -> str | None:
    """The session that a trace belongs to: that of its earliest span which names one."""
    spans = sorted(spans_of(records), key=lambda span: (span.parent_id is not None, span.start_ns))
    return context.session_of([fields_of(span)[0] for span in spans])


def _add_heading(item: Item, heading: Heading, is_complete: bool) -> None:
    item.id, item.trace_id, item.revision = heading.id, heading.trace_id, heading.revision
    item.complete = is_complete and not heading.losses
    item.warnings += [ItemWarning(code=code, message=message) for code, message in heading.losses]
    # Potato shows only this table, so it is where an annotator learns that something is missing.
    if not item.complete:
        item.metadata_table.append(MetadataRow("Complete", "no"))
    messages = {warning.code: warning.message for warning in reversed(item.warnings)}
    item.metadata_table += [MetadataRow("Warning", message) for message in reversed(messages.values())]
