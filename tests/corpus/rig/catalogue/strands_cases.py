"""Situations on Strands Agents. Usage: strands_cases.py CASE native|latest|openinference"""

import os
import sys
import threading
import time

from opentelemetry import trace
from pydantic import BaseModel, Field
from strands import Agent, ToolContext, tool
from strands.agent.conversation_manager import SlidingWindowConversationManager, SummarizingConversationManager
from strands.models import BedrockModel
from strands.models.anthropic import AnthropicModel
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
tracer = trace.get_tracer("app")


def claude(model="claude-sonnet-4-6", **options):
    return AnthropicModel(model_id=model, max_tokens=800, **options)


def agent(model, name, instructions, **options):
    return Agent(model, name=name, system_prompt=instructions, callback_handler=None, **options)


def summarising():
    @tool
    def kiln_log(firing: int) -> str:
        """Read the log of a firing."""
        return "peak 1261 C, cooled at 190 C per hour"

    scribe = agent(claude("claude-haiku-4-5"), "scribe", "You condense studio chats.")
    manager = SummarizingConversationManager(
        summary_ratio=0.8, preserve_recent_messages=1, summarization_agent=scribe, proactive_compression=True
    )
    model = claude(context_window_limit=2000)
    potter = agent(model, "glaze_coach", "You diagnose glazes.", tools=[kiln_log], conversation_manager=manager)
    with tracer.start_as_current_span("studio chat"):
        for turn in ("Why did firing 52 craze my bowls?", "Would more silica help too?", "Can I refire the old ones?"):
            print(potter(turn))


def trimming():
    @tool
    def tide_times(beach: str) -> str:
        """Get today's low water."""
        return {"Gull Cove": "LW 09:42, 0.6 m", "Long Strand": "LW 10:15, 0.9 m"}[beach]

    model = BedrockModel(model_id="anthropic.claude-sonnet-4-6", endpoint_url=os.environ["AWS_ENDPOINT_URL"])
    manager = SlidingWindowConversationManager(window_size=4, should_truncate_results=False)
    ranger = agent(model, "shore_ranger", "You plan rock pooling.", tools=[tide_times], conversation_manager=manager)
    with tracer.start_as_current_span("shore chat"):
        for turn in ("When is low water at Gull Cove?", "And over at Long Strand?", "What footwear do we need?"):
            print(ranger(turn))


def structured():
    class Claim(BaseModel):
        """A lost luggage claim."""

        tag: str = Field(pattern=r"^[A-Z]{2}\d{6}$")
        next_step: str

    @tool
    def trace_bag(flight: str, belt: int) -> str:
        """Find an unclaimed bag."""
        return "green duffel, tag QX482913, held in the oversize store"

    desk = agent(OpenAIModel(model_id="gpt-4.1"), "baggage_desk", "You file luggage claims.", tools=[trace_bag])
    print(desk("My bag never came off QX41 at belt seven.", structured_output_model=Claim).structured_output)


def parallel():
    @tool
    def trail_report(trail: str) -> str:
        """Get the wardens' report on a trail."""
        time.sleep(0.2)
        return {"ridge": "ice above 900 m", "valley": "footbridge reopened on the 3rd"}[trail]

    @tool
    def ask_scout(question: str) -> str:
        """Have a scout look into one trail."""
        scout = agent(OpenAIModel(model_id="gpt-4.1-mini"), "scout", "You scout one trail.", tools=[trail_report])
        return str(scout(question))

    leader = agent(OpenAIModel(model_id="gpt-4.1"), "walk_leader", "You choose club walks.", tools=[ask_scout])
    print(leader("Ridge or valley for the beginners on Sunday?"))


def cancellation():
    @tool
    def scan_archive(years: str) -> str:
        """Search the newspaper archive."""
        if years == "1900-1999":
            threading.Timer(0.1, archivist.cancel).start()  # The user presses Stop while the search runs.
            time.sleep(0.4)
            return "4,118 clippings match"
        return "one clipping: Mill Lane under water, 14 March"

    archivist = agent(claude("claude-haiku-4-5"), "archivist", "You search old newspapers.", tools=[scan_archive])
    with tracer.start_as_current_span("archive chat"):
        for turn in ("Find every report of a flood.", "Sorry, only 1947 please."):
            result = archivist(turn)
            print(result.stop_reason, result)


def approval():
    @tool(context=True)
    def drain_tank(tank: str, tool_context: ToolContext) -> str:
        """Empty a fermentation tank."""
        if tool_context.interrupt("confirm-drain", reason={"tank": tank}) != "y":
            return "Not approved"
        return "valve open, 1,800 litres to waste"

    cellar = agent(claude(), "cellar_hand", "You run the brewery cellar.", tools=[drain_tank])
    with tracer.start_as_current_span("cellar request"):
        paused = cellar("The batch in F3 is infected, dump it.")
        print(cellar([{"interruptResponse": {"interruptId": one.id, "response": "y"}} for one in paused.interrupts]))


{case.__name__: case for case in (summarising, trimming, structured, parallel, cancellation, approval)}[CASE]()
