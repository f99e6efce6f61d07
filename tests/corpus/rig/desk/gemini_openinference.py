"""A streaming loop over Google's GenAI SDK, with OpenInference's instrumentor and its agent and tool decorators."""

import desk
import desk_loop
from openinference.instrumentation import OITracer, TraceConfig
from openinference.instrumentation.google_genai import GoogleGenAIInstrumentor

provider = desk.tracer_provider()
GoogleGenAIInstrumentor().instrument(tracer_provider=provider)
tracer = OITracer(provider.get_tracer("support-desk"), TraceConfig())

with desk.root():
    desk_loop.run(
        desk_loop.Gemini(), agent=lambda name: tracer.agent(name=name), tool=lambda name: tracer.tool(name=name)
    )
