"""Makes a run of each span, and corrects the kinds that only a span's neighbours give away."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from otel_runtree.dialects.facts import SpanFacts
from otel_runtree.dialects.read import is_stock_name
from otel_runtree.tree.decisions import Decisions
from otel_runtree.tree.rules import Rule
from otel_runtree.tree.run import Run


def runs_of(spans: Sequence[SpanFacts], decisions: Decisions) -> list[Run]:
    """One run for each span, not yet linked."""
    runs = [Run.of(facts) for facts in spans]
    _find_unmarked_agents(runs, decisions)
    _find_unknown_wrappers(runs, decisions)
    return runs


def _find_unmarked_agents(runs: Sequence[Run], decisions: Decisions) -> None:
    suspects = [
        run
        for run in runs
        if run.spans[0].parent_is_agent or (run.agent_name and run.kind == "chain" and not run.kind_is_stated)
    ]
    by_id = {run.id: run for run in runs} if suspects else {}
    for run in suspects:
        parent = by_id.get(run.span.parent_id or "")
        if run.spans[0].parent_is_agent:
            if parent and parent.kind == "chain":
                parent.kind, parent.name_is_chosen = "agent", not is_stock_name(parent.name)
                decisions.note("reclassified", Rule.HOLDS_AGENT_LOOP, parent)
        elif not run.is_wrapper and not (parent and parent.agent_name == run.agent_name):
            run.kind, run.name, run.name_is_chosen = "agent", run.agent_name or run.name, True
            decisions.note("reclassified", Rule.NAMES_AN_AGENT, run)


def _find_unknown_wrappers(runs: Sequence[Run], decisions: Decisions) -> None:
    """Find the loop of a framework that no dialect knows: spans that recur, from the library of the model calls.

    A library's scope has a version, which an application's seldom has.
    """
    plain = [run for run in runs if run.kind == "chain" and not (run.is_wrapper or run.is_step or run.kind_is_stated)]
    if len(plain) < 2:
        return
    libraries = {run.spans[0].library for run in runs if run.kind == "llm" and run.span.origin.scope_version} - {None}
    recurring = Counter(run.name.rstrip("0123456789") for run in plain)
    for run in plain:
        if run.spans[0].library in libraries and recurring[run.name.rstrip("0123456789")] > 1:
            run.is_wrapper = True
            decisions.note("reclassified", Rule.RECURRING_LIBRARY_SPAN, run)
