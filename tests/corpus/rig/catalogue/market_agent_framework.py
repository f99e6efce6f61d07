"""Small applications on Microsoft Agent Framework. Usage: market_agent_framework.py CASE"""

import asyncio
import sys
from typing import Literal

from agent_framework import Agent, SlidingWindowStrategy
from agent_framework.anthropic import AnthropicClient
from agent_framework.observability import enable_instrumentation
from agent_framework.openai import OpenAIChatClient, OpenAIChatCompletionClient
from long_run_tracing import native

span = native("agent_framework")
enable_instrumentation(enable_sensitive_data=True)


async def venues():
    """One sub-agent looks at two halls at once, and the call that holds one of them first fails validation."""

    async def hall_facts(hall: str) -> str:
        """Read a hall's fact sheet."""
        await asyncio.sleep(0.6)
        return {"Corn Exchange": "capacity 220, lift, 1450 daily", "Boathouse": "capacity 130, stairs, 900 daily"}[hall]

    def hold_hall(hall: str, slot: Literal["morning", "afternoon", "full_day"]) -> str:
        """Put a provisional hold on a hall."""
        return "option H-8852 expires in 72 h"

    small = OpenAIChatCompletionClient(model="gpt-4.1-mini")
    scout = Agent(small, "You assess one hall.", name="hall_scout", description="Assesses a hall", tools=[hall_facts])
    tools = [scout.as_tool(), hold_hall]
    organiser = Agent(OpenAIChatClient(model="gpt-4.1"), "You organise company events.", name="organiser", tools=tools)
    print(await organiser.run("Corn Exchange or Boathouse for our 150 staff? Pencil in whichever works."))


async def spanish():
    """Three streamed turns with a sliding window. The chat is given a title after the first."""

    def save_flashcard(front: str, back: str) -> str:
        """Add a card to the learner's deck."""
        return "deck size 214, next review in 1 d"

    tutor = Agent(
        AnthropicClient(model="claude-haiku-4-5"),
        "You tutor beginners in Spanish.",
        name="tutor",
        tools=[save_flashcard],
        compaction_strategy=SlidingWindowStrategy(keep_last_groups=3),
    )
    namer = Agent(OpenAIChatCompletionClient(model="gpt-4.1-mini"), "Name this lesson in a few words.", name="namer")
    session = tutor.create_session()
    turns = ("How do I ask for the bill in a cafe?", "And if I want to pay by card?", "Add that last one to my deck.")
    with span("lesson"):
        for words in turns:
            reply = "".join([update.text async for update in tutor.run(words, session=session, stream=True)])
            print(reply)
            if words == turns[0]:
                print(await namer.run(f"User: {words}\nAssistant: {reply}"))


asyncio.run({case.__name__: case for case in (venues, spanish)}[sys.argv[1]]())
