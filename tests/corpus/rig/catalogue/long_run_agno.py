"""The long story on Agno. Usage: long_run_agno.py INSTRUMENTATION MODEL SMALL_MODEL"""

import asyncio
import os
import sys

import long_run_story as story
from agno.agent import Agent
from agno.compaction import Compaction
from agno.db.sqlite import SqliteDb
from long_run_tracing import instrument

os.environ["AGNO_TELEMETRY"] = "false"
INSTRUMENTATION, LARGE, SMALL = sys.argv[1:]
span = instrument(INSTRUMENTATION, "agno")
surveyor = Agent(name="surveyor", model=SMALL, instructions=story.SURVEYOR, tools=[story.hall_plan], telemetry=False)


async def ask_surveyor(task: str) -> str:
    """Have the surveyor check one hall."""
    return (await surveyor.arun(task)).content


manager = Agent(
    name="tour_manager",
    model=LARGE,
    instructions=story.MANAGER,
    tools=[ask_surveyor, story.hire_van, story.road_closures],
    db=SqliteDb(db_file="agno.db"),
    session_id="tour-6",
    add_history_to_context=True,
    compaction=Compaction(
        model=SMALL,
        compact_at_tokens=600,
        uncompacted_runs=0,
        token_counter=lambda messages, tools: 100 * len(messages),
        search_compacted_messages=False,
    ),
    telemetry=False,
)


async def main():
    with span("tour chat"):
        print((await manager.arun(story.FIRST)).content)
        print((await manager.arun(story.SECOND, output_schema=story.TourSheet)).content)


asyncio.run(main())
