"""BeeAI's RequirementAgent, streamed, with OpenInference. The sub-agent is behind a HandoffTool."""

import asyncio
import functools
import inspect

import desk
from beeai_framework.adapters.openai import OpenAIChatModel
from beeai_framework.agents.requirement import RequirementAgent
from beeai_framework.backend import ChatModelParameters
from beeai_framework.tools import JSONToolOutput, tool
from beeai_framework.tools.handoff import HandoffTool
from openinference.instrumentation.beeai import BeeAIInstrumentor

BeeAIInstrumentor().instrument(tracer_provider=desk.tracer_provider())


def as_tool(function):
    @functools.wraps(function)
    def call(**arguments):
        result = function(**arguments)
        return result if isinstance(result, str) else JSONToolOutput(result)

    call.__signature__ = inspect.signature(function)
    return tool(call)


def agent(name, *more):
    model = OpenAIChatModel(
        desk.OPENAI,
        base_url=f"{desk.URL}/v1",
        api_key="unused",
        parameters=ChatModelParameters(stream=True),
        settings={"num_retries": 1},
        tool_choice_support={"required", "single", "auto", "none"},
    )
    tools = [*map(as_tool, desk.TOOLS[name]), *more]
    # The checker would take the second poll for a loop.
    return RequirementAgent(
        llm=model, name=name, instructions=desk.INSTRUCTIONS[name], tools=tools, tool_call_checker=False
    )


async def main():
    speaker = agent(desk.MAIN, HandoffTool(agent(desk.SUB), name=desk.SUB, description=desk.DELEGATE))
    with desk.root():
        for turn in desk.TURNS:
            print((await speaker.run(turn)).last_message.text)


asyncio.run(main())
