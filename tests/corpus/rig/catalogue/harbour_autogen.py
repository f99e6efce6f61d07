"""A writer and a reviewer take turns on AutoGen, with its own spans and OpenLLMetry's for OpenAI."""

import asyncio

from autogen_agentchat.agents import AssistantAgent
from autogen_agentchat.conditions import TextMentionTermination
from autogen_agentchat.teams import RoundRobinGroupChat
from autogen_ext.models.openai import OpenAIChatCompletionClient
from long_run_tracing import native
from opentelemetry.instrumentation.openai import OpenAIInstrumentor

span = native("autogen")
OpenAIInstrumentor().instrument()


def incident_log(number: int) -> str:
    """Read an incident's timeline."""
    return "09:14 cert expired on gateway; 09:51 renewed; 0 orders lost"


async def main():
    client = OpenAIChatCompletionClient(model="gpt-4.1")
    writer = AssistantAgent(
        "writer",
        client,
        system_message="You write status page notices. Once approved, repeat the notice and end with PUBLISH.",
        tools=[incident_log],
        reflect_on_tool_use=True,
    )
    reviewer = AssistantAgent("reviewer", client, system_message="You review notices for customers.")
    team = RoundRobinGroupChat([writer, reviewer], termination_condition=TextMentionTermination("PUBLISH"))
    with span("status notice"):
        result = await team.run(task="Draft the public notice for incident 482.")
    print(result.messages[-1].to_text())


asyncio.run(main())
