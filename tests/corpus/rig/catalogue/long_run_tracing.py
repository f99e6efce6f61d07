"""Instrumentations for the long story. Each switch returns a function that opens a span around the whole chat."""

import atexit
import os
from importlib import import_module
from pathlib import Path

from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

SINK = os.environ["OTEL_EXPORTER_OTLP_ENDPOINT"]


def plain_span(name):
    return trace.get_tracer("app").start_as_current_span(name)


def native(_):
    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    trace.set_tracer_provider(provider)
    return plain_span


def openinference(framework):
    native(framework)
    name = {"agno": "AgnoInstrumentor", "google_adk": "GoogleADKInstrumentor"}[framework]
    getattr(import_module(f"openinference.instrumentation.{framework}"), name)().instrument()
    return plain_span


def traceai(framework):
    os.environ.update(FI_BASE_URL=SINK, FI_API_KEY="unused", FI_SECRET_KEY="unused")
    from fi_instrumentation import register
    from fi_instrumentation.fi_types import ProjectType

    provider = register(project_name="tour", project_type=ProjectType.OBSERVE, set_global_tracer_provider=True)
    name = {"langchain": "LangChainInstrumentor", "openai_agents": "OpenAIAgentsInstrumentor"}[framework]
    getattr(import_module(f"traceai_{framework}"), name)().instrument(tracer_provider=provider)
    return plain_span


def laminar(_):
    from lmnr import Laminar

    Laminar.initialize(project_api_key="unused", base_url="http://127.0.0.1", http_port=4318, force_http=True)
    atexit.register(Laminar.flush)
    return Laminar.start_as_current_span


def monocle(_):
    os.environ["MONOCLE_ISOLATE_SPANS"] = "false"  # Else the framework's own spans tell the run again in other traces.
    from monocle_apptrace import setup_monocle_telemetry
    from monocle_apptrace.instrumentation.common.method_wrappers import monocle_trace

    setup_monocle_telemetry(workflow_name="tour", monocle_exporters_list="otlp")
    return monocle_trace


def agentops(_):
    import agentops

    # `init` has no argument for the metrics endpoint, so the tracer is set up before it.
    agentops.tracer.initialize(
        service_name="tour", exporter_endpoint=f"{SINK}/unused", metrics_endpoint=f"{SINK}/v1/metrics"
    )
    agentops.init(endpoint=SINK, app_url=SINK, auto_start_session=False, env_data_opt_out=True)
    agentops.tracer.provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    return agentops.start_trace


def openlit(_):
    import openlit

    prices = Path.home() / "prices.json"  # Without a file, OpenLIT downloads its price table.
    prices.write_text("{}", "ascii")
    openlit.init(otlp_endpoint=SINK, pricing_json=str(prices), disable_metrics=True)
    return plain_span


def mlflow(framework):
    os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
    os.environ["OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"] = os.environ.pop("OTEL_EXPORTER_OTLP_ENDPOINT") + "/v1/traces"
    os.environ["OTEL_EXPORTER_OTLP_TRACES_PROTOCOL"] = "http/protobuf"
    import mlflow

    import_module(f"mlflow.{framework}").autolog()
    return mlflow.start_span


def logfire(framework):
    import logfire

    logfire.configure(send_to_logfire=False, console=False, metrics=False)
    getattr(logfire, f"instrument_{framework}")()
    return logfire.span


def otel(framework):
    os.environ["OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"] = "span_only"
    from opentelemetry.instrumentation.genai.langchain import LangChainInstrumentor

    native(framework)
    LangChainInstrumentor().instrument()
    return plain_span


def langwatch(_):
    import langwatch

    langwatch.setup(api_key="unused", endpoint_url=SINK)
    return lambda name: langwatch.trace(name=name)


def langtrace(framework):
    """`langtrace.init` asks GitHub for the newest release, so its instrumentor is switched on directly."""
    os.environ["LANGTRACE_ERROR_REPORTING"] = "False"
    from langtrace_python_sdk.instrumentation import AnthropicInstrumentation, OpenAIInstrumentation

    native(framework)
    {"anthropic": AnthropicInstrumentation, "openai": OpenAIInstrumentation}[framework]().instrument()
    return plain_span


SWITCHES = (native, openinference, traceai, laminar, monocle, agentops, openlit, mlflow, logfire, otel)


def instrument(name, framework):
    return {one.__name__: one for one in (*SWITCHES, langwatch, langtrace)}[name](framework)
