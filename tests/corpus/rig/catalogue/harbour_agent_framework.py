"""Small applications on Microsoft Agent Framework. Usage: harbour_agent_framework.py CASE"""

import asyncio
import sys

from agent_framework import Agent, AgentResponse, Message, SummarizationStrategy, agent_middleware
from agent_framework.anthropic import AnthropicClient
from agent_framework.observability import enable_instrumentation
from agent_framework.openai import OpenAIChatClient, OpenAIChatCompletionClient
from long_run_tracing import native

span = native("agent_framework")
enable_instrumentation(enable_sensitive_data=True)


async def removals():
    """Three streamed turns; the older messages are summarised before the last."""

    def quote_move(bedrooms: int, miles: int) -> str:
        """Price a house move."""
        return "Luton van, crew of two, 640 GBP"

    summariser = OpenAIChatCompletionClient(model="gpt-4.1-mini")
    agent = Agent(
        AnthropicClient(model="claude-sonnet-4-6"),
        "You quote for house moves.",
        name="move_planner",
        tools=[quote_move],
        compaction_strategy=SummarizationStrategy(client=summariser, target_count=3, threshold=2),
    )
    session = agent.create_session()
    turns = ("What would a two-bed flat cost to move 45 miles?", "Is packing included?", "How early must I book?")
    with span("quote chat"):
        for words in turns:
            async for update in agent.run(words, session=session, stream=True):
                print(update.text, end="")


async def imports():
    """Middleware has a small model screen the question, and the agent searches the web."""
    guard = Agent(OpenAIChatCompletionClient(model="gpt-4.1-mini"), "You check questions against policy.", name="gate")

    @agent_middleware
    async def screen(context, call_next):
        if (await guard.run(context.messages[-1].text)).text.startswith("PASS"):
            await call_next()
        else:
            context.result = AgentResponse(messages=[Message("assistant", ["I cannot help with that."])])

    client = OpenAIChatClient(model="gpt-4.1")
    options = {"tools": [client.get_web_search_tool()], "middleware": [screen]}
    agent = Agent(client, "You explain import rules to small shops.", name="import_guide", **options)
    with span("POST /ask"):
        print((await agent.run("Do I need a licence to bring in wooden toys for resale?")).text)


asyncio.run({case.__name__: case for case in (removals, imports)}[sys.argv[1]]())
