"""The help desk on LlamaIndex under OpenInference, with a buffer that drops old turns."""

import asyncio

import help_desk_story as story
from llama_index.core.agent.workflow import FunctionAgent
from llama_index.core.llms import ChatMessage, ImageBlock, TextBlock
from llama_index.core.memory import ChatMemoryBuffer
from llama_index.llms.openai import OpenAI
from long_run_tracing import native
from openinference.instrumentation.llama_index import LlamaIndexInstrumentor

span = native("llama_index")
LlamaIndexInstrumentor().instrument()
small = OpenAI("gpt-4.1-mini")


def agent(name, instructions, llm, tools):
    return FunctionAgent(name=name, system_prompt=instructions, llm=llm, tools=tools, streaming=False)


async def ask_engineer(task: str) -> str:
    """Ask the engineer what a fault code means."""
    return str(await agent("engineer", story.ENGINEER, small, [story.fault_manual]).run(task))


async def main():
    desk = agent("solar_desk", story.DESK, OpenAI("gpt-4.1"), [ask_engineer, *story.TOOLS])
    memory = ChatMemoryBuffer.from_defaults(token_limit=90)
    photo = ImageBlock(image=story.PHOTO_BYTES, image_mimetype="image/png")
    with span("support chat"):
        reply = await desk.run(ChatMessage(blocks=[TextBlock(text=story.TURNS[0]), photo]), memory=memory)
        await small.acomplete(f"{story.TITLE}\n\n{story.ticket(reply)}")
        for words in story.TURNS[1:]:
            print(await desk.run(words, memory=memory))


asyncio.run(main())
