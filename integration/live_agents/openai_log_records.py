"""A plain loop under OpenTelemetry's OpenAI instrumentation, whose messages are only in log records."""

import plain_loop
from openai import OpenAI
from opentelemetry import trace
from opentelemetry.instrumentation.genai.openai import OpenAIInstrumentor

import otel_runtree

otel_runtree.attach("runs/")
OpenAIInstrumentor().instrument()
plain_loop.run(plain_loop.OpenAIChat(OpenAI()), agent=trace.get_tracer("trip-planner").start_as_current_span)
