"""AG2, streamed, with its TelemetryMiddleware and RetryMiddleware; the sub-agent is behind as_tool."""

import asyncio

import desk
from ag2 import Agent
from ag2.config import OpenAIConfig
from ag2.middleware.builtin import RetryMiddleware, TelemetryMiddleware

desk.tracer_provider()


def agent(name, *more):
    config = OpenAIConfig(desk.OPENAI, streaming=True, max_retries=0)
    middleware = [
        RetryMiddleware(),
        TelemetryMiddleware(agent_name=name, provider_name="openai", model_name=desk.OPENAI),
    ]
    return Agent(name, desk.INSTRUCTIONS[name], config=config, tools=[*desk.TOOLS[name], *more], middleware=middleware)


async def main():
    speaker = agent(desk.MAIN, agent(desk.SUB).as_tool(description=desk.DELEGATE))
    with desk.root():
        for turn in desk.TURNS:
            speaker = await speaker.ask(turn)
            print(speaker.body)


asyncio.run(main())
