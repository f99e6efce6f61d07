"""A plain Anthropic loop under OpenInference, with its agent and tool decorators."""

import plain_loop
import scenario
from anthropic import Anthropic
from openinference.instrumentation import OITracer, TraceConfig
from openinference.instrumentation.anthropic import AnthropicInstrumentor

provider = scenario.tracer_provider()
AnthropicInstrumentor().instrument(tracer_provider=provider)
tracer = OITracer(provider.get_tracer("trip-planner"), TraceConfig())

print(
    plain_loop.run(
        plain_loop.AnthropicChat(Anthropic()),
        agent=lambda name: tracer.agent(name=name),
        tool=lambda call: tracer.tool(name=call.name),
    )
)
