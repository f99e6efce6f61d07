"""The long story on Pydantic AI. Usage: long_run_pydantic_ai.py INSTRUMENTATION MODEL SMALL_MODEL"""

import asyncio
import sys

import long_run_story as story
from long_run_tracing import instrument
from pydantic_ai import Agent, RunContext
from pydantic_ai.exceptions import ToolFailed
from pydantic_ai_harness.compaction import SummarizingCompaction

INSTRUMENTATION, LARGE, SMALL = sys.argv[1:]
span = instrument(INSTRUMENTATION, "pydantic_ai")

surveyor = Agent(SMALL, name="surveyor", instructions=story.SURVEYOR, tools=[story.hall_plan])
manager = Agent(
    LARGE,
    name="tour_manager",
    instructions=story.MANAGER,
    tools=[story.hire_van, story.road_closures],
    capabilities=[SummarizingCompaction(model=SMALL, max_messages=8, keep_messages=2)],
)


@manager.tool(description=story.DELEGATE)
async def ask_surveyor(context: RunContext, task: str) -> str:
    try:
        return (await surveyor.run(task, usage=context.usage)).output
    except OSError as error:
        raise ToolFailed(f"Failed: {error}") from error


async def main():
    with span("tour chat"):
        first = await manager.run(story.FIRST)
        second = await manager.run(story.SECOND, message_history=first.all_messages(), output_type=story.TourSheet)
    print(first.output, second.output)


asyncio.run(main())
