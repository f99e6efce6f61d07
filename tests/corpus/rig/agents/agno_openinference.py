"""Agno under OpenInference, with sub-agents as tools."""

import scenario
from agno.agent import Agent
from agno.models.openai import OpenAIChat
from openinference.instrumentation.agno import AgnoInstrumentor

AgnoInstrumentor().instrument(tracer_provider=scenario.tracer_provider())


def run(name, tools, task):
    model, instructions = OpenAIChat(id=scenario.MODEL), scenario.INSTRUCTIONS[name]
    return Agent(name=name, model=model, instructions=instructions, tools=tools, telemetry=False).run(task).content


print(scenario.orchestrate(run))
