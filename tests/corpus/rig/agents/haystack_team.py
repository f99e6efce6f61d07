"""Haystack agents, with sub-agents as tools, under Haystack's own tracer or (`openinference`) OpenInference."""

import os
import sys

os.environ.update(HAYSTACK_TELEMETRY_ENABLED="False", HAYSTACK_CONTENT_TRACING_ENABLED="true")

import scenario
from haystack import tracing
from haystack.components.agents import Agent
from haystack.components.generators.chat import OpenAIChatGenerator
from haystack.dataclasses import ChatMessage
from haystack.tools import tool

provider = scenario.tracer_provider()
if sys.argv[1:] == ["openinference"]:
    from openinference.instrumentation.haystack import HaystackInstrumentor

    HaystackInstrumentor().instrument(tracer_provider=provider)
else:
    from haystack_integrations.tracing.opentelemetry import OpenTelemetryTracer

    tracing.enable_tracing(OpenTelemetryTracer(provider.get_tracer("haystack")))


def run(name, functions, task):
    agent = Agent(
        chat_generator=OpenAIChatGenerator(model=scenario.MODEL),
        system_prompt=scenario.INSTRUCTIONS[name],
        tools=[tool(function) for function in functions],
    )
    return agent.run(messages=[ChatMessage.from_user(task)])["last_message"].text


print(scenario.orchestrate(run))
