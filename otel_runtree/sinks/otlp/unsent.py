"""Works out which spans a backend still lacks, the kind that each is shown as, and which of them carry tokens.

A backend keeps the first copy of a span and ignores corrections. So a revision can only add spans, and must not show a
call, or count its tokens, a second time.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from msgspec import Struct, field

from otel_runtree.model.finished import FinishedTrace, PlacedSpan
from otel_runtree.model.item_parts import RunNode, Usage
from otel_runtree.model.span import Span

KIND = "openinference.span.kind"
# The run tree has no type for these kinds, so the emitter's kind is kept.
_FINER_KINDS = ("EMBEDDING", "RERANKER", "GUARDRAIL", "EVALUATOR", "PROMPT")
_KINDS = {"chain": "CHAIN", "llm": "LLM", "tool": "TOOL", "retriever": "RETRIEVER"}


class SentSpan(Struct, omit_defaults=True):
    """The kind and the tokens with which a span was sent. The stored field names are part of the journal's format."""

    kind: str
    tokens: int
    partial_success_in: int | None = field(default=None, name="doubted_in")
    """The revision whose request got a partial success, which does not say which of the spans were taken."""


class OutgoingSpan(Struct):
    placed: PlacedSpan
    run: RunNode
    kind: str
    """An OpenInference span kind."""
    usage: Usage | None
    usage_only: bool = False
    """True if the span was sent before its usage was known, so that only the usage is left to send."""

    @property
    def key(self) -> str:
        return _key(self.placed.span)

    @property
    def tokens(self) -> int:
        return _tokens(self.usage)


def unsent_spans(trace: FinishedTrace, sent: Mapping[str, SentSpan]) -> list[OutgoingSpan]:
    """The spans that are not in `sent` yet, parents first."""
    runs = {run.id: run for run in trace.item.run_tree}
    already_sent = [(placed, previous) for placed in trace.spans if (previous := sent.get(_key(placed.span)))]
    shown = {(placed.run_id, previous.kind) for placed, previous in already_sent}
    unsent = [
        OutgoingSpan(placed, runs[placed.run_id], previous.kind, placed.usage, usage_only=True)
        for placed, previous in already_sent
        if _tokens(placed.usage) and not previous.tokens
    ]
    for placed in _sendable(trace.spans):
        if _key(placed.span) not in sent:
            run = runs[placed.run_id]
            kind = _kind(placed, run)
            # A second instrumentation's span of a call that the backend already shows must not look like a new call.
            is_duplicate = placed.is_run and (run.id, kind) in shown
            unsent.append(OutgoingSpan(placed, run, "CHAIN" if is_duplicate else kind, placed.usage))

    # Some tokens may have been sent on a span that no longer owns them: a second record of the same call, or a parent
    # whose calls came late. The spans that own them now are sent without usage.
    misplaced = [
        (placed.run_id, previous.tokens) for placed, previous in already_sent if previous.tokens and not placed.usage
    ]
    surplus = sum(tokens for _, tokens in misplaced)
    for outgoing in _at_or_beneath({run_id for run_id, _ in misplaced}, unsent, trace.item.run_tree):
        if 0 < outgoing.tokens <= surplus:
            surplus -= outgoing.tokens
            outgoing.usage = None
    return [outgoing for outgoing in unsent if outgoing.usage or not outgoing.usage_only]


def _at_or_beneath(run_ids: set[str], spans: Sequence[OutgoingSpan], runs: Sequence[RunNode]) -> list[OutgoingSpan]:
    """The spans of these runs and of their descendants.

    The nearest come first, since an agent's total covers its own calls and may leave out its sub-agents'.
    """
    distance = dict.fromkeys(run_ids, 0)
    for run in runs:
        if run.parent_id in distance:
            distance.setdefault(run.id, distance[run.parent_id] + 1)
    return sorted((span for span in spans if span.run.id in distance), key=lambda span: distance[span.run.id])


def _kind(placed: PlacedSpan, run: RunNode) -> str:
    if placed.is_run:
        kind = "AGENT" if placed.is_agent else _KINDS[run.run_type]
    else:
        # With `detail=agents` a model call has no run of its own. An empty one is folded at any detail.
        kind = "LLM" if placed.model and (placed.usage or placed.output) else "CHAIN"
    attributes = placed.span.attributes
    if kind not in ("CHAIN", "LLM"):
        return kind
    if attributes.get(KIND) in _FINER_KINDS:
        return str(attributes[KIND])
    return "EMBEDDING" if placed.usage and attributes.get("gen_ai.operation.name") == "embeddings" else kind


def _sendable(spans: Sequence[PlacedSpan]) -> list[PlacedSpan]:
    """The final spans, and their ancestors even if those are not final.

    Other spans are held back, since a backend that has an early form of a span ignores its final form.
    """
    needed: set[str | None] = set()
    sendable = []
    for placed in reversed(spans):
        if _is_final(placed.span) or placed.span.span_id in needed:
            needed.add(placed.span.parent_id)
            sendable.append(placed)
    return sendable[::-1]


def _is_final(span: Span) -> bool:
    """False for a span that is still open, or that is known so far only from its log records."""
    return span.end_ns is not None and "runtree.awaited" not in span.attributes


def _key(span: Span) -> str:
    return span.span_id if _is_final(span) else f"{span.span_id} draft"


def _tokens(usage: Usage | None) -> int:
    return (usage.input_tokens or 0) + (usage.output_tokens or 0) if usage else 0
