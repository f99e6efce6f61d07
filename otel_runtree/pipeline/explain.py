"""Builds an item while recording each decision, and reports what became of every span and message."""

from __future__ import annotations

from collections import deque
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from otel_runtree.dialects.audit import WatchedAttributes, dialect_names, unread_events
from otel_runtree.dialects.facts import SpanFacts
from otel_runtree.dialects.keys import is_declared
from otel_runtree.dialects.message import Call, Message
from otel_runtree.dialects.payload import decoded
from otel_runtree.dialects.read import read_facts
from otel_runtree.dialects.records import spans_of
from otel_runtree.model.cycles import parent_cycles
from otel_runtree.model.finished import FinishedTrace
from otel_runtree.model.item import Item
from otel_runtree.model.item_parts import ItemWarning, Turn, Usage
from otel_runtree.model.span import LogRecord, Span, Trace
from otel_runtree.pipeline.build import ItemBuilder, ItemHeader, ItemSettings, Skipped
from otel_runtree.pipeline.privacy.redact import Redactor
from otel_runtree.tree.decisions import Content, Decisions, RunDecision, contents_of
from otel_runtree.tree.hierarchy import Tree
from otel_runtree.tree.rules import Rule
from otel_runtree.tree.run import Run, survivor
from otel_runtree.tree.wording import call_text

# This many characters are enough to recognise a message. The item has the whole text.
_PREVIEW_LENGTH = 100


class MessageReport(Struct, omit_defaults=True):
    place: str
    """Where the span has it: `instructions`, `input`, `output`, `result` or `error`."""
    role: str
    text: str
    turn: int | None = None
    """The number of the turn that shows it, from 1."""
    rule: str | None = None
    """Why it is not shown."""
    copy_of: int | None = None
    """The number of a turn with the same text."""


class DecisionReport(Struct, omit_defaults=True):
    action: str
    rule: str
    span_id: str | None = None
    """The other span that the decision is about."""


class SpanReport(Struct, kw_only=True, omit_defaults=True):
    span_id: str | None
    """None for a run that no span records."""
    depth: int
    name: str
    dialects: list[str] = []
    fate: Literal["run", "merged", "folded", "ignored", "no_item"]
    kind: str | None = None
    run_id: str | None = None
    turns: list[int] = []
    decisions: list[DecisionReport] = []
    messages: list[MessageReport] = []
    usage: Usage | None = None
    """The figures that the span states."""
    usage_counted: Usage | None = None
    """What went into the item's total for this call. Only one span of a call has it."""
    unread_attributes: list[str] = []
    """Attributes that no dialect knows."""
    unneeded_attributes: list[str] = []
    """Attributes that a dialect knows, whose field came from a better source or was not needed."""
    unread_events: list[str] = []


class Explanation(Struct, kw_only=True, omit_defaults=True):
    id: str
    skipped: str | None = None
    """Why `convert` writes no item, or `already_an_item` for an input that has no spans to explain."""
    spans: list[SpanReport]
    """Parents first, as the trace links them, and then the runs that have no span."""
    resent_spans: int = 0
    log_records: int = 0
    logs_without_span: int = 0
    usage: Usage | None = None
    warnings: list[ItemWarning] = []
    rules: dict[str, str] = {}
    """What each rule that was applied means."""


class Explainer(ItemBuilder):
    """A builder that leaves an explanation in `explanations` for each item that it builds or skips."""

    def __init__(self, settings: ItemSettings) -> None:
        super().__init__(settings)
        self.explanations: deque[Explanation] = deque()
        self._report: _Report | None = None

    def adopt(self, item: Item) -> FinishedTrace | Skipped:
        self.explanations.append(
            Explanation(id=self._redactor.identifier(item.id), skipped="already_an_item", spans=[])
        )
        return super().adopt(item)

    def _select_and_redact(self, item: Item) -> FinishedTrace | Skipped:
        if self._report:
            self._report.remember_texts(item)
        outcome = super()._select_and_redact(item)
        if isinstance(outcome, Skipped):
            self._redactor.item(item)
        return outcome

    def _build(self, traces: Sequence[Trace], header: ItemHeader, decisions: Decisions) -> FinishedTrace | Skipped:
        report = self._report = _Report(self._redactor)
        try:
            outcome = super()._build(traces, header, report.decisions)
        finally:
            self._report = None
        self.explanations.append(report.finish(header.id, outcome.reason if isinstance(outcome, Skipped) else None))
        return outcome

    def _read(self, trace: Trace) -> list[SpanFacts]:
        assert self._report
        return self._report.read(trace)

    def _finish(self, tree: Tree, header: ItemHeader, is_complete: bool) -> FinishedTrace | Skipped:
        assert self._report
        self._report.merged_runs = {facts: run for run in tree.runs for facts in run.spans}
        return super()._finish(tree, header, is_complete)

    def _dismantle(self, tree: Tree) -> None:
        """Keep the tree whole, because the report follows the links between its runs."""
        assert self._report
        self._report.runs = tree.runs


