"""Two AutoGen agents speak in turn, with AutoGen's own spans and OpenInference's OpenAI instrumentor."""

import asyncio

import scenario
import shop
from autogen_agentchat.agents import AssistantAgent
from autogen_agentchat.teams import RoundRobinGroupChat
from autogen_ext.models.openai import OpenAIChatCompletionClient
from openinference.instrumentation.openai import OpenAIInstrumentor

OpenAIInstrumentor().instrument(tracer_provider=scenario.tracer_provider())

client = OpenAIChatCompletionClient(model=scenario.MODEL)
agents = [AssistantAgent(name, client, system_message=f"You are the {name}.") for name in ("writer", "editor")]
print(asyncio.run(RoundRobinGroupChat(agents, max_turns=2).run(task=shop.SLOGAN)).messages[-1].content)
