"""After AutoGen AgentChat's tutorial on model contexts, with OpenInference's OpenAI instrumentor."""

import asyncio

from autogen_agentchat.agents import AssistantAgent
from autogen_core.model_context import BufferedChatCompletionContext
from autogen_ext.models.openai import OpenAIChatCompletionClient
from long_run_tracing import instrument
from openinference.instrumentation.openai import OpenAIInstrumentor

span = instrument("native", "autogen")


async def trimming():
    """The model sees only the last three messages."""

    def yarn_stock(shade: str) -> str:
        """Count the skeins of a shade."""
        return "7 skeins, dye lot 4471"

    OpenAIInstrumentor().instrument()
    assistant = AssistantAgent(
        "wool_counter",
        OpenAIChatCompletionClient(model="gpt-4.1-mini", stream_options={"include_usage": True}),
        tools=[yarn_stock],
        system_message="You serve in a wool shop.",
        reflect_on_tool_use=True,
        model_client_stream=True,
        model_context=BufferedChatCompletionContext(buffer_size=3),
    )
    with span("counter chat"):
        for turn in ("Have you any aran in moss green?", "Is that enough for a cardigan?", "And which needles?"):
            print((await assistant.run(task=turn)).messages[-1].to_text())


asyncio.run(trimming())
