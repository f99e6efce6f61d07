"""Google ADK on the Gemini API, whose calls have no ids, with its own telemetry. The content is in log records."""

import os

os.environ["OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"] = "true"

import play
from google.adk.agents import LlmAgent
from google.adk.models import Gemini
from google.adk.runners import InMemoryRunner
from google.genai import types

retries = types.HttpRetryOptions(attempts=2, initial_delay=0.01, jitter=0.01)
model = Gemini(model="gemini-2.5-flash", base_url=os.environ["GOOGLE_GEMINI_BASE_URL"], retry_options=retries)


def start(name):
    agent = LlmAgent(
        name=name,
        model=model,
        instruction=play.AGENTS[name]["instructions"],
        tools=play.functions(name, start),
        on_tool_error_callback=lambda error, **_: {"error": str(error)},
    )
    runner = InMemoryRunner(agent)

    async def ask(text):
        return (await runner.run_debug(text, session_id=name, quiet=True))[-1].content.parts[0].text

    return ask


play.run(start)
