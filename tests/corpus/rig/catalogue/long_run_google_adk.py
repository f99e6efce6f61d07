"""The long story on Google ADK. Usage: long_run_google_adk.py INSTRUMENTATION"""

import asyncio
import os
import sys

import long_run_story as story
from google.adk.agents import LlmAgent
from google.adk.apps.app import App, EventsCompactionConfig
from google.adk.models import Gemini
from google.adk.runners import Runner
from google.adk.sessions import InMemorySessionService
from google.adk.tools.agent_tool import AgentTool
from google.genai import types
from long_run_tracing import instrument

span = instrument(sys.argv[1], "google_adk")


def agent(name, instruction, **options):
    model = Gemini(model="gemini-2.5-flash", base_url=os.environ["GOOGLE_GEMINI_BASE_URL"])
    return LlmAgent(name=name, model=model, instruction=instruction, **options)


async def hall_plan(hall: str) -> str:
    """Read the measurements of a hall from its drawings."""
    return await asyncio.to_thread(story.hall_plan, hall)


def report_error(tool, args, tool_context, error):
    return {"error": str(error)}


def runner(store, **options):
    surveyor = agent(
        "surveyor", story.SURVEYOR, description=story.DELEGATE, tools=[hall_plan], on_tool_error_callback=report_error
    )
    tools = [AgentTool(surveyor), story.hire_van, story.road_closures]
    manager = agent("tour_manager", story.MANAGER, tools=tools, **options)
    compaction = EventsCompactionConfig(token_threshold=1400, event_retention_size=2)
    return Runner(app=App(name="tour", root_agent=manager, events_compaction_config=compaction), session_service=store)


async def main():
    store = InMemorySessionService()
    chat = await store.create_session(app_name="tour", user_id="company-3")
    with span("tour chat"):
        for words, options in ((story.FIRST, {}), (story.SECOND, {"output_schema": story.TourSheet})):
            events = runner(store, **options).run_async(
                user_id=chat.user_id, session_id=chat.id, new_message=types.UserContent(words)
            )
            async for event in events:
                if event.is_final_response() and event.content:
                    print(event.content.parts[0].text)


asyncio.run(main())
