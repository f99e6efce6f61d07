"""Workflows on Pydantic AI. Usage: workflows_pydantic_ai.py CASE INSTRUMENTATION"""

import asyncio
import sys
from typing import Literal

from pydantic import BaseModel
from pydantic_ai import Agent
from pydantic_ai_tracing import traced


async def route_and_title():
    class Route(BaseModel):
        desk: Literal["fares", "lost_property"]

    triage = Agent("openai:gpt-4.1-mini", name="triage", instructions="Pick the desk for a message.", output_type=Route)
    desks = {
        "fares": Agent("anthropic:claude-sonnet-4-6", name="fares", instructions="You explain tram fares."),
        "lost_property": Agent(
            "anthropic:claude-sonnet-4-6", name="lost_property", instructions="You trace lost items."
        ),
    }
    namer = Agent("openai:gpt-4.1-mini", name="thread_namer", instructions="Name this thread in four words.")

    @desks["lost_property"].tool_plain
    def search_depot(item: str) -> str:
        """Search what was handed in."""
        return "tag 5520, black case, handed in 18:05"

    words = "I left a clarinet on the number 9 tram."
    route = await triage.run(words)
    reply = await desks[route.output.desk].run(words)
    await namer.run(f"User: {words}\nAssistant: {reply.output}")
    return reply.output


async def quoting():
    baker = Agent("google:gemini-2.5-flash", name="bread_tutor", instructions="You teach bread making.")
    first = await baker.run("Why is my rye loaf gummy inside?")
    second = await baker.run(f"> {first.output}\n\nEven if it is a small tin?", message_history=first.all_messages())
    words = f'You said "{second.output}" but would paper do instead?'
    return (await baker.run(words, message_history=second.all_messages())).output


async def extract_then_write():
    class Fault(BaseModel):
        appliance: str
        symptom: str

    reader = Agent("anthropic:claude-haiku-4-5", name="intake", instructions="Extract the fault.", output_type=Fault)
    fixer = Agent("openai:gpt-4.1", name="technician", instructions="Diagnose the fault for an engineer.")
    writer = Agent("openai:gpt-4.1-mini", name="rewriter", instructions="Rewrite the text in plain words.")
    fault = await reader.run("There is a puddle left in my dishwasher after every wash.")
    diagnosis = await fixer.run(fault.output.model_dump_json())
    async with writer.run_stream(diagnosis.output) as stream:
        return await stream.get_output()


case = {one.__name__: one for one in (route_and_title, quoting, extract_then_write)}[sys.argv[1]]
with traced(sys.argv[2], "handle request"):
    print(asyncio.run(case()))
