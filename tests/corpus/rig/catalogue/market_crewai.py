"""A crew whose first reply to a review fails a guardrail, traced by OpenLLMetry."""

import os

os.environ.update(CREWAI_DISABLE_TELEMETRY="true", CREWAI_DISABLE_VERSION_CHECK="true", CREWAI_TRACING_ENABLED="false")

from crewai import Agent, Crew, Task
from crewai.events import crewai_event_bus
from crewai.tools import tool
from long_run_tracing import native
from opentelemetry.instrumentation.anthropic import AnthropicInstrumentor
from opentelemetry.instrumentation.crewai import CrewAIInstrumentor


@tool
def maintenance_log(room: int) -> str:
    """Read the open and closed repairs of a room."""
    return ""


def no_refunds(output):
    if "refund" in output.raw.lower():
        return False, "Public replies must not promise money back."
    return True, output.raw


native("crewai")
CrewAIInstrumentor().instrument()
AnthropicInstrumentor().instrument()
host = Agent(
    role="Guest Relations",
    goal="Answer reviews honestly.",
    backstory="You work at a seaside guest house.",
    llm="anthropic/claude-haiku-4-5",
    tools=[maintenance_log],
)
task = Task(description="{request}", expected_output="A short public reply.", agent=host, guardrail=no_refunds)
request = "Answer the two-star review about the rattling window in room 8."
print(Crew(agents=[host], tasks=[task]).kickoff(inputs={"request": request}))
crewai_event_bus.flush()
