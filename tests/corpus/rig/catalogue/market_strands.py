"""Small applications on Strands Agents. Usage: market_strands.py CASE latest|openinference"""

import os
import sys

from long_run_tracing import plain_span
from pydantic import BaseModel
from strands import Agent, tool
from strands.hooks import BeforeToolCallEvent, HookProvider
from strands.models import BedrockModel
from strands.models.openai import OpenAIModel
from strands.telemetry import StrandsTelemetry

CASE, TELEMETRY = sys.argv[1:]
if TELEMETRY == "latest":
    os.environ["OTEL_SEMCONV_STABILITY_OPT_IN"] = "gen_ai_latest_experimental"
telemetry = StrandsTelemetry()
if TELEMETRY == "openinference":
    from openinference.instrumentation.strands_agents import StrandsAgentsToOpenInferenceProcessor

    telemetry.tracer_provider.add_span_processor(StrandsAgentsToOpenInferenceProcessor())
telemetry.setup_otlp_exporter()


def agent(model, name, instructions, **options):
    return Agent(model, name=name, system_prompt=instructions, callback_handler=None, **options)


def markdown():
    """A hook asks before prices change. The shopkeeper approves, and then asks a second question."""

    class PriceApproval(HookProvider):
        def register_hooks(self, registry, **_):
            registry.add_callback(BeforeToolCallEvent, self.ask)

        def ask(self, event):
            call = event.tool_use
            if call["name"] == "discount_range" and event.interrupt("price-change", reason=call["input"]) != "y":
                event.cancel_tool = "The shopkeeper declined."

    @tool
    def slow_sellers(weeks: int) -> str:
        """List the ranges that have hardly sold."""
        return "advent candles: 86 on hand, 2 sold, cost 3.10, shelf 8.00"

    @tool
    def discount_range(name: str, percent: int) -> str:
        """Lower a range's price at the tills and online."""
        return "price rule PR-219 live on 3 channels"

    model = BedrockModel(model_id="anthropic.claude-sonnet-4-6", endpoint_url=os.environ["AWS_ENDPOINT_URL"])
    options = {"tools": [slow_sellers, discount_range], "hooks": [PriceApproval()]}
    helper = agent(model, "stock_helper", "You manage a gift shop's stock.", **options)
    with plain_span("shop chat"):
        paused = helper("Put whatever is not shifting on half price.")
        print(helper([{"interruptResponse": {"interruptId": one.id, "response": "y"}} for one in paused.interrupts]))
        print(helper("Am I still making anything on them?"))


def locum():
    """The first search finds nobody, and the answer is an object."""

    class Cover(BaseModel):
        """The proposed cover for a shift."""

        worker_id: str
        note: str

    @tool
    def find_locums(day: str, radius_km: int) -> str:
        """Search for pharmacists who are free on a day."""
        return "W-3306 | 31 km | 42 GBP hourly | vaccination trained" if radius_km > 30 else ""

    rota = agent(OpenAIModel(model_id="gpt-4.1-mini"), "rota", "You fill pharmacy shifts.", tools=[find_locums])
    print(rota("The high street branch has no pharmacist on 9 January.", structured_output_model=Cover))


{case.__name__: case for case in (markdown, locum)}[CASE]()
