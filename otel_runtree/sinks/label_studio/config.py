"""Label Studio's labelling config for our questions, and the task that an item becomes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any
from xml.etree.ElementTree import Element, SubElement, indent, tostring

import msgspec

from otel_runtree.model.dialogue import speaker_label
from otel_runtree.model.item import Item
from otel_runtree.model.item_parts import Turn
from otel_runtree.model.questions import Question, turn_key
from otel_runtree.model.seen import seen_in

# No question's name can be one of these, since it begins with a letter.
_TURNS, _TASK = "_turns", "_task"
DATA_KEYS = frozenset(("task", "item_id", "revision", "status", "questions", "seen", "turns"))
"""The keys that `task_data` writes."""
# Without this, line ends collapse, every turn shows a time of zero, and a long result fills the page.
_STYLE = (
    '[class*="dialoguetext"]{white-space:pre-wrap;display:block;max-height:24em;overflow-y:auto} '
    '[class*="titleWrapper"] [class*="time"]{display:none}'
)


def labelling_config(questions: Sequence[Question]) -> str:
    view = Element("View")
    SubElement(view, "Style").text = _STYLE
    SubElement(view, "Text", name=_TASK, value="$task")
    # The run's own questions come first, where they are seen.
    for question in sorted(questions, key=lambda question: question.turns is not None):
        # Label Studio reads `$` as the start of a variable, so a full-width dollar sign takes its place.
        SubElement(view, "Header", value=_heading(question).replace("$", "\uff04"), size="5")
        _add_control(view, question)
    SubElement(view, "Paragraphs", name=_TURNS, value="$turns", layout="dialogue", nameKey="speaker", textKey="text")
    indent(view)
    return tostring(view, "unicode")


def _heading(question: Question) -> str:
    """Label Studio offers a turn's question on every turn, so the heading says where it is meant."""
    notes = [f"1 is {question.low}"] if question.low else []
    notes += [f"{question.size} is {question.high}"] if question.high else []
    if binding := question.turns:
        filters = (binding.step_types, binding.tools, binding.agents, binding.runs)
        limits = [" or ".join(names) for names in filters if names] + ["of a sub-agent"] * binding.sub_agents
        notes.append(f"turns: {', '.join(limits) or 'any'}")
    return (question.prompt or question.name) + (f" ({'; '.join(notes)})" if notes else "")


def _add_control(view: Element, question: Question) -> None:
    shared = {"name": question.name, "toName": _TURNS} | ({"required": "true"} if question.required else {})
    options = [str(point + 1) for point in range(question.size)] if question.type == "scale" else question.options
    if question.type == "text":
        if question.turns:
            # Text can be attached only to a turn that has been marked with some label.
            marker = SubElement(view, "ParagraphLabels", name=f"_{question.name}", toName=_TURNS)
            SubElement(marker, "Label", value=question.name)
            shared |= {"perRegion": "true"}
        SubElement(view, "TextArea", shared, maxSubmissions="1", editable="true")
    elif question.turns:
        control = SubElement(
            view, "ParagraphLabels", shared, choice="multiple" if question.type == "multiple" else "single"
        )
        control.extend(Element("Label", value=option) for option in options)
    else:
        choice = "multiple" if question.type == "multiple" else "single-radio"
        control = SubElement(view, "Choices", shared, choice=choice, showInline="true")
        control.extend(Element("Choice", value=option) for option in options)


def task_data(item: Item, questions: Sequence[Question]) -> dict[str, Any]:
    """A label comes back as an index into `turns`, which gives its turn's id. It covers what `seen` records."""
    return {
        "task": _storable(item.task_description),
        "item_id": item.id,
        "revision": item.revision,
        "status": item.status,
        "questions": [question.name for question in questions],
        "seen": msgspec.to_builtins(seen_in(item)),
        "turns": [
            {"turn_id": turn_key(turn, position), "speaker": _speaker(turn), "text": _storable(turn.text) or " "}
            | ({"context": True} if turn.context else {})
            for position, turn in enumerate(item.conversation)
        ],
    }


def _speaker(turn: Turn) -> str:
    speaker = f"{turn.agent_id}: {speaker_label(turn)}" if turn.agent_id else speaker_label(turn)
    return _storable(f"Replayed, not to be labelled: {speaker}" if turn.context else speaker)


def _storable(text: str) -> str:
    """PostgreSQL, which Label Studio often runs on, cannot hold a NUL in JSON."""
    return text.replace("\0", "\ufffd")
