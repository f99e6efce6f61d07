"""The OpenAI Agents SDK with OpenLLMetry's instrumentor or (`otel`) OpenTelemetry's own."""

import sys

import openai_agents_team
import scenario
from agents import set_trace_processors

set_trace_processors([])  # The SDK's own processor would post to OpenAI.
scenario.tracer_provider()
if sys.argv[1:] == ["otel"]:
    from opentelemetry.instrumentation.genai.openai import OpenAIInstrumentor
    from opentelemetry.instrumentation.genai.openai_agents import OpenAIAgentsInstrumentor

    OpenAIInstrumentor().instrument()
else:
    from opentelemetry.instrumentation.openai_agents import OpenAIAgentsInstrumentor

OpenAIAgentsInstrumentor().instrument()
print(openai_agents_team.run())
