"""A crew that plans, looks a grant up and returns an object, traced by OpenInference."""

import os

os.environ.update(CREWAI_DISABLE_TELEMETRY="true", CREWAI_DISABLE_VERSION_CHECK="true", CREWAI_TRACING_ENABLED="false")

from crewai import Agent, Crew, Task
from crewai.events import crewai_event_bus
from crewai.tools import tool
from long_run_tracing import native
from openinference.instrumentation.crewai import CrewAIInstrumentor
from openinference.instrumentation.openai import OpenAIInstrumentor
from pydantic import BaseModel


class Match(BaseModel):
    fund: str
    eligible: bool
    next_step: str


@tool
def search_funds(purpose: str) -> str:
    """Search the open grant funds."""
    return "Warm Halls Fund | ceiling 12,000 | registered charities | closes 28 Feb"


native("crewai")
CrewAIInstrumentor().instrument()
OpenAIInstrumentor().instrument()
finder = Agent(
    role="Grant Finder",
    goal="Match community groups with funds.",
    backstory="You advise at a volunteer centre.",
    llm="openai/gpt-4.1-mini",
    tools=[search_funds],
)
task = Task(description="{request}", expected_output="The best fund.", agent=finder, output_pydantic=Match)
crew = Crew(agents=[finder], tasks=[task], planning=True, planning_llm="openai/gpt-4.1")
print(crew.kickoff(inputs={"request": "Our charity needs money to insulate the village hall roof."}).pydantic)
crewai_event_bus.flush()
