"""The long story on Microsoft Agent Framework. Usage: long_run_agent_framework.py INSTRUMENTATION"""

import asyncio
import sys

import long_run_story as story
from agent_framework import Agent, SummarizationStrategy
from agent_framework.observability import enable_instrumentation
from agent_framework.openai import OpenAIChatCompletionClient
from long_run_tracing import instrument

span = instrument(sys.argv[1], "agent_framework")
if sys.argv[1] == "native":
    enable_instrumentation(enable_sensitive_data=True)

small = OpenAIChatCompletionClient(model="gpt-4.1-mini")
surveyor = Agent(small, story.SURVEYOR, name="surveyor", description=story.DELEGATE, tools=[story.hall_plan])
manager = Agent(
    OpenAIChatCompletionClient(model="gpt-4.1"),
    story.MANAGER,
    name="tour_manager",
    tools=[surveyor.as_tool(name="ask_surveyor"), story.hire_van, story.road_closures],
    compaction_strategy=SummarizationStrategy(client=small, target_count=2, threshold=6),
)


async def main():
    chat = manager.create_session()
    with span("tour chat"):
        print((await manager.run(story.FIRST, session=chat)).text)
        print((await manager.run(story.SECOND, session=chat, options={"response_format": story.TourSheet})).value)


asyncio.run(main())
