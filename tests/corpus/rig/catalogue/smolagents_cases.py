"""Situations on smolagents. Usage: smolagents_cases.py SITUATION INSTRUMENTATION."""

import os
import sys

from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from smolagents import CodeAgent, LogLevel, OpenAIModel, ToolCallingAgent, tool


def openinference():
    from openinference.instrumentation.smolagents import SmolagentsInstrumentor

    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    trace.set_tracer_provider(provider)
    SmolagentsInstrumentor().instrument()


def mlflow_autolog():
    os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
    os.environ["OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"] = os.environ.pop("OTEL_EXPORTER_OTLP_ENDPOINT") + "/v1/traces"
    os.environ["OTEL_EXPORTER_OTLP_TRACES_PROTOCOL"] = "http/protobuf"
    import mlflow

    mlflow.smolagents.autolog()
    mlflow.openai.autolog()


@tool
def hive_weights(hive: str) -> dict:
    """Get a hive's weight in kilograms by month.

    Args:
        hive: The hive's name.
    """
    return {"may": 31.5, "july": 58.25}


def code():
    """The agent's first code fails, and its second works."""
    agent = CodeAgent(tools=[hive_weights], model=OpenAIModel("gpt-4.1"), name="apiary", verbosity_level=LogLevel.OFF)
    print(agent.run("How much weight did the orchard hive put on between May and July?"))


@tool
def search_deeds(phrase: str) -> list:
    """Search the county's deeds.

    Args:
        phrase: Words in the deed.
    """
    return ["Box 77: lease of a fulling mill, 1811, water damaged"] if "fulling" in phrase else []


def limit():
    """The agent runs out of steps, and the framework asks the model for a last answer."""
    model = OpenAIModel("gpt-4.1-mini")
    agent = ToolCallingAgent([search_deeds], model, name="archivist", max_steps=2, verbosity_level=LogLevel.OFF)
    print(agent.run("When was the old mill by the weir built?"))


@tool
def kiln_slots(firing: str) -> str:
    """List the kiln's free slots.

    Args:
        firing: bisque or glaze.
    """
    return "K2 free Thu 18:00, shelf height 24 cm"


def plan():
    """The agent plans before its first step, and then takes a second message with its memory kept."""
    model = OpenAIModel("gpt-4.1-mini")
    agent = ToolCallingAgent([kiln_slots], model, name="studio", planning_interval=4, verbosity_level=LogLevel.OFF)
    with trace.get_tracer("pottery").start_as_current_span("studio chat"):
        print(agent.run("When can I get six mugs glaze fired?"))
        agent.planning_interval = None
        print(agent.run("Would a 30 cm vase fit in as well?", reset=False))


{"openinference": openinference, "mlflow": mlflow_autolog}[sys.argv[2]]()
{"code": code, "limit": limit, "plan": plan}[sys.argv[1]]()
