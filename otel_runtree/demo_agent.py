"""A scripted orchestrator with two sub-agents. It needs no model, and writes the spans that a real one would."""

from __future__ import annotations

import json
import time
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from opentelemetry.trace import SpanKind, Tracer

_MODEL = "gpt-4.1-mini"
_INSTRUCTIONS = {
    "orchestrator": "You plan trips. Hand research and bookings to your team, then sum up.",
    "researcher": "You find facts for a trip. Report only what your tools return.",
    "booker": "You make reservations. If one fails, try the next best option.",
}
_Message = dict[str, Any]


@dataclass(frozen=True)
class Tool:
    name: str
    arguments: dict[str, str | int]
    result: str | Exception
    seconds: float = 0.06


@dataclass(frozen=True)
class Step:
    """One reply of the model: its text and, unless it is the final answer, the calls that it requests."""

    words: str
    calls: Sequence[Tool | AgentScript] = ()


@dataclass(frozen=True)
class AgentScript:
    """A task for the agent of this name, and the replies that its model will give."""

    name: str
    task: str
    steps: Sequence[Step]

    @property
    def arguments(self) -> dict[str, str | int]:
        return {"task": self.task}


def _trip(task: str, research: AgentScript, booking: AgentScript, answer: str) -> AgentScript:
    steps = [Step("I need the facts before I book.", [research]), Step("Now for a room.", [booking]), Step(answer)]
    return AgentScript("orchestrator", task, steps)


_BERGEN_WEATHER = Tool("get_weather", {"city": "Bergen"}, "Friday: rain, 11 °C. Saturday: clear, 14 °C.")
_BERGEN_ROOM = Tool("book_hotel", {"hotel": "Bryggen Loft", "nights": 1}, "Booked, reference BL-2041.", 0.11)
_KYOTO_WEATHER = Tool("get_weather", {"city": "Kyoto"}, "Dry all weekend, 17 °C.")
_KYOTO_SIGHTS = Tool("search_sights", {"query": "autumn leaves"}, "Tofuku-ji and Eikan-do are at their peak.", 0.09)
_KYOTO_FULL = Tool("book_hotel", {"hotel": "Gion Ryokan", "nights": 2}, LookupError("sold out on those dates"), 0.14)
_KYOTO_ROOM = Tool("book_hotel", {"hotel": "Kamo River Inn", "nights": 2}, "Booked, reference KR-8815.", 0.11)

TRIPS = (
    _trip(
        "Find me a dry day for hiking in Bergen, and a room for that night.",
        AgentScript(
            "researcher",
            "Which day will be dry in Bergen?",
            [Step("The forecast will tell.", [_BERGEN_WEATHER]), Step("Saturday is the dry one.")],
        ),
        AgentScript(
            "booker",
            "Book Saturday night near the harbour.",
            [Step("Bryggen Loft is on the quay.", [_BERGEN_ROOM]), Step("Saturday is booked at Bryggen Loft.")],
        ),
        "Hike on Saturday, which is clear and 14 °C. You sleep at Bryggen Loft (BL-2041).",
    ),
    _trip(
        "Plan a weekend of autumn leaves in Kyoto and book me a room.",
        AgentScript(
            "researcher",
            "Get the forecast and the best places for autumn leaves.",
            [
                Step("I will look up both.", [_KYOTO_WEATHER, _KYOTO_SIGHTS]),
                Step("It stays dry, and two temples are at their peak."),
            ],
        ),
        AgentScript(
            "booker",
            "Book two nights close to the temples.",
            [
                Step("Gion Ryokan is the closest.", [_KYOTO_FULL]),
                Step("That is full. The inn by the river is next.", [_KYOTO_ROOM]),
                Step("Two nights are booked at Kamo River Inn."),
            ],
        ),
        "See Tofuku-ji on Saturday and Eikan-do on Sunday. You stay at Kamo River Inn (KR-8815).",
    ),
)


def run_trip(tracer: Tracer, trip: AgentScript) -> str:
    """Run an agent's script and return its answer."""
    history = [_message("user", {"type": "text", "content": trip.task})]
    attributes = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": trip.name}
    with tracer.start_as_current_span(f"invoke_agent {trip.name}", attributes=attributes):
        for step in trip.steps:
            calls = {f"call_{uuid.uuid4().hex[:12]}": call for call in step.calls}
            history.append(_ask_model(tracer, trip.name, history, step.words, calls))
            for call_id, call in calls.items():
                try:
                    result = _call_tool(tracer, call_id, call)
                except LookupError as error:
                    result = f"Error: {error}"
                history.append(_message("tool", {"type": "tool_call_response", "id": call_id, "response": result}))
    return trip.steps[-1].words


def _ask_model(
    tracer: Tracer, agent: str, history: list[_Message], words: str, calls: dict[str, Tool | AgentScript]
) -> _Message:
    asks = [
        {"type": "tool_call", "id": id_, "name": call.name, "arguments": call.arguments} for id_, call in calls.items()
    ]
    reply = _message("assistant", {"type": "text", "content": words}, *asks)
    sent, received = json.dumps(history), json.dumps([reply])
    attributes: dict[str, str | int] = {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "openai",
        "gen_ai.request.model": _MODEL,
        "gen_ai.system_instructions": json.dumps([{"type": "text", "content": _INSTRUCTIONS[agent]}]),
        "gen_ai.input.messages": sent,
        "gen_ai.output.messages": received,
        # Plausible made-up counts: four characters a token, and 300 tokens for instructions and tools.
        "gen_ai.usage.input_tokens": 300 + len(sent) // 4,
        "gen_ai.usage.output_tokens": len(received) // 4,
    }
    with tracer.start_as_current_span(f"chat {_MODEL}", kind=SpanKind.CLIENT, attributes=attributes):
        # A longer reply takes longer, so that the timeline looks real.
        time.sleep(len(received) / 4000)
    return reply


def _call_tool(tracer: Tracer, call_id: str, call: Tool | AgentScript) -> str:
    attributes = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": call.name,
        "gen_ai.tool.call.id": call_id,
        "gen_ai.tool.call.arguments": json.dumps(call.arguments),
    }
    with tracer.start_as_current_span(f"execute_tool {call.name}", attributes=attributes) as span:
        if isinstance(call, Tool):
            time.sleep(call.seconds)
        result = run_trip(tracer, call) if isinstance(call, AgentScript) else call.result
        if isinstance(result, Exception):
            raise result.with_traceback(None)
        span.set_attribute("gen_ai.tool.call.result", result)
    return result


def _message(role: str, *parts: dict[str, Any]) -> _Message:
    return {"role": role, "parts": parts}
