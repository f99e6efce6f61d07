"""Switches on one instrumentation of the OpenAI Agents SDK."""

import atexit
import os
from pathlib import Path

from agents import set_trace_processors
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor


def tracer_provider():
    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    trace.set_tracer_provider(provider)
    return provider


def openinference():
    from openinference.instrumentation.openai_agents import OpenAIAgentsInstrumentor

    OpenAIAgentsInstrumentor().instrument(tracer_provider=tracer_provider())


def openllmetry():
    from opentelemetry.instrumentation.openai_agents import OpenAIAgentsInstrumentor

    OpenAIAgentsInstrumentor().instrument(tracer_provider=tracer_provider())


def otel():
    os.environ["OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"] = "span_only"
    from opentelemetry.instrumentation.genai.openai import OpenAIInstrumentor
    from opentelemetry.instrumentation.genai.openai_agents import OpenAIAgentsInstrumentor

    tracer_provider()
    OpenAIInstrumentor().instrument()
    OpenAIAgentsInstrumentor().instrument()


def logfire():
    import logfire

    logfire.configure(send_to_logfire=False, console=False, metrics=False)
    logfire.instrument_openai_agents()


def langsmith():
    os.environ.update(LANGSMITH_TRACING="true", LANGSMITH_TRACING_MODE="otel")
    from langsmith import Client
    from langsmith.integrations.openai_agents_sdk import OpenAIAgentsTracingProcessor

    tracer_provider()
    client = Client(api_url=os.environ["OTEL_EXPORTER_OTLP_ENDPOINT"], api_key="unused", info={})
    set_trace_processors([OpenAIAgentsTracingProcessor(client)])
    atexit.register(client.flush)


def mlflow():
    os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
    os.environ["OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"] = os.environ.pop("OTEL_EXPORTER_OTLP_ENDPOINT") + "/v1/traces"
    os.environ["OTEL_EXPORTER_OTLP_TRACES_PROTOCOL"] = "http/protobuf"
    import mlflow

    mlflow.openai.autolog()


def openlit():
    import openlit

    prices = Path.home() / "prices.json"  # Without a file, OpenLIT downloads its price table.
    prices.write_text("{}", "ascii")
    openlit.init(
        otlp_endpoint=os.environ["OTEL_EXPORTER_OTLP_ENDPOINT"], pricing_json=str(prices), disable_metrics=True
    )


def instrument(name):
    set_trace_processors([])  # The SDK's own processor would post to OpenAI.
    switches = (openinference, openllmetry, otel, logfire, langsmith, mlflow, openlit)
    {one.__name__: one for one in switches}[name]()
