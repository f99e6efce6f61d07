"""The conversation while it is being written: the turns, and for each the run that it belongs to."""

from __future__ import annotations

import re
from functools import lru_cache
from time import gmtime, strftime
from typing import Any

from otel_runtree.dialects.facts import YEAR_NS
from otel_runtree.dialects.values import json_value
from otel_runtree.model.item_parts import Turn
from otel_runtree.tree.run import Run

# OTLP has 64 bits for a time.
_LAST_NS = 2**64
_MILLISECONDS = [f".{count:03}Z" for count in range(1000)]
_NOT_IN_CALL_IDS = re.compile(r"\W")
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
        self.call_ids: dict[Run, str] = {}
        """The id under which each run's call is shown."""
        self.last_answer: dict[Run | None, Turn] = {}
        """Each agent's closing words since the user last spoke to it."""
        self.latest_results: list[str] = []
        """The results since the dialogue's last model call."""
        self.latest_tools: set[str] = set()
        self.all_results = {""}
        self.templates: set[str] = set()
        """The messages that are shown without their template, or without what they quote."""
        self.other_wordings: list[tuple[Turn, str]] = []
        """Results as a model was given them, where that differs from the turn."""
        self.tasked: set[Run] = set()
        self._uses: dict[str, int] = {}

    def describe_call(self, turn: Turn, recorded_id: str | None, arguments: Any) -> str:
        """Give an action its arguments and a call id that no other has, and return that id.

        Some providers give no ids, and others number the calls of each reply from zero.
        """
        call_id = recorded_id or f"call_{_NOT_IN_CALL_IDS.sub('_', turn.turn_id or '')}"
        uses = self._uses[call_id] = self._uses.get(call_id, 0) + 1
        turn.call_id = call_id if uses == 1 else f"{call_id}_use{uses}"
        turn.arguments = None if arguments in ((), "") else json_value(arguments)
        return turn.call_id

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
            aside=run.aside_rule is not None and step_type != "user",
        )
        self.turns.append(turn)
        self.runs.append(run)
        return turn


def make_thought(turn: Turn) -> None:
    turn.step_type, turn.speaker = "thought", _SPEAKERS["thought"]


def is_date(at_ns: int) -> bool:
    return YEAR_NS <= at_ns < _LAST_NS


def timestamp(at_ns: int) -> str | None:
    """ISO 8601, to the millisecond."""
    return _second(at_ns // 10**9) + _MILLISECONDS[at_ns // 10**6 % 1000] if YEAR_NS <= at_ns < _LAST_NS else None


@lru_cache(maxsize=256)
def _second(seconds: int) -> str:
    return strftime("%Y-%m-%dT%H:%M:%S", gmtime(seconds))
