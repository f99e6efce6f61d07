"""The scenario on CrewAI; each sub-agent is a crew behind a tool."""

import os

os.environ.update(CREWAI_DISABLE_TELEMETRY="true", CREWAI_DISABLE_VERSION_CHECK="true", CREWAI_TRACING_ENABLED="false")

import scenario
from crewai import Agent, Crew, Task
from crewai.tools import tool


def run_crew(name, functions, request):
    agent = Agent(
        role=name,
        goal="Help the traveller.",
        backstory=scenario.INSTRUCTIONS[name],
        llm=f"openai/{scenario.MODEL}",
        tools=[tool(function) for function in functions],
    )
    task = Task(description=request, expected_output="One sentence.", agent=agent)
    return Crew(agents=[agent], tasks=[task]).kickoff().raw


def run():
    return scenario.orchestrate(run_crew)
