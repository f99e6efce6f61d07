"""The help desk on Pydantic AI. Usage: help_desk_pydantic_ai.py INSTRUMENTATION SMALL_MODEL FEATURE ...

The features are guard, title, and summarise or trim.
"""

import asyncio
import sys

import help_desk_story as story
from long_run_tracing import instrument
from openai import AsyncOpenAI
from pydantic_ai import Agent, BinaryContent, RunContext
from pydantic_ai.capabilities import ProcessHistory
from pydantic_ai.exceptions import ToolFailed
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.openai import OpenAIResponsesModel
from pydantic_ai.providers.openai import OpenAIProvider

INSTRUMENTATION, SMALL, *FEATURES = sys.argv[1:]
span = instrument(INSTRUMENTATION, "pydantic_ai")

engineer = Agent(SMALL, name="engineer", instructions=story.ENGINEER, tools=[story.fault_manual])
screener = Agent(SMALL, name="screener", instructions=story.GUARD)
titler = Agent(SMALL, name="subject_writer", instructions=story.TITLE)
condenser = Agent(SMALL, name="condenser", instructions=story.SUMMARY)


async def summarise(messages):
    if len(messages) < 11:
        return messages
    summary = await condenser.run("Condense the above.", message_history=messages[:-1])
    return summary.new_messages() + messages[-1:]


def trim(messages):
    return messages if len(messages) < 11 else messages[4:]


large = OpenAIResponsesModel("gpt-4.1", provider=OpenAIProvider(openai_client=AsyncOpenAI(max_retries=0)))
desk = Agent(
    FallbackModel(large, SMALL),
    name="solar_desk",
    instructions=story.DESK,
    tools=[story.grid_outages, story.book_visit],
    capabilities=[ProcessHistory(trim if "trim" in FEATURES else summarise)],
)


@desk.tool(description=story.DELEGATE)
async def ask_engineer(context: RunContext, task: str) -> str:
    return (await engineer.run(task, usage=context.usage)).output


@desk.tool_plain(description=story.warranty_status.__doc__)
def warranty_status(serial: str) -> str:
    try:
        return story.warranty_status(serial)
    except OSError as error:
        raise ToolFailed(f"Failed: {error}") from error


async def main():
    history = []
    with span("support chat"):
        for words in story.TURNS:
            if "guard" in FEATURES and (await screener.run(words)).output.startswith("BLOCK"):
                continue
            prompt = words if history else [words, BinaryContent(story.PHOTO_BYTES, media_type="image/png")]
            result = await desk.run(prompt, message_history=history)
            if "title" in FEATURES and not history:
                await titler.run(story.ticket(result.output))
            history = result.all_messages()
            print(result.output)


asyncio.run(main())
