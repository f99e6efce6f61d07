"""Situations on AutoGen AgentChat. Usage: autogen_cases.py CASE openinference|openllmetry"""

import asyncio
import sys

from autogen_agentchat.agents import AssistantAgent, CodeExecutorAgent
from autogen_agentchat.conditions import TextMentionTermination
from autogen_agentchat.teams import RoundRobinGroupChat, SelectorGroupChat
from autogen_ext.code_executors.local import LocalCommandLineCodeExecutor
from autogen_ext.models.openai import OpenAIChatCompletionClient
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

CASE, TELEMETRY = sys.argv[1:]
if TELEMETRY == "openinference":
    from openinference.instrumentation.autogen_agentchat import AutogenAgentChatInstrumentor as Instrumentor
else:
    from opentelemetry.instrumentation.openai import OpenAIInstrumentor as Instrumentor

provider = TracerProvider()
provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
trace.set_tracer_provider(provider)
Instrumentor().instrument(tracer_provider=provider)
client = OpenAIChatCompletionClient(model="gpt-4.1-mini")


async def run(team, task):
    with trace.get_tracer("app").start_as_current_span("team request"):
        result = await team.run(task=task)
    for message in result.messages:
        print(message.source, message.to_text())


async def selector():
    def soil_test(plot: str) -> str:
        """Read a plot's latest soil test."""
        return "pH 7.6, chalky loam"

    analyst = AssistantAgent(
        "soil_analyst", client, tools=[soil_test], system_message="You read soil tests.", reflect_on_tool_use=True
    )
    grower = AssistantAgent("grower", client, system_message="You choose crops. End with DONE.")
    options = {"termination_condition": TextMentionTermination("DONE"), "allow_repeated_speaker": True}
    await run(SelectorGroupChat([analyst, grower], client, **options), "Will blueberries do well on plot 12?")


async def code():
    coder = AssistantAgent("coder", client, system_message="You answer by writing Python. End with DONE.")
    terminal = CodeExecutorAgent("terminal", LocalCommandLineCodeExecutor(work_dir="scratch"))
    stop = TextMentionTermination("DONE")
    await run(
        RoundRobinGroupChat([coder, terminal], termination_condition=stop),
        "What is the median of my lap times 71, 68, 75 and 70?",
    )


asyncio.run({case.__name__: case for case in (selector, code)}[CASE]())
