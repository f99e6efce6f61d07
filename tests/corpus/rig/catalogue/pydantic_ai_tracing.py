"""Switches on one instrumentation of Pydantic AI."""

import os
from contextlib import contextmanager, nullcontext
from pathlib import Path

from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from pydantic_ai import Agent


def native(*processors):
    provider = TracerProvider()
    for processor in (*processors, BatchSpanProcessor(OTLPSpanExporter())):
        provider.add_span_processor(processor)
    trace.set_tracer_provider(provider)
    Agent.instrument_all()


def openinference():
    from openinference.instrumentation.pydantic_ai import OpenInferenceSpanProcessor

    native(OpenInferenceSpanProcessor())


def logfire():
    import logfire

    logfire.configure(send_to_logfire=False, console=False, metrics=False)
    logfire.instrument_pydantic_ai()
    return logfire.span


def langfuse():
    from langfuse import Langfuse

    client = Langfuse(public_key="unused", secret_key="unused", base_url=os.environ["OTEL_EXPORTER_OTLP_ENDPOINT"])
    Agent.instrument_all()
    return lambda name: client.start_as_current_observation(name=name)


def mlflow():
    os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
    os.environ["OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"] = os.environ.pop("OTEL_EXPORTER_OTLP_ENDPOINT") + "/v1/traces"
    os.environ["OTEL_EXPORTER_OTLP_TRACES_PROTOCOL"] = "http/protobuf"
    import mlflow

    mlflow.pydantic_ai.autolog()
    return mlflow.start_span


def openlit():
    import openlit

    prices = Path.home() / "prices.json"  # Without a file, OpenLIT downloads its price table.
    prices.write_text("{}", "ascii")
    openlit.init(
        otlp_endpoint=os.environ["OTEL_EXPORTER_OTLP_ENDPOINT"], pricing_json=str(prices), disable_metrics=True
    )


@contextmanager
def traced(instrumentation, name):
    """Switch the instrumentation on, and given a name, open a plain span around the block."""
    switches = {one.__name__: one for one in (native, openinference, logfire, langfuse, mlflow, openlit)}
    span = switches[instrumentation]() or trace.get_tracer("app").start_as_current_span
    with span(name) if name else nullcontext():
        yield
