"""Small applications on Strands Agents. Usage: harbour_strands.py CASE native|latest|mlflow"""

import base64
import os
import sys

from long_run_tracing import mlflow, plain_span
from strands import Agent, tool
from strands.agent.conversation_manager import SlidingWindowConversationManager
from strands.models import BedrockModel
from strands.models.openai import OpenAIModel
from strands.multiagent import Swarm
from strands.telemetry import StrandsTelemetry

CASE, TELEMETRY = sys.argv[1:]
PHOTO = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8DwHwAFBQIAX8jx0gAAAABJRU5ErkJggg=="
if TELEMETRY == "latest":
    os.environ["OTEL_SEMCONV_STABILITY_OPT_IN"] = "gen_ai_latest_experimental"
if TELEMETRY == "mlflow":
    span = mlflow("strands")
else:
    StrandsTelemetry().setup_otlp_exporter()
    span = plain_span


def agent(model, name, instructions, **options):
    return Agent(model, name=name, system_prompt=instructions, callback_handler=None, **options)


def marina():
    """A swarm hands over to the berthing agent, whose first call fails validation."""

    @tool
    def free_berths(length_m: float, nights: int) -> str:
        """List the visitors' berths that fit a boat."""
        return "pontoon E14, 2.6 m at low water, 38 GBP nightly"

    model = BedrockModel(model_id="anthropic.claude-sonnet-4-6", endpoint_url=os.environ["AWS_ENDPOINT_URL"])
    office = agent(model, "marina_office", "You take calls for a marina.", description="General enquiries")
    berthing = agent(model, "berthing", "You allot berths.", description="Visitors' berths", tools=[free_berths])
    result = Swarm([office, berthing], entry_point=office)("Have you room for a 36 foot sloop on Friday and Saturday?")
    print(result.results["berthing"].result)


def expenses():
    """A receipt is read from a photo, and a tool has a small model choose its ledger code."""

    @tool
    def ledger_code(description: str) -> str:
        """Choose the ledger code of a purchase."""
        return str(agent(OpenAIModel(model_id="gpt-4.1-mini"), "coder", "You assign ledger codes.")(description))

    @tool
    def file_expense(pence: int, code: int) -> dict:
        """File an expense for payment."""
        return {"status": "success", "content": [{"json": {"claim": "EX-7731", "pay_run": "2027-01-15"}}]}

    tools = [ledger_code, file_expense]
    clerk = agent(OpenAIModel(model_id="gpt-4.1"), "expenses", "You file staff expenses.", tools=tools)
    photo = {"image": {"format": "png", "source": {"bytes": base64.b64decode(PHOTO)}}}
    print(clerk([{"text": "Please claim this one back for me, it was for the site visit."}, photo]))


def parcels():
    """Three turns with a short window, and one lookup that finds nothing."""

    @tool
    def track(number: str) -> list:
        """Get a parcel's scans."""
        return ["06:12 loaded at Northfield hub", "13:48 nobody home, card left"] if number == "PK80417" else []

    @tool
    def redirect(number: str, place: str) -> str:
        """Send a parcel to a pick-up point."""
        return "rerouted, locker bank 5, PIN follows by text"

    window = SlidingWindowConversationManager(window_size=4, should_truncate_results=False)
    options = {"tools": [track, redirect], "conversation_manager": window}
    desk = agent(OpenAIModel(model_id="gpt-4.1-mini"), "parcel_desk", "You help people receive parcels.", **options)
    with span("parcel chat"):
        for words in ("Where has PK80471 got to?", "Oops, it ends in 417.", "Send it to the station lockers instead."):
            print(desk(words))


{case.__name__: case for case in (marina, expenses, parcels)}[CASE]()
