"""Switches on one instrumentation of a provider's own SDK."""

import os
from importlib import import_module

from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

INSTRUMENTORS = {
    "openai-openllmetry": ("opentelemetry.instrumentation.openai", "OpenAIInstrumentor"),
    "anthropic-openinference": ("openinference.instrumentation.anthropic", "AnthropicInstrumentor"),
    "anthropic-otel": ("opentelemetry.instrumentation.genai.anthropic", "AnthropicInstrumentor"),
    "gemini-otel": ("opentelemetry.instrumentation.google_genai", "GoogleGenAiSdkInstrumentor"),
    "gemini-openllmetry": ("opentelemetry.instrumentation.google_generativeai", "GoogleGenerativeAiInstrumentor"),
}


def tracer_provider():
    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    trace.set_tracer_provider(provider)
    return provider


def instrument(name):
    """Turn the instrumentation on, and return a function that opens a plain span."""
    if name.endswith("-otel"):
        os.environ["OTEL_SEMCONV_STABILITY_OPT_IN"] = "gen_ai_latest_experimental"
        os.environ["OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"] = "SPAN_ONLY"
    module, instrumentor = INSTRUMENTORS[name]
    provider = tracer_provider()
    getattr(import_module(module), instrumentor)().instrument(tracer_provider=provider)
    return provider.get_tracer("app").start_as_current_span
