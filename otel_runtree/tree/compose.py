"""The item around a run tree and its conversation: title, context, warnings and the table of details."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from otel_runtree.dialects import context
from otel_runtree.dialects.parameters import definitions_in, own_definition
from otel_runtree.dialects.reader import FieldReader
from otel_runtree.dialects.scores import Evaluation
from otel_runtree.model.details import details_of
from otel_runtree.model.item import Item
from otel_runtree.model.item_json import SCHEMA_VERSION
from otel_runtree.model.item_parts import Agent, ItemWarning, Link, RunNode, Score, ToolDefinition, Turn
from otel_runtree.tree.hierarchy import Tree
from otel_runtree.tree.run import Run

# Without a limit, a trace of 10,000 damaged spans would give an item that holds little but warnings.
_MOST_WARNINGS_OF_A_KIND = 20
# A batch job may link to every message that it took from a queue.
_MOST_LINKS = 1000


def compose(tree: Tree, nodes: list[RunNode], turns: list[Turn], keep_attributes: Sequence[str]) -> Item:
    """The caller sets what only the driver knows."""
    runs = tree.runs
    readers = [facts.fields for run in runs for facts in run.spans]
    root, agents = nodes[0], _agents(runs)
    case_id, case_attempt = _case_of(readers, tree)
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
        agent_name=next((run.name for run in runs if run.kind == "agent" and not run.aside_rule), None),
        agents=agents,
        service=context.from_resource(readers, "service"),
        session_id=context.session_of(readers),
        user_id=context.context_of(readers, "user_id"),
        environment=context.context_of(readers, "environment"),
        version=context.context_of(readers, "version"),
        prompt_version=context.prompts_of(readers),
        case_id=case_id,
        case_attempt=case_attempt,
        tags=context.context_of(readers, "tags") or [],
        attributes=context.kept_attributes(readers, keep_attributes),
        started_at=root.started_at,
        duration_ms=root.duration_ms,
        usage=root.usage,
        links=_links(runs),
        warnings=_warnings(tree),
        metadata_table=[],
        conversation=turns,
        run_tree=nodes,
    )
    _name_other_services(item, runs)
    if any(node.trace_id for node in nodes):
        _name_users(nodes, readers)
    item.metadata_table = details_of(item, (run.model for run in runs))
    return item


def scores_of(runs: Sequence[Run], evaluations: Sequence[Evaluation]) -> list[Score]:
    """Each score with the run that shows the span, or the model call, that it judges."""
    by_span: dict[str | None, Run] = {facts.span.span_id: run for run in runs for facts in run.spans}
    by_response = {run.response_id: run for run in runs if run.response_id}
    scores = []
    for feedback, response_id in evaluations:
        run = by_response.get(response_id or "") or by_span.get(feedback.span_id)
        scores.append(replace(feedback.score, run_id=(run.shown_as or run).node_id if run else None))
    return scores


def _case_of(readers: Sequence[FieldReader], tree: Tree) -> tuple[str | None, str | None]:
    """The trace's case and attempt. A framework's own trace around a loop over the cases may hold them all."""
    named = {reader.get("case_id") for reader in readers if "case_id" in reader.sources} - {None}
    if len(named) > 1:
        message = f"The trace holds the runs of {len(named):,} cases, so it has no case id."
        tree.warnings.append(("several_cases", message))
        return None, None
    if not named:
        return context.from_resource(readers, "case_id"), None
    return named.pop(), context.context_of(readers, "case_attempt")


def _name_other_services(item: Item, runs: Sequence[Run]) -> None:
    resource = next((run.span.origin.resource for run in runs if run.spans), None)
    others = {
        run.node_id: context.from_resource([facts.fields], "service")
        for run in runs
        if run.node_id and run.spans and (facts := run.spans[0]).span.origin.resource is not resource
    }
    for node in item.run_tree if others else ():
        if (service := others.get(node.id)) != item.service:
            node.service = service


def _name_users(nodes: Sequence[RunNode], readers: Sequence[FieldReader]) -> None:
    """Give each trace's user to its first run. The item names only one, and `forget` must find the others too."""
    by_trace: dict[str | None, list[FieldReader]] = {}
    for reader in readers:
        by_trace.setdefault(reader.span.trace_id, []).append(reader)
    for node in nodes:
        if own := by_trace.pop(node.trace_id, None):
            node.user_id = context.context_of(own, "user_id")


def _links(runs: Sequence[Run]) -> list[Link]:
    found = {
        (link.trace_id, link.span_id, (run.shown_as or run).node_id): None
        for run in runs
        for facts in run.spans
        for link in facts.span.links
        if link.trace_id.strip("0") and link.span_id.strip("0")
    }
    if len(found) > _MOST_LINKS:
        runs[0].warn("links_cut", f"The spans have {len(found):,} links, of which the first {_MOST_LINKS:,} are kept.")
    return [Link(trace_id=trace, span_id=span, run_id=run) for trace, span, run in list(found)[:_MOST_LINKS]]


def _agents(runs: Sequence[Run]) -> list[Agent]:
    offers: dict[str, dict[str, ToolDefinition]] = {}
    last_offer: dict[str, Any] = {}
    for run in runs:
        if run.agent and run.kind in ("agent", "llm"):
            name = run.agent.name
            offered = offers.setdefault(name, {})
            if (offer := run.first(FieldReader.offered_tools)) and offer != last_offer.get(name):
                last_offer[name] = offer
                for definition in definitions_in(offer):
                    if definition.parameters or not _is_described(offered.get(definition.name)):
                        offered[definition.name] = definition
    names = {name: list(offered) for name, offered in offers.items()}
    # Where the offer was not recorded, the span of a tool that was called may describe it.
    for run in runs:
        if (request := run.request) and request.llm.agent and request.call.name:
            offered, tool = offers[request.llm.agent.name], run.tool or run
            if not _is_described(offered.get(name := request.call.name)):
                offered[name] = own_definition(name, tool.stated("tool_description"), tool.stated("tool_schema"))
    return [
        Agent(name, names[name] or None, list(filter(_is_described, offered.values())) or None)
        for name, offered in offers.items()
    ]


def _is_described(definition: ToolDefinition | None) -> bool:
    return definition is not None and (definition.description is not None or definition.parameters is not None)


def _has_whole_record(run: Run) -> bool:
    """True if one of a model call's spans holds its whole exchange, so that nothing is lost by the cut in another."""
    return not run.input_is_cut and any(
        facts.inputs and facts.reply and all(code != "cut_content" for code, _ in facts.fields.warnings)
        for facts in run.spans
    )


def _warnings(tree: Tree) -> list[ItemWarning]:
    found: dict[tuple[str, str | None, str], None] = {}
    for run in tree.runs:
        run_id = run.shown_as.node_id if run.shown_as else None
        for code, message in run.warnings:
            found[code, run_id, message] = None
        for facts in run.spans:
            for code, message in facts.fields.warnings:
                if code != "cut_content" or not _has_whole_record(run):
                    found[code, run_id, message] = None
    found |= {(code, None, message): None for code, message in tree.warnings}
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
