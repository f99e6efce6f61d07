"""Strands Agents, streamed, with its own telemetry."""

import play
from strands import Agent, tool
from strands.models.openai import OpenAIModel


def start(name):
    tools, instructions = map(tool, play.functions(name, start)), play.AGENTS[name]["instructions"]
    model = OpenAIModel(model_id=play.MODEL)
    agent = Agent(model, name=name, system_prompt=instructions, tools=list(tools), callback_handler=None)

    async def ask(text):
        return str(await agent.invoke_async(text)).strip()

    return ask


play.run(start)
