"""The back office on Strands, with its own telemetry. Usage: back_office_strands.py bedrock|openai [latest]"""

import os
import sys

import back_office_story as story
from long_run_tracing import plain_span
from strands import Agent, tool
from strands.hooks import AfterInvocationEvent, BeforeToolCallEvent
from strands.models import BedrockModel
from strands.models.openai import OpenAIModel
from strands.telemetry import StrandsTelemetry

PROVIDER, *FEATURES = sys.argv[1:]
if "latest" in FEATURES:
    os.environ["OTEL_SEMCONV_STABILITY_OPT_IN"] = "gen_ai_latest_experimental"
StrandsTelemetry().setup_otlp_exporter()


def agent(name, instructions, large=False, **options):
    if PROVIDER == "bedrock":
        model_id = "anthropic.claude-sonnet-4-6" if large else "anthropic.claude-haiku-4-5"
        model = BedrockModel(model_id=model_id, endpoint_url=os.environ["AWS_ENDPOINT_URL"])
    else:
        model = OpenAIModel(model_id="gpt-4.1" if large else "gpt-4.1-mini")
    return Agent(model, name=name, system_prompt=instructions, callback_handler=None, **options)


def ask_supervisor(event: BeforeToolCallEvent):
    name = event.tool_use["name"]
    if name in (one.__name__ for one in story.CHANGES) and not event.interrupt("supervisor", reason=name):
        event.cancel_tool = story.DENIAL


def proofread(event: AfterInvocationEvent):
    if event.result and story.is_note(reply := str(event.result)):
        verdict = str(agent("proofreader", story.REVIEWER)(reply))
        if verdict.startswith("REVISE"):
            event.resume = story.feedback(verdict)


billing = agent("billing", story.BILLING, True, tools=[*map(tool, (story.search_terms, *story.READS, *story.CHANGES))])
billing.hooks.add_callback(BeforeToolCallEvent, ask_supervisor)
billing.hooks.add_callback(AfterInvocationEvent, proofread)
desks = {"billing": billing, "transport": agent("transport", story.TRANSPORT, True)}
with plain_span("invoice dispute"):
    route = agent("sorter", story.ROUTER)(story.TURNS[0], structured_output_model=story.Route).structured_output
    for words in story.TURNS:
        result = desks[route.desk](words)
        while result.stop_reason == "interrupt":
            replies = [{"interruptId": one.id, "response": story.allowed(one.reason)} for one in result.interrupts]
            result = desks[route.desk]([{"interruptResponse": one} for one in replies])
        print(result)
    agent("note_taker", story.MEMORY)(story.TURNS[2])
