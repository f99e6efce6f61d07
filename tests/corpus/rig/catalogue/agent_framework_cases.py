"""Situations on Microsoft Agent Framework with its built-in telemetry. Usage: agent_framework_cases.py CASE"""

import asyncio
import sys
from typing import Literal

from agent_framework import (
    Agent,
    AgentExecutorResponse,
    Case,
    Default,
    Message,
    WorkflowBuilder,
    tool,
)
from agent_framework.anthropic import AnthropicClient
from agent_framework.observability import enable_instrumentation
from agent_framework.openai import OpenAIChatClient, OpenAIChatCompletionClient
from agent_framework.orchestrations import GroupChatBuilder
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from pydantic import BaseModel

provider = TracerProvider()
provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
trace.set_tracer_provider(provider)
enable_instrumentation(enable_sensitive_data=True)


def completions(model="gpt-4.1-mini"):
    return OpenAIChatCompletionClient(model=model)


async def approval():
    @tool(approval_mode="always_require")
    def rekey_lock(flat: str) -> str:
        """Order a locksmith, at the tenant's cost."""
        return "job L-507, van due 15:30"

    porter = Agent(completions("gpt-4.1"), "You look after a block of flats.", name="porter", tools=[rekey_lock])
    session = porter.create_session()
    paused = await porter.run("I lost the keys to flat 9, please change the lock.", session=session)
    approvals = [request.to_function_approval_response(True) for request in paused.user_input_requests]
    print((await porter.run(Message("user", approvals), session=session)).text)


async def group_chat():
    chair = Agent(completions("gpt-4.1"), "You chair the menu meeting.", name="chair")
    cook = Agent(completions(), "You propose dishes.", name="cook", description="Proposes dishes")
    buyer = Agent(completions(), "You cost dishes.", name="buyer", description="Costs dishes")
    meeting = GroupChatBuilder(participants=[cook, buyer], orchestrator_agent=chair, max_rounds=5).build()
    print([str(one) for one in (await meeting.run("We need a canteen special for under two pounds.")).get_outputs()])


async def web_search():
    client = OpenAIChatClient(model="gpt-4.1")
    guide = Agent(client, "You answer stargazing questions.", name="sky_guide", tools=[client.get_web_search_tool()])
    session = guide.create_session()
    with trace.get_tracer("app").start_as_current_span("sky chat"):
        for turn in ("When is the next meteor shower?", "Do I need a telescope for it?"):
            print((await guide.run(turn, session=session)).text)


async def router():
    class Route(BaseModel):
        queue: Literal["roads", "waste"]
        reason: str

    def is_roads(reply: AgentExecutorResponse) -> bool:
        return Route.model_validate_json(reply.agent_response.text).queue == "roads"

    def log_defect(street: str) -> str:
        """Log a road defect."""
        return "defect D-3318, priority 2"

    options = {"response_format": Route}
    sorter = Agent(completions(), "You sort council reports.", name="sorter", default_options=options)
    roads = Agent(completions("gpt-4.1"), "You handle road defects.", name="roads", tools=[log_defect])
    waste = Agent(completions("gpt-4.1"), "You handle missed bins.", name="waste")
    builder = WorkflowBuilder(start_executor=sorter, output_from=[roads, waste])
    builder.add_switch_case_edge_group(sorter, [Case(condition=is_roads, target=roads), Default(target=waste)])
    print([str(one) for one in (await builder.build().run("There is a deep pothole on Quarry Hill.")).get_outputs()])


async def rejected():
    def find_part(model: str, teeth: int) -> str:
        """Search the stock for a sprocket."""
        return "" if teeth == 19 else "SP-18 in bin 44, 3 left"

    client = AnthropicClient(model="claude-haiku-4-5")
    mechanic = Agent(client, "You find bicycle parts.", name="parts_counter", tools=[find_part])
    async for update in mechanic.run("Have you a nineteen tooth sprocket for a Roadster hub?", stream=True):
        print(update.text, end="")


asyncio.run({case.__name__: case for case in (approval, group_chat, web_search, router, rejected)}[sys.argv[1]]())
