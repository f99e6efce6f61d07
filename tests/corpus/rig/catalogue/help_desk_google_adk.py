"""The help desk on Google ADK. Usage: help_desk_google_adk.py native|openinference guard|title"""

import asyncio
import os
import sys

import help_desk_story as story
from google.adk.agents import LlmAgent
from google.adk.apps.app import App, EventsCompactionConfig
from google.adk.models import Gemini
from google.adk.runners import InMemoryRunner
from google.adk.telemetry.setup import maybe_set_otel_providers
from google.adk.tools.agent_tool import AgentTool
from google.genai import types
from long_run_tracing import instrument, plain_span

INSTRUMENTATION, ASIDE = sys.argv[1:]
if INSTRUMENTATION == "native":
    os.environ["OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"] = "true"
    maybe_set_otel_providers()
    span = plain_span
else:
    span = instrument(INSTRUMENTATION, "google_adk")


def agent(name, instruction, **options):
    model = Gemini(model="gemini-2.5-flash", base_url=os.environ["GOOGLE_GEMINI_BASE_URL"])
    return LlmAgent(name=name, model=model, instruction=instruction, **options)


async def say(runner, chat, content):
    events = runner.run_async(user_id=chat.user_id, session_id=chat.id, new_message=types.UserContent(content))
    replies = [event.content.parts[0].text async for event in events if event.is_final_response() and event.content]
    return replies[-1]


async def ask_once(name, instruction, words):
    runner = InMemoryRunner(agent(name, instruction), app_name=name)
    return await say(runner, await runner.session_service.create_session(app_name=name, user_id="desk"), words)


async def screen(callback_context):
    verdict = await ask_once("screener", story.GUARD, callback_context.user_content.parts[0].text)
    return types.ModelContent(story.REFUSAL) if verdict.startswith("BLOCK") else None


def report_error(tool, args, tool_context, error):
    return {"error": str(error)}


async def main():
    engineer = agent("engineer", story.ENGINEER, description=story.DELEGATE, tools=[story.fault_manual])
    desk = agent(
        "solar_desk",
        story.DESK,
        tools=[AgentTool(engineer), *story.TOOLS],
        before_agent_callback=screen if ASIDE == "guard" else None,
        on_tool_error_callback=report_error,
    )
    compaction = EventsCompactionConfig(compaction_interval=2, overlap_size=0)
    runner = InMemoryRunner(app=App(name="solar", root_agent=desk, events_compaction_config=compaction))
    chat = await runner.session_service.create_session(app_name="solar", user_id="customer-19")
    photo = types.Part.from_bytes(data=story.PHOTO_BYTES, mime_type="image/png")
    with span("support chat"):
        reply = await say(runner, chat, [story.TURNS[0], photo])
        if ASIDE == "title":
            await ask_once("subject_writer", story.TITLE, story.ticket(reply))
        for words in story.TURNS[1:]:
            print(await say(runner, chat, words))


asyncio.run(main())
