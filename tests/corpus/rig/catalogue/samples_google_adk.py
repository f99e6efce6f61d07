"""After Google ADK's sample of tool confirmation, with its own telemetry and content on spans."""

import asyncio
import os

from google.adk.agents import LlmAgent
from google.adk.models import Gemini
from google.adk.runners import InMemoryRunner
from google.adk.tools import FunctionTool
from google.genai import types
from long_run_tracing import instrument

os.environ["OTEL_SEMCONV_STABILITY_OPT_IN"] = "gen_ai_latest_experimental"
os.environ["OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"] = "SPAN_ONLY"
span = instrument("native", "google_adk")


async def start(name, instruction, **options):
    """Open a session with a new agent, and return a function that sends it a message."""
    model = Gemini(model="gemini-2.5-flash", base_url=os.environ["GOOGLE_GEMINI_BASE_URL"])
    runner = InMemoryRunner(LlmAgent(name=name, model=model, instruction=instruction, **options), app_name=name)
    session = await runner.session_service.create_session(app_name=name, user_id="staff-4")

    async def send(part):
        message = types.UserContent(part)
        return [one async for one in runner.run_async(user_id="staff-4", session_id=session.id, new_message=message)]

    return send


async def approval():
    def waive_fine(card: str, pounds: float) -> dict:
        """Cancel a borrower's fine."""
        return {"receipt": "WV-6603", "balance": 0}

    tools = [FunctionTool(waive_fine, require_confirmation=True)]
    send = await start("library_desk", "You manage library accounts.", tools=tools)
    with span("fine request"):
        events = await send("Card 70415 was in hospital, write off the 18 pounds.")
        asked = next(c for one in events for c in one.get_function_calls() if c.name == "adk_request_confirmation")
        response = types.FunctionResponse(id=asked.id, name=asked.name, response={"confirmed": True})
        print((await send(types.Part(function_response=response)))[-1].content)


asyncio.run(approval())