class _Report:
    def __init__(self, redactor: Redactor) -> None:
        self.decisions = Decisions(is_recorded=True)
        self.runs: Sequence[Run] = ()
        self.merged_runs: dict[SpanFacts, Run] = {}
        """The run of each span before folding. With `detail=spans`, folding gives each merged span a run of its own."""
        self._redactor = redactor
        self._explanation = Explanation(id="", spans=[])
        self._spans: list[Span] = []
        self._item: Item | None = None
        self._first_turn_with: dict[str, int] = {}
        self._previews: dict[str, str] = {}
        self._run_ids: list[str] = []

    def read(self, trace: Trace) -> list[SpanFacts]:
        spans = [replace(span, attributes=WatchedAttributes(span.attributes)) for span in spans_of(trace.records)]
        self._spans += spans
        sent = [record.span_id for record in trace.records if isinstance(record, Span)]
        logs = [record for record in trace.records if isinstance(record, LogRecord)]
        known = {span.span_id for span in spans}
        self._explanation.resent_spans += len(sent) - len(set(sent))
        self._explanation.log_records += len(logs)
        self._explanation.logs_without_span += sum(log.span_id not in known for log in logs)
        return read_facts(spans)

    def remember_texts(self, item: Item) -> None:
        """Note the turns' texts and the runs' ids before redaction changes them, to recognise copies and runs later."""
        self._item, self._run_ids = item, [node.id for node in item.run_tree]
        for number, turn in enumerate(item.conversation, 1):
            self._first_turn_with.setdefault(turn.text, number)

    def finish(self, item_id: str, skipped: str | None) -> Explanation:
        explanation, item, label = self._explanation, self._item, self._redactor.identifier
        explanation.id, explanation.skipped = item.id if item else label(item_id), skipped
        if item:
            explanation.usage, explanation.warnings = item.usage, item.warnings
        self._index_decisions()
        # Reporting reads more attributes, so the unread ones are listed before it starts.
        unread = {id(span): WatchedAttributes.unread(span) for span in self._spans}
        owners = {id(facts.span): (run, facts) for run in self.runs for facts in run.spans}
        for span, depth in _parents_first(self._spans):
            report = SpanReport(span_id=span.span_id, depth=depth, name=self._redactor.name(span.name), fate="ignored")
            report.dialects = dialect_names(span)
            if owner := owners.get(id(span)):
                self._describe(report, *owner)
                report.unread_attributes = [label(key) for key in unread[id(span)] if not is_declared(key)]
                report.unneeded_attributes = [label(key) for key in unread[id(span)] if is_declared(key)]
                report.unread_events = [self._redactor.name(name) for name in unread_events(owner[1].fields)]
            else:
                report.decisions = [DecisionReport("ignored", self._note_rule(Rule.NOT_WORK))]
            explanation.spans.append(report)
        for run in self.runs:
            if not run.spans:
                explanation.spans.append(
                    SpanReport(span_id=None, depth=0, name=self._redactor.name(run.name), fate="run")
                )
                self._describe(explanation.spans[-1], run, None)
        return explanation

    def _index_decisions(self) -> None:
        turns, nodes = (self._item.conversation, self._item.run_tree) if self._item else ((), ())
        self._numbers = {id(turn): number for number, turn in enumerate(turns, 1)}
        self._redacted_ids = {before: node.id for before, node in zip(self._run_ids, nodes, strict=True)}
        self._turns_of: dict[str | None, list[int]] = {}
        for number, turn in enumerate(turns, 1):
            self._turns_of.setdefault(turn.run_id, []).append(number)
        self._fates: dict[Hashable, Rule | Turn] = {}
        for fate, run, contents in self.decisions.contents:
            self._fates |= {_key(survivor(run), content): fate for content in contents}
        self._decisions_on: dict[Hashable, list[RunDecision]] = {}
        for decision in dict.fromkeys(self.decisions.runs):
            self._decisions_on.setdefault(_first_span(decision.run), []).append(decision)

    def _describe(self, report: SpanReport, run: Run, facts: SpanFacts | None) -> None:
        is_own = facts is None or facts is run.spans[0]
        report.kind = run.kind
        report.fate = (
            "no_item" if not self._item else "merged" if not is_own else "run" if run.shown_as is run else "folded"
        )
        report.run_id = self._redacted_ids.get(run.shown_as.node_id) if run.shown_as else None
        report.turns = self._turns_of.get(report.run_id, []) if report.fate == "run" else []
        if facts:
            contents = _contents(facts) if self._item else ()
            report.messages = [self._message(self.merged_runs[facts], *content) for content in contents]
            stated = facts.fields.usage() if facts.fields.has_usage() and not facts.usage else None
            report.usage = stated.plain() if stated else facts.usage
        report.usage_counted = run.usage if is_own and self._item else None
        for action, rule, _, other in self._decisions_on.get(facts or run, ()):
            if action != "usage_ignored" or report.usage:
                other_id = other.span.span_id if other and other.spans else None
                report.decisions.append(DecisionReport(action, self._note_rule(rule), other_id))

    def _message(self, run: Run, place: str, role: str, content: Content, default: Rule | None) -> MessageReport:
        texts = [_text_of(part) for part in (contents_of(content) if isinstance(content, Message) else [content])]
        report = MessageReport(place, role, self._preview(" ".join(texts)))
        fate = self._fates.get(_key(run, content), default)
        report.turn = self._numbers.get(id(fate))
        if fate and not report.turn:
            # A turn is removed from the conversation only when a final-answer call repeats it.
            report.rule = self._note_rule(Rule.FINAL_ANSWER if isinstance(fate, Turn) else fate)
            report.copy_of = next(filter(None, map(self._first_turn_with.get, texts)), None)
        return report

    def _note_rule(self, rule: Rule) -> str:
        """Add the rule to those that the explanation describes, and return its name."""
        self._explanation.rules[rule.name.lower()] = rule.value
        return rule.name.lower()

    def _preview(self, text: str) -> str:
        """The start of the redacted text. It is cut after redaction, since half of a secret would match no rule."""
        if text not in self._previews:
            masked = self._redactor.text(text)
            self._previews[text] = masked if len(masked) <= _PREVIEW_LENGTH else masked[: _PREVIEW_LENGTH - 1] + "…"
        return self._previews[text]


