"""The conversation while it is being written: the turns, and for each the run that it belongs to."""

from __future__ import annotations

from functools import lru_cache
from time import gmtime, strftime

from otel_runtree.dialects.facts import YEAR_NS
from otel_runtree.item import Turn
from otel_runtree.tree.run import Run

_MILLISECONDS = [f".{count:03}Z" for count in range(1000)]
_SPEAKERS = {
    "system": "System",
    "user": "User",
    "thought": "Agent (Thought)",
    "action": "Agent (Action)",
    "observation": "Environment",
    "error": "Environment",
    "answer": "Agent",
}


class Conversation:
    def __init__(self) -> None:
        self.turns: list[Turn] = []
        self.runs: list[Run] = []

    def add(self, turn_id: str, run: Run, step_type: str, text: str, at_ns: int, agent: Run | None = None) -> Turn:
        """`agent` is who speaks, if that is not the run's own."""
        agent = agent or run.agent
        turn = Turn(
            turn_id=turn_id,
            agent_id=agent.name if agent and step_type != "user" else None,
            speaker=_SPEAKERS[step_type],
            step_type=step_type,
            text=text,
            timestamp=timestamp(at_ns),
        )
        self.turns.append(turn)
        self.runs.append(run)
        return turn


def make_thought(turn: Turn) -> None:
    turn.step_type, turn.speaker = "thought", _SPEAKERS["thought"]


def is_date(at_ns: int) -> bool:
    return YEAR_NS <= at_ns < 2**64


def timestamp(at_ns: int) -> str | None:
    """ISO 8601, to the millisecond."""
    return _second(at_ns // 10**9) + _MILLISECONDS[at_ns // 10**6 % 1000] if is_date(at_ns) else None


@lru_cache(maxsize=256)
def _second(seconds: int) -> str:
    return strftime("%Y-%m-%dT%H:%M:%S", gmtime(seconds))
