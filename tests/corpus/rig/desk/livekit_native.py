"""LiveKit Agents with its own telemetry and no room: the user types, and the agent speaks into a silent output.

The sub-agent is a second session that a tool starts.
"""

import asyncio
import contextvars
import functools
import json

import desk
from livekit.agents import Agent, AgentSession, function_tool, telemetry
from livekit.agents.voice import io
from livekit.plugins import openai
from opentelemetry import context

telemetry.set_tracer_provider(desk.tracer_provider())


class Speaker(io.AudioOutput):
    def __init__(self):
        super().__init__(label="silent", capabilities=io.AudioOutputCapabilities(pause=False))
        self.seconds = 0

    async def capture_frame(self, frame):
        await super().capture_frame(frame)
        self.seconds += frame.duration

    def flush(self):
        super().flush()
        if self.seconds:
            self.on_playback_finished(playback_position=self.seconds, interrupted=False)
        self.seconds = 0

    def clear_buffer(self):
        self.flush()


def as_tool(function):
    @functools.wraps(function)
    async def call(*args, **kwargs):
        result = function(*args, **kwargs)
        return result if isinstance(result, str) else json.dumps(result, ensure_ascii=False)

    return function_tool(call)


def agent(name, *more):
    # LiveKit labels an agent by its class.
    named = type(name.title().replace("_", ""), (Agent,), {})
    return named(instructions=desk.INSTRUCTIONS[name], tools=[*map(as_tool, desk.TOOLS[name]), *more])


def session(**options):
    model = openai.LLM(model=desk.OPENAI, base_url=f"{desk.URL}/v1", api_key="unused")
    return AgentSession(llm=model, vad=None, turn_handling={"turn_detection": "manual"}, max_tool_steps=8, **options)


async def ask(running, text):
    return (await running.run(user_input=text)).events[-1].item.text_content


async def ask_billing(task, parent):
    context.attach(parent)
    async with session() as billing:
        await billing.start(agent(desk.SUB), record=False)
        return await ask(billing, task)


@function_tool
async def billing_specialist(task: str) -> str:
    """Ask billing a question."""
    # A reply that is started inside a tool may call no tool, so the session gets a context with only the span in it.
    return await asyncio.create_task(ask_billing(task, context.get_current()), context=contextvars.Context())


async def main():
    with desk.root():
        async with session(
            tts=openai.TTS(model="tts-1", response_format="pcm", base_url=f"{desk.URL}/v1", api_key="unused")
        ) as call:
            call.output.audio = Speaker()
            await call.start(agent(desk.MAIN, billing_specialist), record=False)
            for turn in desk.TURNS:
                print(await ask(call, turn))


asyncio.run(main())
