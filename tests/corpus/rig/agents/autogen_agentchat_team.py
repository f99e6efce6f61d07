"""AutoGen AgentChat with AgentTool. Its own spans omit model calls, so OpenInference's OpenAI instrumentor adds them.

The variant `openinference` uses OpenInference's AgentChat instrumentor instead.
"""

import asyncio
import sys

import scenario
from autogen_agentchat.agents import AssistantAgent
from autogen_agentchat.tools import AgentTool
from autogen_ext.models.openai import OpenAIChatCompletionClient

if sys.argv[1:] == ["openinference"]:
    from openinference.instrumentation.autogen_agentchat import AutogenAgentChatInstrumentor as Instrumentor
else:
    from openinference.instrumentation.openai import OpenAIInstrumentor as Instrumentor

Instrumentor().instrument(tracer_provider=scenario.tracer_provider())


def agent(name, tools):
    client = OpenAIChatCompletionClient(model=scenario.MODEL)
    return AssistantAgent(name, client, tools=tools, system_message=scenario.INSTRUCTIONS[name], max_tool_iterations=5)


team = [agent("researcher", [scenario.get_weather, scenario.search_sights]), agent("booker", [scenario.book_hotel])]
orchestrator = agent("orchestrator", [AgentTool(member, return_value_as_last_message=True) for member in team])
print(asyncio.run(orchestrator.run(task=scenario.TASK)).messages[-1].content)
