"""Google ADK's workflow agents. Usage: workflows_google_adk.py CASE native|spans|openinference"""

import asyncio
import os
import sys

from google.adk.agents import LlmAgent, LoopAgent, ParallelAgent, SequentialAgent
from google.adk.models import Gemini
from google.adk.runners import InMemoryRunner
from google.adk.telemetry.setup import maybe_set_otel_providers
from google.adk.tools import exit_loop
from google.genai import types


def agent(name, instruction, **options):
    model = Gemini(model="gemini-2.5-flash", base_url=os.environ["GOOGLE_GEMINI_BASE_URL"])
    return LlmAgent(name=name, model=model, instruction=instruction, **options)


def sequential():
    def trail_report(trail: str) -> dict:
        """Get the wardens' report on a trail."""
        return {"report": "footbridge km 6 washed out; detour +40 min"}

    steps = [
        agent("scout", "You look up trail conditions.", tools=[trail_report], output_key="findings"),
        agent("adviser", "Turn the findings into advice. Findings: {findings}", output_key="advice"),
        agent("translator", "Translate the advice into French. Advice: {advice}", include_contents="none"),
    ]
    return SequentialAgent(name="trail_desk", sub_agents=steps), "Le sentier des Trois Lacs est-il ouvert ?"


def parallel():
    def wind_forecast(field: str) -> dict:
        """Get the wind at dawn."""
        return {"wind": "NE 4 kt, gusts 6"}

    def airspace_notices(field: str) -> dict:
        """Get notices to pilots."""
        return {"notice": "parachute drop from 1100Z"}

    checks = [
        agent("wind_checker", "You check the wind for balloons.", tools=[wind_forecast], output_key="wind"),
        agent("airspace_checker", "You check the airspace.", tools=[airspace_notices], output_key="airspace"),
    ]
    merger = agent("merger", "Summarize the checks for the pilot.\nWind: {wind}\nAirspace: {airspace}")
    steps = [ParallelAgent(name="checks", sub_agents=checks), merger]
    return SequentialAgent(name="launch_briefing", sub_agents=steps), "Can we launch from Home Meadow at dawn?"


def loop():
    writer = agent("slogan_writer", "You write one slogan. Follow any criticism.", output_key="slogan")
    critic = agent("slogan_critic", "You judge a slogan. Call exit_loop if it is good: {slogan}", tools=[exit_loop])
    studio = LoopAgent(name="slogan_loop", sub_agents=[writer, critic], max_iterations=4)
    return studio, "Give me a slogan for our tool library."


async def run(root, words):
    runner = InMemoryRunner(root, app_name="workflows")
    session = await runner.session_service.create_session(app_name="workflows", user_id="visitor-12")
    message = types.UserContent(words)
    async for event in runner.run_async(user_id="visitor-12", session_id=session.id, new_message=message):
        if event.is_final_response() and event.content:
            print(event.author, [part.text for part in event.content.parts])


if sys.argv[2] == "native":
    os.environ["OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"] = "true"
elif sys.argv[2] == "spans":
    os.environ["OTEL_SEMCONV_STABILITY_OPT_IN"] = "gen_ai_latest_experimental"
    os.environ["OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"] = "SPAN_ONLY"
maybe_set_otel_providers()
if sys.argv[2] == "openinference":
    from openinference.instrumentation.google_adk import GoogleADKInstrumentor

    GoogleADKInstrumentor().instrument()
asyncio.run(run(*{case.__name__: case for case in (sequential, parallel, loop)}[sys.argv[1]]()))
