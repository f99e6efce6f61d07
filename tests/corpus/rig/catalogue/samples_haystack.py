"""After Haystack's guides to the Agent. Usage: samples_haystack.py empty|limit native|openinference"""

import os
import sys

os.environ.update(HAYSTACK_TELEMETRY_ENABLED="False", HAYSTACK_CONTENT_TRACING_ENABLED="true")

from haystack import tracing
from haystack.components.agents import Agent
from haystack.components.generators.chat import OpenAIChatGenerator
from haystack.dataclasses import ChatMessage
from haystack.tools import tool
from haystack_integrations.tracing.opentelemetry import OpenTelemetryTracer
from workflows_tracing import tracer_provider


@tool
def find_score(title: str) -> list:
    """Search the choir's cupboard of scores."""
    return [{"box": "M-14", "copies": 26}] if title == "Stille Nacht" else []


@tool
def test_circuit(section: str) -> str:
    """Read the fence tester on one section."""
    return {"north": "7.9 kV, steady", "brook": "3.1 kV, falling"}[section]


def ask(words, **options):
    agent = Agent(chat_generator=OpenAIChatGenerator(model="gpt-4.1-mini"), **options)
    print(agent.run(messages=[ChatMessage.from_user(words)])["last_message"])


def empty():
    ask("Do we own Silent Night for thirty singers?", system_prompt="You keep a choir's music.", tools=[find_score])


def limit():
    options = {"system_prompt": "You find faults in fences.", "tools": [test_circuit], "max_agent_steps": 2}
    ask("Where is the pony paddock fence shorting?", **options)


provider = tracer_provider()
if sys.argv[2] == "openinference":
    from openinference.instrumentation.haystack import HaystackInstrumentor

    HaystackInstrumentor().instrument(tracer_provider=provider)
else:
    tracing.enable_tracing(OpenTelemetryTracer(provider.get_tracer("haystack")))
{case.__name__: case for case in (empty, limit)}[sys.argv[1]]()
