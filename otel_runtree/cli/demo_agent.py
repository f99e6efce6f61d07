"""A scripted orchestrator with two sub-agents. It needs no model, and writes the spans that a real one would."""

from __future__ import annotations

import json
import random
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from opentelemetry.trace import Span, SpanKind, StatusCode, Tracer, use_span

_MODEL = "gpt-4.1-mini"
_INSTRUCTIONS = {
    "orchestrator": "You plan trips. Hand research and bookings to your team, then sum up.",
    "researcher": "You find facts for a trip. Report only what your tools return.",
    "booker": "You make reservations. If one fails, try the next best option.",
}
_OFFERED = {
    "orchestrator": ("researcher", "booker"),
    "researcher": ("get_weather", "search_sights"),
    "booker": ("book_hotel", "check_booking"),
}
_PARAMETERS = {
    "researcher": {"task": "string"},
    "booker": {"task": "string"},
    "get_weather": {"city": "string"},
    "search_sights": {"query": "string"},
    "book_hotel": {"hotel": "string", "nights": "integer"},
    "check_booking": {"reference": "string"},
}
# These are the time between two spans, and the standard deviation of the logarithm of every duration.
_GAP_SECONDS, _JITTER = 0.0002, 0.25
# The made-up usage and duration of a model call follow the length of its messages, so that they look real.
_CHARS_PER_TOKEN, _INSTRUCTION_TOKENS, _CHARS_PER_SECOND = 4, 300, 4000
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
    finish_reason: str | None = None


@dataclass(frozen=True)
class AgentScript:
    """A task for the agent of this name, and the replies that its model will give."""

    name: str
    task: str
    steps: Sequence[Step]
    failure: RuntimeError | None = None
    """What the agent raises after its last step."""
    rating: float | None = None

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
_HOBART_DOWN = Tool(
    "book_hotel", {"hotel": "The Wharf", "nights": 3}, LookupError("the booking service timed out"), 0.3
)

TRIPS = (
    AgentScript(
        "orchestrator",
        "Book me three nights on the waterfront in Hobart.",
        [
            Step(
                "This needs only a room.",
                [
                    AgentScript(
                        "booker",
                        "Book three nights by the water.",
                        [*[Step("I will try The Wharf.", [_HOBART_DOWN])] * 3, Step("The booking service is down.")],
                    )
                ],
            )
        ],
        failure=RuntimeError("no room could be booked"),
    ),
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


class ScriptRunner:
    """Writes a script's spans. It keeps a clock of its own, so a run takes no real time."""

    def __init__(self, tracer: Tracer, rng: random.Random) -> None:
        self._tracer, self._rng = tracer, rng
        self._now = 0

    def run(self, trip: AgentScript, start_ns: int) -> None:
        self._now = start_ns
        with suppress(RuntimeError):
            self._run_agent(trip)

    @contextmanager
    def _span(self, name: str, attributes: Mapping[str, Any], kind: SpanKind = SpanKind.INTERNAL) -> Iterator[Span]:
        span = self._tracer.start_span(name, kind=kind, attributes=attributes, start_time=self._tick(_GAP_SECONDS))
        try:
            with use_span(span, record_exception=False, set_status_on_exception=False):
                yield span
        except Exception as error:
            span.record_exception(error, timestamp=self._now)
            span.set_status(StatusCode.ERROR, str(error))
            raise
        finally:
            span.end(self._tick(_GAP_SECONDS))

    def _tick(self, seconds: float) -> int:
        """Advance the clock by about this many seconds, and return the new time."""
        self._now += int(seconds * self._rng.lognormvariate(0, _JITTER) * 1e9)
        return self._now

    def _run_agent(self, script: AgentScript) -> str:
        history = [_message("user", {"type": "text", "content": script.task})]
        attributes = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": script.name}
        with self._span(f"invoke_agent {script.name}", attributes) as span:
            for step in script.steps:
                calls = {f"call_{self._rng.getrandbits(48):012x}": call for call in step.calls}
                history.append(self._ask_model(script.name, history, step, calls))
                for call_id, call in calls.items():
                    try:
                        result = self._call_tool(call_id, call)
                    except LookupError as error:
                        result = f"Error: {error}"
                    history.append(_message("tool", {"type": "tool_call_response", "id": call_id, "response": result}))
            if script.failure:
                raise script.failure.with_traceback(None)
            if script.rating is not None:
                span.add_event(
                    "gen_ai.evaluation.result",
                    {"gen_ai.evaluation.name": "user_rating", "gen_ai.evaluation.score.value": script.rating},
                    self._now,
                )
        return script.steps[-1].words

    def _ask_model(
        self, agent: str, history: list[_Message], step: Step, calls: dict[str, Tool | AgentScript]
    ) -> _Message:
        requests = [
            {"type": "tool_call", "id": key, "name": call.name, "arguments": call.arguments}
            for key, call in calls.items()
        ]
        reply = _message("assistant", {"type": "text", "content": step.words}, *requests)
        sent, received = json.dumps(history), json.dumps([reply])
        attributes = {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": "openai",
            "gen_ai.request.model": _MODEL,
            "gen_ai.system_instructions": json.dumps([{"type": "text", "content": _INSTRUCTIONS[agent]}]),
            "gen_ai.tool.definitions": json.dumps([_definition(name) for name in _OFFERED[agent]]),
            "gen_ai.input.messages": sent,
            "gen_ai.output.messages": received,
            "gen_ai.response.finish_reasons": [step.finish_reason or ("tool_calls" if calls else "stop")],
            "gen_ai.usage.input_tokens": _INSTRUCTION_TOKENS + len(sent) // _CHARS_PER_TOKEN,
            "gen_ai.usage.output_tokens": len(received) // _CHARS_PER_TOKEN,
        }
        with self._span(f"chat {_MODEL}", attributes, SpanKind.CLIENT):
            self._tick(len(received) / _CHARS_PER_SECOND)
        return reply

    def _call_tool(self, call_id: str, call: Tool | AgentScript) -> str:
        attributes = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": call.name,
            "gen_ai.tool.call.id": call_id,
            "gen_ai.tool.call.arguments": json.dumps(call.arguments),
        }
        with self._span(f"execute_tool {call.name}", attributes) as span:
            if isinstance(call, Tool):
                self._tick(call.seconds)
            result = self._run_agent(call) if isinstance(call, AgentScript) else call.result
            if isinstance(result, Exception):
                raise result.with_traceback(None)
            span.set_attribute("gen_ai.tool.call.result", result)
        return result


def _definition(tool: str) -> dict[str, Any]:
    properties = {name: {"type": kind} for name, kind in _PARAMETERS[tool].items()}
    parameters = {"type": "object", "properties": properties, "required": list(properties)}
    return {"type": "function", "name": tool, "parameters": parameters}


def _message(role: str, *parts: dict[str, Any]) -> _Message:
    return {"role": role, "parts": parts}
