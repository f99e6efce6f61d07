"""What the LangChain, LangGraph and Deep Agents situations share: models, and a switch for each instrumentation."""

import os
import sys

from langchain.chat_models import init_chat_model
from langchain_core.tracers.langchain import wait_for_all_tracers
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

PROVIDERS = {"gpt": "openai", "claude": "anthropic", "gemini": "google_genai"}


def model(name, **options):
    if name.startswith("gemini"):
        options["base_url"] = os.environ["GOOGLE_GEMINI_BASE_URL"]
    return init_chat_model(name, model_provider=PROVIDERS[name.split("-")[0]], **options)


def span(name):
    return trace.get_tracer("app").start_as_current_span(name)


def ask(agent, words, config):
    return agent.invoke({"messages": [{"role": "user", "content": words}]}, config)["messages"][-1].text


def instrument(name):
    """Turn one instrumentation on, and return the callbacks that it needs."""
    if name == "langfuse":
        from langfuse import Langfuse
        from langfuse.langchain import CallbackHandler

        endpoint = os.environ["OTEL_EXPORTER_OTLP_ENDPOINT"]
        Langfuse(public_key="unused", secret_key="unused", base_url=endpoint, should_export_span=lambda _: True)
        return [CallbackHandler()]
    if name == "mlflow":
        os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
        os.environ["OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"] = os.environ.pop("OTEL_EXPORTER_OTLP_ENDPOINT") + "/v1/traces"
        os.environ["OTEL_EXPORTER_OTLP_TRACES_PROTOCOL"] = "http/protobuf"
        import mlflow

        mlflow.langchain.autolog()
        return []
    if name == "logfire":
        import logfire

        os.environ.update(LANGSMITH_TRACING="true", LANGSMITH_TRACING_MODE="otel")
        logfire.configure(send_to_logfire=False, console=False, metrics=False)
        return []
    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(), schedule_delay_millis=50))
    trace.set_tracer_provider(provider)
    if name == "langsmith":
        os.environ.update(LANGSMITH_TRACING="true", LANGSMITH_TRACING_MODE="otel")
    elif name == "openllmetry":
        from opentelemetry.instrumentation.langchain import LangchainInstrumentor

        LangchainInstrumentor().instrument()
    elif name == "otel":
        os.environ["OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"] = "span_only"
        from opentelemetry.instrumentation.genai.langchain import LangChainInstrumentor

        LangChainInstrumentor().instrument()
    else:
        from openinference.instrumentation.langchain import LangChainInstrumentor

        LangChainInstrumentor().instrument()
    return []


def main(*cases):
    """Run the case that the first argument names, under the instrumentation that the second names."""
    case = {one.__name__: one for one in cases}[sys.argv[1]]
    print(case({"callbacks": instrument(sys.argv[2]), "configurable": {"thread_id": "thread-31"}}))
    wait_for_all_tracers()
