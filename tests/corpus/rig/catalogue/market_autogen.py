"""A model picks the speakers of a team on AutoGen, one of whom has a memory. Traced by OpenInference."""

import asyncio

from autogen_agentchat.agents import AssistantAgent
from autogen_agentchat.conditions import SourceMatchTermination
from autogen_agentchat.teams import SelectorGroupChat
from autogen_core.memory import ListMemory, MemoryContent
from autogen_ext.models.openai import OpenAIChatCompletionClient
from long_run_tracing import native
from openinference.instrumentation.openai import OpenAIInstrumentor

span = native("autogen")
OpenAIInstrumentor().instrument()


def press_queue(product: str) -> str:
    """Find the next free run of a press."""
    return "digital press idle Wed 14:00; litho booked until the 19th"


async def main():
    client = OpenAIChatCompletionClient(model="gpt-4.1-mini")
    memory = ListMemory()
    await memory.add(
        MemoryContent(content="This customer always takes uncoated recycled stock.", mime_type="text/plain")
    )
    scheduler = AssistantAgent(
        "scheduler", client, description="Finds press time", system_message="You schedule presses.", tools=[press_queue]
    )
    estimator = AssistantAgent(
        "estimator", client, description="Quotes jobs", system_message="You quote print jobs.", memory=[memory]
    )
    stop = SourceMatchTermination(["estimator"])
    team = SelectorGroupChat([scheduler, estimator], client, termination_condition=stop, allow_repeated_speaker=True)
    with span("quote request"):
        result = await team.run(task="We need 400 concert programmes by Friday. Possible, and how much?")
    print(result.messages[-1].to_text())


asyncio.run(main())
