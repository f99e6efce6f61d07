"""After CrewAI's guide to a task's `output_pydantic`, under OpenInference."""

import os

os.environ.update(CREWAI_DISABLE_TELEMETRY="true", CREWAI_DISABLE_VERSION_CHECK="true", CREWAI_TRACING_ENABLED="false")

from crewai import Agent, Crew, Task
from crewai.tools import tool
from long_run_tracing import instrument
from openinference.instrumentation.crewai import CrewAIInstrumentor
from openinference.instrumentation.openai import OpenAIInstrumentor
from pydantic import BaseModel


class Placard(BaseModel):
    heading: str
    period: str
    caption: str


@tool
def accession_record(number: str) -> str:
    """Read an object's record."""
    return "sand glass, oak frame, c. 1780, one bulb replaced"


instrument("native", "crewai")
CrewAIInstrumentor().instrument()
OpenAIInstrumentor().instrument()
writer = Agent(
    role="Placard Writer",
    goal="Describe exhibits.",
    backstory="You work at a maritime museum.",
    llm="openai/gpt-4.1-mini",
    tools=[accession_record],
)
task = Task(
    description="Do me a placard for object 1962-17.",
    expected_output="A placard.",
    agent=writer,
    output_pydantic=Placard,
)
print(repr(Crew(agents=[writer], tasks=[task]).kickoff().pydantic))
