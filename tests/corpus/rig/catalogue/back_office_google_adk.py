"""The back office on Google ADK. Usage: back_office_google_adk.py native|openinference [apart] [short]

The note is written by a loop of a writer and a proofreader, to which billing transfers. Nothing is remembered.
With `short`, the chat ends before the note.
"""

import asyncio
import os
import sys
from contextlib import nullcontext

import back_office_story as story
from google.adk.agents import LlmAgent, LoopAgent
from google.adk.models import Gemini
from google.adk.runners import InMemoryRunner
from google.adk.telemetry.setup import maybe_set_otel_providers
from google.adk.tools import FunctionTool, exit_loop
from google.genai import types
from long_run_tracing import instrument, plain_span

INSTRUMENTATION, *FEATURES = sys.argv[1:]
if INSTRUMENTATION == "native":
    os.environ["OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"] = "true"
    maybe_set_otel_providers()
else:
    instrument(INSTRUMENTATION, "google_adk")


def agent(name, instruction, **options):
    model = Gemini(model="gemini-2.5-flash", base_url=os.environ["GOOGLE_GEMINI_BASE_URL"])
    return LlmAgent(name=name, model=model, instruction=instruction, **options)


def decide(request):
    confirmed = story.allowed(request.args["originalFunctionCall"]["name"])
    response = types.FunctionResponse(id=request.id, name=request.name, response={"confirmed": confirmed})
    return types.Part(function_response=response)


async def say(runner, chat, content):
    run = runner.run_async(user_id=chat.user_id, session_id=chat.id, new_message=types.UserContent(content))
    calls = [call async for event in run for call in event.get_function_calls()]
    if requests := [call for call in calls if call.name == "adk_request_confirmation"]:
        await say(runner, chat, [decide(one) for one in requests])


async def main():
    writer = agent("writer", "You word notes to customers.", output_key="note")
    proofreader = agent("proofreader", f"{story.REVIEWER} Call exit_loop to accept.", tools=[exit_loop])
    letters = LoopAgent(name="letters", sub_agents=[writer, proofreader], max_iterations=3)
    tools = [story.search_terms, *story.READS, *(FunctionTool(one, require_confirmation=True) for one in story.CHANGES)]
    billing = agent("billing", story.BILLING, tools=tools, sub_agents=[letters])
    reception = agent("reception", story.RECEPTION, sub_agents=[billing, agent("transport", story.TRANSPORT)])
    runner = InMemoryRunner(reception, app_name="laundry")
    chat = await runner.session_service.create_session(app_name="laundry", user_id="clerk-4")
    with nullcontext() if "apart" in FEATURES else plain_span("invoice dispute"):
        for words in story.TURNS[: 2 if "short" in FEATURES else 3]:
            await say(runner, chat, words)
    chat = await runner.session_service.get_session(app_name="laundry", user_id=chat.user_id, session_id=chat.id)
    print(chat.state.get("note"))


asyncio.run(main())
