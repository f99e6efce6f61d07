"""Google ADK on the Gemini API, streamed, with its own telemetry, content on; the sub-agent is an AgentTool."""

import asyncio
import os

os.environ["OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"] = "true"

import desk
from google.adk.agents import LlmAgent
from google.adk.agents.run_config import RunConfig, StreamingMode
from google.adk.models import Gemini
from google.adk.runners import InMemoryRunner
from google.adk.tools.agent_tool import AgentTool
from google.genai import types

desk.tracer_provider()
desk.logger_provider()


def agent(name, *more):
    model = Gemini(
        model=desk.GEMINI, base_url=desk.URL, retry_options=types.HttpRetryOptions(attempts=2, initial_delay=0.1)
    )
    return LlmAgent(name=name, model=model, instruction=desk.INSTRUCTIONS[name], tools=[*desk.TOOLS[name], *more])


async def main():
    runner = InMemoryRunner(agent(desk.MAIN, AgentTool(agent(desk.SUB))), app_name="shop")
    session = await runner.session_service.create_session(app_name="shop", user_id="cus_5521")
    with desk.root():
        for turn in desk.TURNS:
            message, config = types.UserContent(turn), RunConfig(streaming_mode=StreamingMode.SSE)
            events = [
                e
                async for e in runner.run_async(
                    user_id="cus_5521", session_id=session.id, new_message=message, run_config=config
                )
            ]
            print(events[-1].content.parts[0].text)


asyncio.run(main())
