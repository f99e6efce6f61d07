"""The spans of a finished item, made ready for sinks that pass them on."""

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
    runs: Sequence[Run], shown: Sequence[Run], speakers: Sequence[Run], item: Item, redactor: Redactor
) -> list[PlacedSpan]:
    """`shown` lines up with the redacted item's run tree and `speakers` with its turns."""
    nodes = dict(zip(shown, item.run_tree, strict=True))
    agent_ids = dict(zip(dict.fromkeys(run.name for run in runs if run.kind == "agent"), item.agents, strict=True))
    own_turns: dict[Run, list[int]] = {}
    for index, run in enumerate(speakers):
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
                    entry.input, entry.output = _exchange(item.conversation, own_turns.get(run, ()))
                elif run in nodes and node.turn_range:
                    entry.input, entry.output = _ends(item.conversation, *node.turn_range)
            placed.append(entry)
    return placed


def _without_usage(attributes: Attributes) -> Attributes:
    return {ORIGINAL + key if is_usage_key(key) else key: value for key, value in attributes.items()}


def _exchange(turns: Sequence[Turn], own: Sequence[int]) -> tuple[str | None, str | None]:
    """The last turn before a model call's own, and all of its own."""
    if not own:
        return None, None
    heard = next((turns[index].text for index in reversed(range(own[0])) if turns[index].step_type != "system"), None)
    return heard, "\n".join(turns[index].text for index in own)


def _ends(turns: Sequence[Turn], first: int, last: int) -> tuple[str | None, str | None]:
    asked = (turns[index] for index in range(first, last + 1) if not turns[index].context)
    opening = next((turn for turn in asked if turn.step_type != "system"), None)
    has_input = opening is not None and opening.step_type in ("user", "action")
    has_output = turns[last].step_type in ("answer", "observation", "error")
    return opening.text if opening and has_input else None, turns[last].text if has_output else None
