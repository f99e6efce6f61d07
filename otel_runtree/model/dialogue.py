"""Tells an item's dialogue from its asides, and gives back the words and the roles that a model was sent."""

from __future__ import annotations

from msgspec.structs import replace

from otel_runtree.model.item_parts import EMPTY_RESULT, QUOTE_MARK, RunNode, Turn
from otel_runtree.model.item_tree import set_turn_ranges

ASIDE = "aside"
"""The step type under which questions, and Potato, know every turn of an aside."""
ORIGIN_NAMES: dict[str | None, str] = {"summary": "Summary", "prompt": "Application prompt"}
"""What a reader is told about a turn that the application wrote."""


def sent_role(turn: Turn) -> str | None:
    """The role in which the model was sent the turn, if that is not the role of its step type."""
    return turn.sent_as or ("user" if turn.origin else None)


def said_as(turn: Turn) -> str:
    """The kind of turn as a model's history has it, which does not tell a thought from an answer, or an error from a
    result, or a summary from its role.
    """
    kind = sent_role(turn) or turn.step_type
    return {"thought": "answer", "assistant": "answer", "error": "observation"}.get(kind, kind)


def is_instructions(turn: Turn) -> bool:
    return turn.step_type == "system" and not sent_role(turn)


def speaker_label(turn: Turn) -> str:
    """The speaker for a tool that shows nothing else about a turn, such as `Aside: Agent` or `Summary`."""
    speaker = ORIGIN_NAMES.get(turn.origin, turn.speaker)
    return f"Aside: {speaker}" if turn.aside else speaker


def aside_agents(turns: list[Turn]) -> set[str]:
    """The agents that take no part in the dialogue, such as a guard."""
    in_asides = {turn.agent_id for turn in turns if turn.aside and turn.agent_id}
    return in_asides.difference(turn.agent_id for turn in turns if not turn.aside)


def without_asides(turns: list[Turn], runs: list[RunNode]) -> tuple[list[Turn], list[RunNode]]:
    """The turns of the dialogue, and the runs with ranges that point into those turns."""
    dialogue = [turn for turn in turns if not turn.aside]
    if len(dialogue) < len(turns):
        runs = [replace(run) for run in runs]
        set_turn_ranges(runs, dialogue)
    return dialogue, runs


def with_sent_texts(turns: list[Turn]) -> list[Turn]:
    """The turns with their quotes filled in, and with no text for an empty result. The given turns are not changed."""
    # No true quote is longer than the whole conversation. Quotes of quotes could otherwise double with every turn.
    longest_quote = sum(len(turn.text) + 1 for turn in turns)
    texts: dict[str | None, str] = {}
    sent = []
    for turn in turns:
        if turn.quotes:
            sent.append(replace(turn, text=_filled_in(turn.text, turn.quotes, texts, longest_quote), quotes=None))
        elif turn.step_type == "observation" and turn.text == EMPTY_RESULT:
            sent.append(replace(turn, text=""))
        else:
            sent.append(turn)
        texts[turn.turn_id] = sent[-1].text
    return sent


def _filled_in(text: str, quotes: list[list[str]], texts: dict[str | None, str], longest_quote: int) -> str:
    """A mark stays if any of the turns that it stands for is missing."""
    filled, *after_marks = text.split(QUOTE_MARK, len(quotes))
    for turn_ids, after in zip(quotes, after_marks, strict=False):
        quoted = [texts[turn_id] for turn_id in turn_ids if turn_id in texts]
        is_whole = 0 < len(quoted) == len(turn_ids) and sum(map(len, quoted)) <= longest_quote
        filled += ("\n".join(quoted) if is_whole else QUOTE_MARK) + after
    return filled
