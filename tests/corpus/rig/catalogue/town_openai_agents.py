"""A town's businesses on the OpenAI Agents SDK: town_openai_agents.py CASE INSTRUMENTATION"""

import asyncio
import sys
from typing import Literal

from agents import (
    Agent,
    GuardrailFunctionOutput,
    MaxTurnsExceeded,
    Runner,
    function_tool,
    output_guardrail,
    set_default_openai_api,
    trace,
)
from openai_agents_tracing import instrument
from pydantic import BaseModel

MINI, FULL = "gpt-4.1-mini", "gpt-4.1"


class DoseCheck(BaseModel):
    reasoning: str
    gives_dosage: bool


async def vet():
    rule = "Check whether this reply tells an owner how much medicine to give."
    checker = Agent("dose_check", instructions=rule, model=MINI, output_type=DoseCheck)

    @output_guardrail
    async def no_dosing(context, agent, reply):
        verdict = (await Runner.run(checker, reply, context=context.context)).final_output
        return GuardrailFunctionOutput(verdict, tripwire_triggered=verdict.gives_dosage)

    @function_tool
    def open_slots(branch: str) -> list[str]:
        """List today's free appointments at a branch."""
        return [] if branch == "High Street" else ["15:40 room 2 exotics"]

    diary = Agent(
        "appointments",
        instructions="You keep the surgery's diary.",
        model=FULL,
        tools=[open_slots],
        output_guardrails=[no_dosing],
    )
    desk = Agent("front_desk", instructions="You greet pet owners and pass them on.", model=MINI, handoffs=[diary])
    print(
        (
            await Runner.run(desk, "Our rabbit hasn't eaten since last night. Can High Street see her today?")
        ).final_output
    )


class Verdict(BaseModel):
    feedback: str
    score: Literal["pass", "needs_improvement"]


async def cinema():
    @function_tool
    def screenings(day: str) -> str:
        """Get the programme of a day."""
        return "10:30 The Paper Whale | cert U | relaxed | GBP 4"

    writer = Agent("newsletter_writer", instructions="You write a cinema's newsletter.", model=FULL, tools=[screenings])
    rule = "You judge newsletter items. Each must give the time and the price."
    judge = Agent("house_style", instructions=rule, model=MINI, output_type=Verdict)
    items = [{"role": "user", "content": "Do me a short item on Saturday's family screening."}]
    with trace("Newsletter item"):
        for _ in range(3):
            draft = await Runner.run(writer, items)
            items = draft.to_input_list()
            verdict = (await Runner.run(judge, items)).final_output
            if verdict.score == "pass":
                break
            items.append({"role": "user", "content": f"Feedback: {verdict.feedback}"})
    print(draft.final_output)


async def pool():
    set_default_openai_api("chat_completions")

    @function_tool
    def plant_log(pool: Literal["main", "teaching"], hours: int) -> str:
        """Read the plant room's log."""
        return "water 31.0C -> 27.4C since 02:10, boiler flow normal"

    @function_tool
    def valve_position(valve: str) -> str:
        """Read a valve's position."""
        return {"HX-2": "commanded 100%, actual 15%", "BP-2": "bypass shut, no alarms"}[valve]

    tools = [plant_log, valve_position]
    agent = Agent("plant_assistant", instructions="You diagnose a leisure centre's plant.", model=MINI, tools=tools)
    try:
        await Runner.run(agent, "Parents say the little pool is freezing this morning. Why?", max_turns=4)
    except MaxTurnsExceeded as error:
        print(error)


if __name__ == "__main__":
    instrument(sys.argv[2])
    asyncio.run(globals()[sys.argv[1]]())
