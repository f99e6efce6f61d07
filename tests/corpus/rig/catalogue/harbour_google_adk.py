"""Small applications on Google ADK. Usage: harbour_google_adk.py CASE logs|spans|openinference"""

import asyncio
import os
import sys

from google.adk.agents import LlmAgent
from google.adk.models import Gemini
from google.adk.runners import InMemoryRunner
from google.adk.telemetry.setup import maybe_set_otel_providers
from google.adk.tools import AgentTool, FunctionTool
from google.genai import types
from long_run_tracing import openinference, plain_span

CASE, TELEMETRY = sys.argv[1:]
if TELEMETRY == "openinference":
    openinference("google_adk")
else:
    os.environ["OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"] = "true" if TELEMETRY == "logs" else "SPAN_ONLY"
    if TELEMETRY == "spans":
        os.environ["OTEL_SEMCONV_STABILITY_OPT_IN"] = "gen_ai_latest_experimental"
    maybe_set_otel_providers()


def agent(name, instruction, **options):
    model = Gemini(model="gemini-2.5-flash", base_url=os.environ["GOOGLE_GEMINI_BASE_URL"])
    return LlmAgent(name=name, model=model, instruction=instruction, **options)


async def open_chat(root):
    runner = InMemoryRunner(root, app_name=CASE)
    session = await runner.session_service.create_session(app_name=CASE, user_id="account-208")

    async def say(part):
        run = runner.run_async(user_id=session.user_id, session_id=session.id, new_message=types.UserContent(part))
        events = [event async for event in run]
        print(events[-1].content)
        return events

    return say


async def bank():
    """The front agent transfers to the cards agent, which needs a confirmation to cancel a card."""

    def list_cards() -> dict:
        """List the customer's cards."""
        return {"cards": [{"last4": "6120", "kind": "debit", "last_used": "Tue 17:42, tram ticket"}]}

    def cancel_card(last4: str) -> dict:
        """Cancel a card for good and order a new one."""
        return {"order": "RC-90315", "working_days": 3}

    tools = [list_cards, FunctionTool(cancel_card, require_confirmation=True)]
    cards = agent("cards", "You handle lost cards.", description="Lost and stolen cards", tools=tools)
    say = await open_chat(agent("front_desk", "You greet the customers of a bank.", sub_agents=[cards]))
    with plain_span("banking chat"):
        events = await say("My wallet has vanished, please stop my card.")
        calls = [call for event in events for call in event.get_function_calls()]
        asked = next(call for call in calls if call.name == "adk_request_confirmation")
        reply = types.FunctionResponse(id=asked.id, name=asked.name, response={"confirmed": True})
        await say(types.Part(function_response=reply))


async def vendors():
    """One sub-agent checks two suppliers at once, and finds no record of one."""

    async def audit_records(supplier: str) -> dict:
        """Search the register of audits."""
        await asyncio.sleep(0.4)
        return {"audits": ["March: grade A, zero findings"] if supplier == "Boxwell" else []}

    checker = agent("vendor_checker", "You vet one supplier.", description="Vets a supplier", tools=[audit_records])
    say = await open_chat(agent("buyer", "You advise on purchasing.", tools=[AgentTool(checker)]))
    await say("Should our cartons come from Boxwell or Cartonix next year?")


asyncio.run({case.__name__: case for case in (bank, vendors)}[CASE]())
