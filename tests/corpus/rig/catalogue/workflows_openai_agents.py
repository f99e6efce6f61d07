"""The agent patterns of the OpenAI Agents SDK's examples. Usage: workflows_openai_agents.py CASE INSTRUMENTATION"""

import asyncio
import sys
from typing import Literal

from agents import Agent, GuardrailFunctionOutput, Runner, function_tool, input_guardrail, output_guardrail, trace
from openai_agents_tracing import instrument
from pydantic import BaseModel


def agent(name, instructions, model="gpt-4.1-mini", **options):
    return Agent(name=name, instructions=instructions, model=model, **options)


async def chain():
    @function_tool
    def read_minutes(month: str) -> str:
        """Read the allotment society's minutes."""
        return "Item 3: rent 42 to 48 (carried 11-2). Item 5: hosepipes barred June-August."

    reader = agent("minutes_reader", "List every decision in the minutes.", tools=[read_minutes])
    summariser = agent("summarizer", "Summarize the text you are given in one sentence.", "gpt-4.1")
    with trace("Allotment digest"):
        decisions = await Runner.run(reader, "I missed the March meeting, what was decided?")
        return (await Runner.run(summariser, decisions.final_output)).final_output


async def best_of_three():
    translator = agent("german_agent", "You translate the message to German.")
    picker = agent("translation_picker", "You pick the best of the given translations.", "gpt-4.1")
    message = "Please shut the gate so the goats stay in."
    with trace("Parallel translation"):
        results = await asyncio.gather(*(Runner.run(translator, message) for _ in range(3)))
        options = "\n\n".join(result.final_output for result in results)
        return (await Runner.run(picker, f"Input: {message}\n\nTranslations:\n{options}")).final_output


async def judge():
    class Evaluation(BaseModel):
        feedback: str
        score: Literal["pass", "needs_improvement"]

    writer = agent("clue_writer", "You write treasure hunt clues. Use any feedback.")
    evaluator = agent("evaluator", "You decide whether a clue is good enough.", "gpt-4.1", output_type=Evaluation)
    items = [{"role": "user", "content": "I need a clue that leads six-year-olds to the fridge."}]
    with trace("LLM as a judge"):
        while True:
            written = await Runner.run(writer, items)
            items = written.to_input_list()
            evaluation = (await Runner.run(evaluator, items)).final_output
            if evaluation.score == "pass":
                return written.final_output
            items.append({"role": "user", "content": f"Feedback: {evaluation.feedback}"})


async def guards():
    class Check(BaseModel):
        reasoning: str
        flagged: bool

    topic = agent("Topic check", "Flag requests that are not about parcels.", output_type=Check)
    leak = agent("Leak check", "Flag replies that reveal a door code.", output_type=Check)

    async def run_check(checker, text):
        check = (await Runner.run(checker, text)).final_output
        return GuardrailFunctionOutput(output_info=check, tripwire_triggered=check.flagged)

    @input_guardrail
    async def on_topic(context, agent, words):
        return await run_check(topic, words)

    @output_guardrail
    async def no_codes(context, agent, reply):
        return await run_check(leak, reply)

    @function_tool
    def locate_parcel(reference: str) -> str:
        """Find a parcel."""
        return "bank=station forecourt; box=17; expires=Fri"

    options = {"tools": [locate_parcel], "input_guardrails": [on_topic], "output_guardrails": [no_codes]}
    desk = agent("Locker desk", "You help with parcel lockers.", "gpt-4.1", **options)
    result = Runner.run_streamed(desk, "Where did parcel QX-308 end up?")
    async for _ in result.stream_events():
        pass
    return result.final_output


instrument(sys.argv[2])
print(asyncio.run({case.__name__: case for case in (chain, best_of_three, judge, guards)}[sys.argv[1]]()))
