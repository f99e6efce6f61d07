"""An Agno team whose leader delegates to a member, under OpenInference."""

import scenario
import shop
from agno.agent import Agent
from agno.models.openai import OpenAIChat
from agno.team import Team
from openinference.instrumentation.agno import AgnoInstrumentor

AgnoInstrumentor().instrument(tracer_provider=scenario.tracer_provider())


def options(name):
    return {"name": name, "instructions": f"You are the {name}.", "model": OpenAIChat(id=scenario.MODEL)}


writer = Agent(telemetry=False, **options("writer"))
print(Team(members=[writer], telemetry=False, **options("manager")).run(shop.SLOGAN).content)