def _key(run: Run, content: Content | None) -> Hashable:
    """Identify a message by its object, since equal messages may have different fates, and a text by its value."""
    return run, content if isinstance(content, str) else id(content)


def _first_span(run: Run) -> Hashable:
    return run.spans[0] if run.spans else run


def _text_of(content: Any) -> str:
    return call_text(content.name, decoded(content.arguments)) if isinstance(content, Call) else str(content)


def _contents(facts: SpanFacts) -> Iterator[tuple[str, str, Content, Rule | None]]:
    """Each piece of content in a span: its place, its role, itself, and the rule that holds if no step looked at it."""
    yield from (("instructions", "system", text, None) for text in facts.instructions)
    yield from (("input", message.role, message, None) for message in facts.inputs)
    yield from (("output", "assistant", content, None) for content in contents_of(facts.reply))
    yield from (("result", "tool", message, None) for message in (*facts.hosted_results, facts.result) if message)
    if facts.kind in ("agent", "chain"):
        fields = facts.fields
        own = ("instructions", "system", fields.instructions()), ("input", "user", fields.task())
        for place, role, text in (*own, ("output", "assistant", fields.answer())):
            if text:
                yield place, role, text, Rule.FRAMEWORK_STATE
    if error := facts.exception or facts.status_message:
        yield "error", "error", error, Rule.FAILURE_TEXT


def _parents_first(spans: Sequence[Span]) -> Iterator[tuple[Span, int]]:
    """The spans with their depths. A span whose parent is missing, or that starts a cycle, has depth 0."""
    ids = {(span.trace_id, span.span_id): at for at, span in enumerate(spans)}
    parents = [ids.get((span.trace_id, span.parent_id or "")) for span in spans]
    for cycle in parent_cycles(range(len(spans)), parents.__getitem__):
        parents[min(cycle)] = None
    children: dict[int | None, list[int]] = {}
    for at, parent in enumerate(parents):
        children.setdefault(parent, []).append(at)
    stack = [(at, 0) for at in reversed(children.get(None, []))]
    while stack:
        at, depth = stack.pop()
        yield spans[at], depth
        stack += [(child, depth + 1) for child in reversed(children.get(at, []))]
