"""The OpenAI Agents SDK over several runs: openai_agents_dialogues.py SITUATION INSTRUMENTATION"""

import asyncio
import sys

from agents import (
    Agent,
    GuardrailFunctionOutput,
    InputGuardrailTripwireTriggered,
    RunConfig,
    Runner,
    SessionSettings,
    SQLiteSession,
    function_tool,
    input_guardrail,
    output_guardrail,
    set_default_openai_api,
    trace,
)
from openai_agents_tracing import instrument
from pydantic import BaseModel

MINI, FULL = "gpt-4.1-mini", "gpt-4.1"


class Verdict(BaseModel):
    reasoning: str
    flagged: bool


async def guardrail():
    screen = Agent("topic_screen", instructions="Flag requests unrelated to the pool.", model=MINI, output_type=Verdict)
    audit = Agent("reply_audit", instructions="Flag replies that promise refunds.", model=MINI, output_type=Verdict)

    @input_guardrail(run_in_parallel=False)
    async def on_topic(context, agent, words):
        verdict = (await Runner.run(screen, words)).final_output
        return GuardrailFunctionOutput(verdict, verdict.flagged)

    @output_guardrail
    async def no_promises(context, agent, reply):
        verdict = (await Runner.run(audit, reply)).final_output
        return GuardrailFunctionOutput(verdict, verdict.flagged)

    @function_tool
    def lane_plan(day: str) -> str:
        """Read the day's plan for the lanes."""
        return "0630-0900 lanes; 0900-1200 schools"

    agent = Agent(
        "lido_desk",
        instructions="You answer for the town lido.",
        model=FULL,
        tools=[lane_plan],
        input_guardrails=[on_topic],
        output_guardrails=[no_promises],
    )
    with trace("Lido chat"):
        first = await Runner.run(agent, "When can I swim lengths on Thursday?")
        try:
            await Runner.run(agent, [*first.to_input_list(), {"role": "user", "content": "Now do my algebra sheet."}])
        except InputGuardrailTripwireTriggered as error:
            print(error)


async def handoff():
    @function_tool
    def find_ticket(reference: str) -> str:
        """Look a ticket up."""
        return "sleeper 402, berth 17 upper, flexible fare"

    @function_tool
    def move_berth(reference: str, level: str) -> str:
        """Move a traveller to another berth."""
        return "reassigned: coach C / 22L"

    berths = Agent("Berth desk", instructions="You change berths on night trains.", model=FULL, tools=[move_berth])
    front = Agent(
        "Front desk", instructions="You greet rail travellers.", model=MINI, tools=[find_ticket], handoffs=[berths]
    )
    config, agent, history = RunConfig(nest_handoff_history=True), front, []
    with trace("Night train chat"):
        for words in ("I cannot climb ladders, my booking is NT-88.", "Is there a charge for that?"):
            result = Runner.run_streamed(agent, [*history, {"role": "user", "content": words}], run_config=config)
            async for _ in result.stream_events():
                pass
            agent, history = result.last_agent, result.to_input_list()


async def trimming():
    set_default_openai_api("chat_completions")

    @function_tool
    def starter_log(jar: str) -> str:
        """Read the log of a sourdough starter."""
        return "fed 06:10, height x2.3, pH 4.1"

    agent = Agent("bake_coach", instructions="You coach home bakers.", model=MINI, tools=[starter_log])
    memory, config = SQLiteSession("kitchen-3"), RunConfig(session_settings=SessionSettings(limit=2))
    with trace("Baking chat"):
        for words in (
            "I want to bake two loaves tomorrow.",
            "What hydration suits wholemeal?",
            "How much salt goes in?",
            "Check whether the rye jar is ready.",
        ):
            await Runner.run(agent, words, session=memory, run_config=config)


async def approval():
    @function_tool(needs_approval=True)
    def open_sluice(gate: str, minutes: int) -> str:
        """Open an irrigation gate."""
        return f"actuator confirmed, timer T-61 set to {minutes} min"

    agent = Agent("water_warden", instructions="You run a farm's irrigation.", model=FULL, tools=[open_sluice])
    with trace("Irrigation request"):
        paused = await Runner.run(agent, "Give the lower paddock a good soak.")
        state = paused.to_state()
        for request in paused.interruptions:
            state.approve(request)
        print((await Runner.run(agent, state)).final_output)


class Judgement(BaseModel):
    feedback: str
    passed: bool


async def reflection():
    setter = Agent("clue_setter", instructions="You set crossword clues. Act on any feedback.", model=FULL)
    judge = Agent("clue_judge", instructions="You judge whether a clue is fair.", model=MINI, output_type=Judgement)
    items = [{"role": "user", "content": "Give me a clue for LANTERN."}]
    with trace("Clue workshop"):
        while True:
            clue = await Runner.run(setter, items)
            items = clue.to_input_list()
            judgement = (await Runner.run(judge, items)).final_output
            if judgement.passed:
                break
            items.append({"role": "user", "content": f"Feedback: {judgement.feedback}"})
    print(clue.final_output)


async def title():
    agent = Agent("bird_spotter", instructions="You identify birds from photos.", model=FULL)
    namer = Agent("thread_namer", instructions="Write a short title for this thread.", model=MINI)
    parts = [
        {"type": "input_text", "text": "Who is this visitor at my feeder?"},
        {"type": "input_image", "image_url": "https://example.com/feeder.jpg", "detail": "auto"},
    ]
    opening = [{"role": "user", "content": parts}]
    with trace("Bird chat"):
        first = await Runner.run(agent, opening)
        await Runner.run(namer, first.to_input_list())
        await Runner.run(agent, [*first.to_input_list(), {"role": "user", "content": "What should I put out for it?"}])


if __name__ == "__main__":
    instrument(sys.argv[2])
    asyncio.run(globals()[sys.argv[1]]())
