"""The long story on the OpenAI Agents SDK, with no summary. Usage: long_run_openai_agents.py INSTRUMENTATION API

The SDK compacts history only through an endpoint that the model server lacks.
"""

import asyncio
import sys

import agents
import long_run_story as story
from agents import Agent, Runner, SQLiteSession, function_tool
from long_run_tracing import instrument

INSTRUMENTATION, API = sys.argv[1:]
agents.set_trace_processors([])  # The SDK's own processor would post to OpenAI.
agents.set_default_openai_api(API)
span = instrument(INSTRUMENTATION, "openai_agents")

surveyor = Agent("surveyor", instructions=story.SURVEYOR, model="gpt-4.1-mini", tools=[function_tool(story.hall_plan)])
tools = [surveyor.as_tool("ask_surveyor", story.DELEGATE), *map(function_tool, (story.hire_van, story.road_closures))]
manager = Agent("tour_manager", instructions=story.MANAGER, model="gpt-4.1", tools=tools)


async def ask(agent, words, history):
    if API != "responses":
        return (await Runner.run(agent, words, session=history)).final_output
    result = Runner.run_streamed(agent, words, session=history)
    async for _ in result.stream_events():
        pass
    return result.final_output


async def main():
    history = SQLiteSession("tour-6")
    with span("tour chat"), agents.trace("tour"):
        print(await ask(manager, story.FIRST, history))
        print(await ask(manager.clone(output_type=story.TourSheet), story.SECOND, history))


asyncio.run(main())
