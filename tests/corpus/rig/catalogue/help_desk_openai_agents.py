"""The help desk on the OpenAI Agents SDK. Usage: help_desk_openai_agents.py INSTRUMENTATION API [apart] [stream]

The session gives back only its latest items. The SDK has no fallback model.
"""

import asyncio
import sys
from contextlib import ExitStack

import agents
import help_desk_story as story
from agents import Agent, GuardrailFunctionOutput, RunConfig, Runner, SQLiteSession, function_tool, input_guardrail
from agents.memory import SessionSettings
from long_run_tracing import plain_span
from openai_agents_tracing import instrument
from pydantic import BaseModel

INSTRUMENTATION, API, *FEATURES = sys.argv[1:]
agents.set_default_openai_api(API)
instrument(INSTRUMENTATION)


class Verdict(BaseModel):
    blocked: bool
    reason: str


screener = Agent("screener", instructions=story.GUARD, model="gpt-4.1-mini", output_type=Verdict)
engineer = Agent(
    "engineer", instructions=story.ENGINEER, model="gpt-4.1-mini", tools=[function_tool(story.fault_manual)]
)


@input_guardrail
async def screen(context, agent, items):
    """Runs beside the agent's first call, as guardrails do by default."""
    verdict = (await Runner.run(screener, items if isinstance(items, str) else items[-1:])).final_output
    return GuardrailFunctionOutput(verdict, verdict.blocked)


desk = Agent(
    "solar_desk",
    instructions=story.DESK,
    model="gpt-4.1",
    tools=[engineer.as_tool("ask_engineer", story.DELEGATE), *map(function_tool, story.TOOLS)],
    input_guardrails=[screen],
)


async def ask(words, history):
    options = {"session": history, "run_config": RunConfig(session_settings=SessionSettings(limit=7))}
    if "stream" not in FEATURES:
        return (await Runner.run(desk, words, **options)).final_output
    result = Runner.run_streamed(desk, words, **options)
    async for _ in result.stream_events():
        pass
    return result.final_output


async def main():
    history = SQLiteSession("ticket-88")
    photo = {"type": "input_image", "image_url": story.PHOTO_URL, "detail": "low"}
    first = [{"role": "user", "content": [{"type": "input_text", "text": story.TURNS[0]}, photo]}]
    with ExitStack() as stack:
        if "apart" not in FEATURES:
            stack.enter_context(plain_span("support chat"))
            stack.enter_context(agents.trace("solar support"))
        for words in (first, *story.TURNS[1:]):
            print(await ask(words, history))


asyncio.run(main())
