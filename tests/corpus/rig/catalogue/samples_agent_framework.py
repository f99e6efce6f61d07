"""After Microsoft Agent Framework's samples. Usage: samples_agent_framework.py memory|handoff"""

import asyncio
import sys

from agent_framework import Agent, ContextProvider
from agent_framework.anthropic import AnthropicClient
from agent_framework.observability import enable_instrumentation
from agent_framework.openai import OpenAIChatClient, OpenAIChatCompletionClient
from agent_framework.orchestrations import HandoffAgentUserRequest, HandoffBuilder
from long_run_tracing import instrument
from pydantic import BaseModel

span = instrument("native", "agent_framework")
enable_instrumentation(enable_sensitive_data=True)


class Runner(BaseModel):
    shoe_size: str | None = None
    surface: str | None = None


class RunnerMemory(ContextProvider):
    """The sample's context provider: a model notes facts after each run, and the next run's instructions get them."""

    async def before_run(self, *, context, state, **_):
        if facts := state.get("facts"):
            context.extend_instructions(self.source_id, f"Known about the customer: {facts}")

    async def after_run(self, *, context, state, **_):
        options = {"instructions": "Extract the shoe size and surface if given. Else null.", "response_format": Runner}
        found = await OpenAIChatCompletionClient(model="gpt-4.1-mini").get_response(
            context.input_messages, options=options
        )
        state["facts"] = state.get("facts", {}) | found.value.model_dump(exclude_none=True)


async def memory():
    model = OpenAIChatClient(model="gpt-4.1")
    fitter = Agent(model, "You fit running shoes.", name="shoe_fitter", context_providers=[RunnerMemory("runner")])
    session = fitter.create_session()
    with span("fitting"):
        for turn in ("I take a 43 and my heels keep blistering.", "Mostly muddy fell paths, what would you pick?"):
            print((await fitter.run(turn, session=session)).text)


async def handoff():
    def trace_bag(tag: str) -> str:
        """Find a bag by its tag."""
        return "scanned 06:12, depot cage 19"

    def agent(name, instructions, **options):
        options["require_per_service_call_history_persistence"] = True
        return Agent(AnthropicClient(model="claude-haiku-4-5"), instructions, name=name, **options)

    desk = agent("front_desk", "You greet coach passengers and pass them on.")
    luggage = agent("luggage", "You find lost luggage.", tools=[trace_bag])
    refunds = agent("refunds", "You refund tickets.")
    workflow = HandoffBuilder(name="coach_help", participants=[desk, luggage, refunds]).with_start_agent(desk).build()
    with span("passenger chat"):
        result = await workflow.run("My rucksack never came off the night coach.")
        reply = HandoffAgentUserRequest.create_response("The stub says KX-2290.")
        result = await workflow.run(responses={one.request_id: reply for one in result.get_request_info_events()})
    print([str(one) for one in result.get_outputs()])


asyncio.run({case.__name__: case for case in (memory, handoff)}[sys.argv[1]]())
