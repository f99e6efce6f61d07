"""Small applications on Google ADK. Usage: market_google_adk.py CASE spans|openinference"""

import asyncio
import base64
import os
import sys

from google.adk.agents import LlmAgent, LoopAgent, SequentialAgent
from google.adk.apps.app import App, EventsCompactionConfig
from google.adk.models import Gemini
from google.adk.runners import InMemoryRunner
from google.adk.telemetry.setup import maybe_set_otel_providers
from google.adk.tools import exit_loop
from google.genai import types
from long_run_tracing import openinference, plain_span

CASE, TELEMETRY = sys.argv[1:]
PHOTO = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8DwHwAFBQIAX8jx0gAAAABJRU5ErkJggg=="
if TELEMETRY == "openinference":
    openinference("google_adk")
else:
    os.environ["OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"] = "SPAN_ONLY"
    os.environ["OTEL_SEMCONV_STABILITY_OPT_IN"] = "gen_ai_latest_experimental"
    maybe_set_otel_providers()


def agent(name, instruction, **options):
    model = Gemini(model="gemini-2.5-flash", base_url=os.environ["GOOGLE_GEMINI_BASE_URL"])
    return LlmAgent(name=name, model=model, instruction=instruction, **options)


async def chat(root, *turns, **options):
    runner = InMemoryRunner(app=App(name=CASE, root_agent=root, **options))
    session = await runner.session_service.create_session(app_name=CASE, user_id="member-52")
    for parts in turns:
        message = types.UserContent(parts)
        async for event in runner.run_async(user_id=session.user_id, session_id=session.id, new_message=message):
            print(event.author, event.content)


async def listing():
    """A listing is written from a photo, and rewritten until a checker ends the loop."""
    writer = agent("lister", "You write second-hand listings. Follow any feedback.", output_key="draft")
    checker = agent("checker", "You check listings for flaws left unsaid. If none, call exit_loop.", tools=[exit_loop])
    loop = LoopAgent(name="polish", sub_agents=[writer, checker], max_iterations=3)
    presenter = agent("presenter", "You give the seller the finished listing. It reads: {draft}")
    photo = types.Part.from_bytes(data=base64.b64decode(PHOTO), mime_type="image/png")
    words = types.Part(text="Help me sell this sideboard. One hinge is loose.")
    await chat(SequentialAgent(name="sell_item", sub_agents=[loop, presenter]), [words, photo])


async def tariff():
    """Three turns, of which the first two are compacted into a summary."""

    def yearly_usage() -> dict:
        """Get the household's electricity use."""
        return {"day_kwh": 2140, "night_kwh": 2890, "plan": "Flat Standard"}

    def switch_plan(plan: str) -> dict:
        """Move the household to another plan."""
        return {"change": "SW-60418", "starts": "2027-02-01"}

    adviser = agent("tariff_adviser", "You advise on electricity plans.", tools=[yearly_usage, switch_plan])
    turns = (
        "We charge a car at home now. Are we on the right plan?",
        "Is there a fee to leave?",
        "Fine, move us over.",
    )
    with plain_span("tariff chat"):
        compaction = EventsCompactionConfig(compaction_interval=2, overlap_size=0)
        await chat(adviser, *turns, events_compaction_config=compaction)


asyncio.run({case.__name__: case for case in (listing, tariff)}[CASE]())
