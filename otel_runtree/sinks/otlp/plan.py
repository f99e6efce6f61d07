"""Which spans a backend still lacks, what each is shown as, and which carry tokens.

A backend keeps the first copy of a span and ignores corrections. So a revision cannot take back what an earlier one
said: it can only add spans, and must not show a call, or count its tokens, a second time.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from msgspec import Struct

from otel_runtree.finished import FinishedTrace, PlacedSpan
from otel_runtree.item import RunNode, Usage
from otel_runtree.span import Span

KIND = "openinference.span.kind"
# The run tree has no type for these, so the emitter knows better.
_FINER_KINDS = ("EMBEDDING", "RERANKER", "GUARDRAIL", "EVALUATOR", "PROMPT")
_KINDS = {"chain": "CHAIN", "llm": "LLM", "tool": "TOOL", "retriever": "RETRIEVER"}


class Sent(Struct, array_like=True, gc=False):
    """What a backend was told of one span."""

    kind: str
    tokens: int
    doubted_in: int | None = None
    """The revision in which the span's request met a partial success. Nobody knows which of its spans were taken."""


class Planned(Struct):
    placed: PlacedSpan
    run: RunNode
    kind: str
    """An OpenInference span kind."""
    usage: Usage | None

    @property
    def key(self) -> str:
        return _key(self.placed.span)

    @property
    def tokens(self) -> int:
        return _tokens(self.usage)


def plan(trace: FinishedTrace, sent: Mapping[str, Sent]) -> list[Planned]:
    """The spans that are not in `sent`, parents first."""
    runs = {run.id: run for run in trace.item.run_tree}
    old = [placed for placed in trace.spans if _key(placed.span) in sent]
    shown = {(placed.run_id, sent[_key(placed.span)].kind) for placed in old}
    new = []
    for placed in _worth_sending(trace.spans):
        if _key(placed.span) not in sent:
            run = runs[placed.run_id]
            kind = _kind(placed, run)
            is_late_twin = placed.is_run and (run.id, kind) in shown
            new.append(Planned(placed, run, "CHAIN" if is_late_twin else kind, placed.usage))

    # Tokens that went out on a span that no longer owns them: on a twin, or on a parent whose calls came late.
    surplus = sum(one.tokens for one in sent.values()) - sum(_tokens(placed.usage) for placed in old)
    known_runs = {placed.run_id for placed in old}
    for planned in sorted(new, key=lambda planned: planned.run.id not in known_runs):
        if 0 < planned.tokens <= surplus:
            surplus -= planned.tokens
            planned.usage = None
    return new


def _kind(placed: PlacedSpan, run: RunNode) -> str:
    if placed.is_run:
        kind = "AGENT" if placed.is_agent else _KINDS[run.run_type]
    else:
        # With `detail=agents` a model call has no run of its own.
        kind = "LLM" if placed.model else "CHAIN"
    said = placed.span.attributes
    if kind not in ("CHAIN", "LLM"):
        return kind
    if said.get(KIND) in _FINER_KINDS:
        return str(said[KIND])
    return "EMBEDDING" if placed.usage and said.get("gen_ai.operation.name") == "embeddings" else kind


def _worth_sending(spans: Sequence[PlacedSpan]) -> list[PlacedSpan]:
    """A span that is still open would shut out its own final form, so it goes only where it holds up ended spans."""
    needed: set[str | None] = set()
    worth = []
    for placed in reversed(spans):
        if placed.span.end_ns is not None or placed.span.span_id in needed:
            needed.add(placed.span.parent_id)
            worth.append(placed)
    return worth[::-1]


def _key(span: Span) -> str:
    return span.span_id if span.end_ns is not None else f"{span.span_id} open"


def _tokens(usage: Usage | None) -> int:
    return (usage.input_tokens or 0) + (usage.output_tokens or 0) if usage else 0
