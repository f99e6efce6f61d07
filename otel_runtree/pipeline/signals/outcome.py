"""Signals of how a run ended: an unrecovered failure, an answer that was cut or is missing, or a bad score."""

from __future__ import annotations

import re
from collections.abc import Iterator

from otel_runtree.model.item import Item
from otel_runtree.model.item_parts import Score
from otel_runtree.pipeline.signals.calls import PairedCall
from otel_runtree.pipeline.signals.scores import is_bad, words_of
from otel_runtree.pipeline.signals.signal import Signal

BAD_SCORE_MESSAGE = "the score "
"""How the message of a `bad_score` signal begins. By this the viewer finds it in the reason that `select` gave."""

# These are the finish reasons for a token limit from OpenAI, Anthropic, Gemini, Bedrock and the Responses API.
_TOKEN_LIMIT = re.compile(r"length|max_?(output_?)?tokens|model_context_window_exceeded", re.IGNORECASE)
# An agent needs no answer after a tool with such a name, which hands over to a person, waits for one, or ends the chat.
_ENDS_THE_TURN = re.compile(
    r"""\b(transfer|hand\ ?(off|over)|connect|route|forward|contact|call|request)\b
        .*\b(human|person|operator|representative|staff|live\ agent)s?\b
    | \bhuman\ (hand\ ?(off|over)|input|review|approval|assistance)\b | \bescalate\b
    | \b(ask|wait\ for|(reply|respond|message)\ to)\ (the\ )?(user|human|customer)\b
    | \b(ask|request|await|wait\ for)\ (\w+\ )?(approval|confirmation|clarification|input|question)\b
    | \b(end\ (call|chat|conversation)|hang\ ?up)$
    | ^(finish|done|submit|terminate|(submit|final)\ answer|task\ (done|complete)|attempt\ completion)$""",
    re.VERBOSE,
)


def outcome_signals(item: Item, calls: list[PairedCall]) -> list[Signal]:
    signals = list(_unrecovered(item, calls))
    for run in item.run_tree:
        # Routers and guards are often given only a few tokens on purpose.
        if run.finish_reason and not run.aside and _TOKEN_LIMIT.search(run.finish_reason):
            turns = _turns_of_run(item, run.id)
            agent = item.conversation[turns[0]].agent_id if turns else item.agent_name
            signals.append(Signal("cut_answer", f"{run.name} stopped at its token limit", turns, agent))
    if signal := _no_answer(item, calls):
        signals.append(signal)
    signals += [_bad_score(item, score) for score in item.scores if is_bad(score)]
    return signals


def _unrecovered(item: Item, calls: list[PairedCall]) -> Iterator[Signal]:
    """A failed call is recovered by a later successful call to the same tool. A parallel call does not recover it."""
    failures: dict[str, list[PairedCall]] = {}
    for call in calls:
        if call.failed:
            failures.setdefault(call.tool, []).append(call)
        elif call.tool in failures and call.succeeded:
            model_call = call.turn.requested_by
            failures[call.tool] = [
                failure for failure in failures[call.tool] if model_call and failure.turn.requested_by == model_call
            ]
    for tool, failed in failures.items():
        if failed:
            turns = [at for call in failed for at in call.turns]
            message = f"{tool} failed, and no later call to it succeeded"
            yield Signal("unrecovered_failure", message, turns, failed[-1].turn.agent_id, tool)
    status = item.status or (item.run_tree[0].status if item.run_tree else None)
    if status == "error" and not any(failures.values()):
        errors = [at for at, turn in enumerate(item.conversation) if turn.step_type == "error" and not turn.context]
        yield Signal("unrecovered_failure", "the run ended in a failure", errors[-1:], item.agent_name)


def _no_answer(item: Item, calls: list[PairedCall]) -> Signal | None:
    """A signal if the agent's last step is not an answer. A user's goodbye after an answer needs no reply."""
    if not item.complete or any(warning.code in ("paused", "no_content") for warning in item.warnings):
        return None
    last_of_user = None
    for at in reversed(range(len(item.conversation))):
        turn = item.conversation[at]
        if turn.context or turn.aside or turn.step_type == "system":
            continue
        if turn.step_type == "user":
            last_of_user = last_of_user or at
        elif (turn.step_type == "answer" and turn.text.strip()) or _ends_the_turn(calls, at):
            return None
        else:
            return Signal("no_answer", "the run ended without an answer", [at], turn.agent_id or item.agent_name)
    if last_of_user is None:
        return None
    return Signal("no_answer", "the run ended without an answer", [last_of_user], item.agent_name)


def _ends_the_turn(calls: list[PairedCall], at: int) -> bool:
    """True if the turn at this index is a call, or the result of one, that takes the place of an answer."""
    return any(
        at in (call.at, call.result_at) and not call.failed and _ENDS_THE_TURN.search(words_of(call.tool))
        for call in calls
    )


def _bad_score(item: Item, score: Score) -> Signal:
    answers = [
        at
        for at, turn in enumerate(item.conversation)
        if turn.step_type == "answer" and not (turn.context or turn.aside)
    ]
    turns = _turns_of_run(item, score.run_id) or answers[-1:]
    turn = item.conversation[turns[0]] if turns else None
    shown = score.label or f"{score.value:g}"
    agent = (turn and turn.agent_id) or item.agent_name
    return Signal("bad_score", f"{BAD_SCORE_MESSAGE}{score.name} is {shown}", turns, agent, turn.tool if turn else None)


def _turns_of_run(item: Item, run_id: str | None) -> list[int]:
    """The indexes of a model call's words and requested calls, or of a tool's call and result."""
    return [
        at
        for at, turn in enumerate(item.conversation)
        if run_id
        and run_id in (turn.run_id, turn.requested_by)
        and not turn.context
        and turn.step_type not in ("user", "system")
    ]
