"""The help desk on Microsoft Agent Framework, with its built-in telemetry. Usage: help_desk_agent_framework.py"""

import asyncio

import help_desk_story as story
from agent_framework import Agent, AgentResponse, Content, Message, SummarizationStrategy, agent_middleware
from agent_framework.observability import enable_instrumentation
from agent_framework.openai import OpenAIChatCompletionClient
from long_run_tracing import instrument

span = instrument("native", "agent_framework")
enable_instrumentation(enable_sensitive_data=True)
small = OpenAIChatCompletionClient(model="gpt-4.1-mini")


@agent_middleware
async def screen(context, call_next):
    verdict = await small.get_response([Message("system", [story.GUARD]), Message("user", [context.messages[-1].text])])
    if verdict.text.startswith("BLOCK"):
        context.result = AgentResponse(messages=[Message("assistant", [story.REFUSAL])])
    else:
        await call_next()


engineer = Agent(small, story.ENGINEER, name="engineer", description=story.DELEGATE, tools=[story.fault_manual])
desk = Agent(
    OpenAIChatCompletionClient(model="gpt-4.1"),
    story.DESK,
    name="solar_desk",
    tools=[engineer.as_tool(name="ask_engineer"), *story.TOOLS],
    middleware=[screen],
    compaction_strategy=SummarizationStrategy(client=small, target_count=2, threshold=8),
)


async def main():
    chat = desk.create_session()
    first = Message("user", [story.TURNS[0], Content.from_data(story.PHOTO_BYTES, "image/png")])
    with span("support chat"):
        for words in (first, *story.TURNS[1:]):
            print((await desk.run(words, session=chat)).text)


asyncio.run(main())
