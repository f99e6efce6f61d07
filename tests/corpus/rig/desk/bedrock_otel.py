"""A ConverseStream loop under OpenTelemetry's botocore instrumentation, with hand-written agent and tool spans."""

import os

os.environ["OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"] = "true"

import desk
import desk_loop
from opentelemetry.instrumentation.botocore import BotocoreInstrumentor

tracer = desk.tracer_provider().get_tracer("support-desk")
desk.logger_provider()
BotocoreInstrumentor().instrument()


def span(operation, key):
    return lambda name: tracer.start_as_current_span(
        f"{operation} {name}", attributes={"gen_ai.operation.name": operation, key: name}
    )


with desk.root():
    desk_loop.run(
        desk_loop.Bedrock(),
        agent=span("invoke_agent", "gen_ai.agent.name"),
        tool=span("execute_tool", "gen_ai.tool.name"),
    )
