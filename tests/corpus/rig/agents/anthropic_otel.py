"""A plain Anthropic loop under OpenTelemetry's own instrumentation, with a bare span for each agent."""

import plain_loop
import scenario
from anthropic import Anthropic
from opentelemetry.instrumentation.genai.anthropic import AnthropicInstrumentor

tracer = scenario.tracer_provider().get_tracer("trip-planner")
AnthropicInstrumentor().instrument()
print(plain_loop.run(plain_loop.AnthropicChat(Anthropic()), agent=tracer.start_as_current_span))
