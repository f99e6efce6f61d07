"""Prepares the spans of a finished item for the sinks that forward them."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec.structs import replace

from otel_runtree.dialects.conventions.runtree import ORIGINAL
from otel_runtree.dialects.keys import is_usage_key, usage_attributes
from otel_runtree.model.dialogue import is_instructions, with_sent_texts
from otel_runtree.model.finished import PlacedSpan
from otel_runtree.model.item import Item
from otel_runtree.model.item_parts import Turn
from otel_runtree.model.long_texts import LazyAttributes, in_pieces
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

    turns, placed = with_sent_texts(item.conversation), []
    pieces: dict[str, str] = {}
    for run in runs:
        node = nodes[run.shown_as or run]
        agent_id = agent_ids[run.agent.name].id if run.agent else None
        for position, facts in enumerate(run.spans):
            stands_for_run = position == 0
            span = redactor.span(facts.span)
            if not (stands_for_run and run.usage):
                span = replace(span, attributes=_without_usage(span.attributes))
            entry = PlacedSpan(span, node.id, agent_id=agent_id, usage_attributes=usage_attributes(span.attributes))
            if isinstance(facts.span.attributes, LazyAttributes):
                entry.span = replace(span, attributes=in_pieces(span.attributes, pieces))
            if stands_for_run:
                entry.is_run, entry.is_agent, entry.usage = run in nodes, run.kind == "agent", run.usage
                entry.model = run.model and (node.model if run in nodes else redactor.text(run.model))
                if run.kind == "llm":
                    entry.input, entry.output = _model_call_texts(turns, own_turns.get(run, ()))
                elif run in nodes and node.turn_range:
                    entry.input, entry.output = _run_texts(turns, *node.turn_range, is_aside=node.aside)
            placed.append(entry)
    return placed


def _without_usage(attributes: Attributes) -> Attributes:
    """Rename the usage attributes, so that a backend does not count the same tokens on two spans."""
    return {ORIGINAL + key if is_usage_key(key) else key: value for key, value in attributes.items()}


def _model_call_texts(turns: Sequence[Turn], own: Sequence[int]) -> tuple[str | None, str | None]:
    """A model call's input, which is the last message before its reply, and its output, which is that reply."""
    reply = [index for index in own if turns[index].step_type != "system"]
    if not reply:
        return None, None
    is_aside = turns[reply[0]].aside
    earlier = (turns[index] for index in reversed(range(reply[0])))
    prompt = next((turn for turn in earlier if not is_instructions(turn) and (is_aside or not turn.aside)), None)
    # An aside has its own prompt directly before it. The dialogue, or another aside's reply, is not that prompt.
    has_input = prompt is not None and (not is_aside or (prompt.aside and prompt.step_type != "answer"))
    return prompt.text if prompt and has_input else None, "\n".join(turns[index].text for index in reply)


def _run_texts(turns: Sequence[Turn], first: int, last: int, *, is_aside: bool) -> tuple[str | None, str | None]:
    """A run's input and output, which are its first and last turns if those are a request and a result.

    The asides within a run are neither. A prompt from the application is the request of a run that has no other.
    """
    own = [turn for turn in turns[first : last + 1] if is_aside or not turn.aside]
    request = None
    for turn in (turn for turn in own if not turn.context):
        is_request = turn.step_type == "user" or (turn.step_type == "action" and request is None)
        if is_request or turn.origin == "prompt":
            request = turn.text
        if turn.step_type != "system":
            break
    has_output = bool(own) and own[-1].step_type in ("answer", "observation", "error")
    return request, own[-1].text if has_output else None
