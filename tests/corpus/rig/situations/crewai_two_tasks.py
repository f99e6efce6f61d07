"""A crew of two agents with one task each, under OpenInference."""

import scenario
import shop
from crewai_team import Agent, Crew, Task  # By way of the module that turns CrewAI's own telemetry off.
from openinference.instrumentation.crewai import CrewAIInstrumentor
from openinference.instrumentation.openai import OpenAIInstrumentor

provider = scenario.tracer_provider()
CrewAIInstrumentor().instrument(tracer_provider=provider)
OpenAIInstrumentor().instrument(tracer_provider=provider)


def task(role, description):
    agent = Agent(role=role, goal="Sell kettles.", backstory=f"You are the {role}.", llm=f"openai/{scenario.MODEL}")
    return Task(description=description, expected_output="One sentence.", agent=agent)


tasks = [task("writer", shop.SLOGAN), task("editor", "Polish the slogan.")]
print(Crew(agents=[task.agent for task in tasks], tasks=tasks).kickoff().raw)
