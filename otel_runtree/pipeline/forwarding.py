"""Prepares the spans of a finished item for the sinks that forward them."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec.structs import replace

from otel_runtree.dialects.conventions.runtree import ORIGINAL
from otel_runtree.dialects.keys import is_usage_key, usage_attributes
from otel_runtree.model.finished import PlacedSpan
from otel_runtree.model.item import Item
from otel_runtree.model.item_parts import Turn
from otel_runtree.model.span import Attributes
from otel_runtree.pipeline.privacy.redact import Redactor
from otel_runtree.tree.run import Run


def placed_spans(
    runs: Sequence[Run], shown: Sequence[Run], turn_runs: Sequence[Run], item: Item, redactor: Redactor
) -> list[PlacedSpan]:
    """Redact each span, and link it to its node in the item.

    `shown` has the run of each node of the item's run tree, and `turn_runs` has the run of each turn, both in order.
    """
    nodes = dict(zip(shown, item.run_tree, strict=True))
    agent_ids = dict(zip(dict.fromkeys(run.name for run in runs if run.kind == "agent"), item.agents, strict=True))
    own_turns: dict[Run, list[int]] = {}
    for index, run in enumerate(turn_runs):
        own_turns.setdefault(run, []).append(index)
        if run.request and item.conversation[index].step_type == "action":
            own_turns.setdefault(run.request.llm, []).append(index)

    placed = []
    for run in runs:
        node = nodes[run.shown_as or run]
        agent_id = agent_ids[run.agent.name].id if run.agent else None
        for position, facts in enumerate(run.spans):
            stands_for_run = position == 0
            span = redactor.span(facts.span)
            if not (stands_for_run and run.usage):
                span = replace(span, attributes=_without_usage(span.attributes))
            entry = PlacedSpan(span, node.id, agent_id=agent_id, usage_attributes=usage_attributes(span.attributes))
            if stands_for_run:
                entry.is_run, entry.is_agent, entry.usage = run in nodes, run.kind == "agent", run.usage
                entry.model = run.model and (node.model if run in nodes else redactor.text(run.model))
                if run.kind == "llm":
                    entry.input, entry.output = _model_call_texts(item.conversation, own_turns.get(run, ()))
                elif run in nodes and node.turn_range:
                    entry.input, entry.output = _run_texts(item.conversation, *node.turn_range)
            placed.append(entry)
    return placed


def _without_usage(attributes: Attributes) -> Attributes:
    """Rename the usage attributes, so that a backend does not count the same tokens on two spans."""
    return {ORIGINAL + key if is_usage_key(key) else key: value for key, value in attributes.items()}


def _model_call_texts(turns: Sequence[Turn], own: Sequence[int]) -> tuple[str | None, str | None]:
    """A model call's input, which is the last turn before it, and its output, which is all of its own turns."""
    if not own:
        return None, None
    prompt = next((turns[index].text for index in reversed(range(own[0])) if turns[index].step_type != "system"), None)
    return prompt, "\n".join(turns[index].text for index in own)


def _run_texts(turns: Sequence[Turn], first: int, last: int) -> tuple[str | None, str | None]:
    """A run's input and output, which are its first and last turns if those are a request and a result."""
    new_turns = (turns[index] for index in range(first, last + 1) if not turns[index].context)
    opening = next((turn for turn in new_turns if turn.step_type != "system"), None)
    has_input = opening is not None and opening.step_type in ("user", "action")
    has_output = turns[last].step_type in ("answer", "observation", "error")
    return opening.text if opening and has_input else None, turns[last].text if has_output else None
