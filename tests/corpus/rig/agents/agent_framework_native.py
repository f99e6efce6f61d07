"""Microsoft Agent Framework with its built-in telemetry, with sub-agents as tools."""

import asyncio

import scenario
from agent_framework import Agent
from agent_framework.observability import enable_instrumentation
from agent_framework.openai import OpenAIChatClient

scenario.tracer_provider()
enable_instrumentation(enable_sensitive_data=True)


def agent(name, tools):
    return Agent(OpenAIChatClient(model=scenario.MODEL), scenario.INSTRUCTIONS[name], name=name, tools=tools)


researcher = agent("researcher", [scenario.get_weather, scenario.search_sights])
booker = agent("booker", [scenario.book_hotel])


async def main():
    print((await agent("orchestrator", [researcher.as_tool(), booker.as_tool()]).run(scenario.TASK)).text)


asyncio.run(main())
