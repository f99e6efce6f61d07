"""The item around a run tree and its conversation: title, context, warnings and the table of details."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from otel_runtree.dialects import context
from otel_runtree.dialects.envelopes import tool_names_in
from otel_runtree.dialects.reader import FieldReader
from otel_runtree.item import SCHEMA_VERSION, Agent, Item, ItemWarning, MetadataRow, RunNode, Turn
from otel_runtree.tree.run import Run

# Nobody reads more, and a trace of 10,000 damaged spans must not make an item of warnings.
_MOST_WARNINGS_OF_A_KIND = 20
_SPOKEN = frozenset({"user", "thought", "answer", "observation"})


def compose(runs: Sequence[Run], nodes: list[RunNode], turns: list[Turn], keep_attributes: Sequence[str]) -> Item:
    """`runs` is every run, folded or not, parents first. The caller sets what only the driver knows."""
    readers = [facts.fields for run in runs for facts in run.spans]
    root, agents = nodes[0], _agents(runs)
    asked = [turn for turn in turns if turn.step_type == "user"]
    # A run that only resumes an earlier one is titled by what it carries on with.
    task = next((turn.text for turn in asked if not turn.context), asked[-1].text if asked else root.name)
    item = Item(
        schema_version=SCHEMA_VERSION,
        id="",
        revision=1,
        complete=False,
        status=root.status,
        task_description=task,
        agent_name=agents[0].id if agents else None,
        agents=agents,
        service=context.from_resource(readers, "service"),
        session_id=context.session_of(readers),
        user_id=context.context_of(readers, "user_id"),
        environment=context.context_of(readers, "environment"),
        version=context.context_of(readers, "version"),
        tags=context.context_of(readers, "tags") or [],
        attributes=context.kept_attributes(readers, keep_attributes) if keep_attributes else {},
        started_at=root.started_at,
        duration_ms=root.duration_ms,
        usage=root.usage,
        warnings=_warnings(runs, turns),
        metadata_table=[],
        conversation=turns,
        run_tree=nodes,
    )
    item.metadata_table = [MetadataRow(name, value) for name, value in _details(item, runs) if value]
    return item


def _agents(runs: Sequence[Run]) -> list[Agent]:
    tools: dict[str, dict[str, None]] = {}
    last_offer: dict[str, Any] = {}
    for run in runs:
        if run.kind == "agent":
            tools.setdefault(run.name, {})
        elif run.kind == "llm" and run.agent:
            name = run.agent.name
            if (offer := run.first(FieldReader.offered_tools)) and offer != last_offer.get(name):
                last_offer[name] = offer
                tools[name] |= dict.fromkeys(tool_names_in(offer))
    return [Agent(name, list(offered) or None) for name, offered in tools.items()]


def _warnings(runs: Sequence[Run], turns: Sequence[Turn]) -> list[ItemWarning]:
    found: dict[tuple[str, str | None, str], None] = {}
    for run in runs:
        run_id = run.shown_as.node_id if run.shown_as else None
        for code, message in run.warnings:
            found[code, run_id, message] = None
        for facts in run.spans:
            for code, message in facts.fields.warnings:
                found[code, run_id, message] = None
    if not any(turn.step_type in _SPOKEN for turn in turns):
        calls = (run for run in runs if run.kind == "llm" and run.status != "error")
        if call := next(calls, None):
            switch = context.content_switch(call.span)
            message = f"The spans hold no message content. To record it, {switch}."
            found["no_content", None, message] = None
    if not found:
        return []

    counts: Counter[str] = Counter()
    warnings = []
    for code, run_id, message in found:
        counts[code] += 1
        if counts[code] <= _MOST_WARNINGS_OF_A_KIND:
            warnings.append(ItemWarning(code=code, run_id=run_id, message=message))
    for code, count in counts.items():
        if count > _MOST_WARNINGS_OF_A_KIND:
            warnings.append(
                ItemWarning(code=code, message=f"And {count - _MOST_WARNINGS_OF_A_KIND:,} more like these.")
            )
    return warnings


def _details(item: Item, runs: Sequence[Run]) -> Iterator[tuple[str, str | None]]:
    yield "Model", ", ".join(dict.fromkeys(run.model for run in runs if run.model))
    yield "Service", item.service
    yield "Session", item.session_id
    yield "Started", item.started_at
    yield "Duration", None if item.duration_ms is None else f"{item.duration_ms / 1000:.2f} s"
    if usage := item.usage:
        known = [count for count in (usage.input_tokens, usage.output_tokens) if count is not None]
        counts = {
            "Input Tokens": usage.input_tokens,
            "Cached Tokens": usage.cache_read_tokens or None,
            "Output Tokens": usage.output_tokens,
            "Total Tokens": sum(known) if known else None,
        }
        yield from ((name, str(count)) for name, count in counts.items() if count is not None)
        if usage.cost_usd is not None:
            lacking = f" (lacks {usage.unpriced_calls} of the calls)" if usage.unpriced_calls else ""
            yield "Cost", f"${usage.cost_usd:.{4 if usage.cost_usd >= 0.01 else 6}f}{lacking}"
