"""The OpenAI Agents SDK's tools and outputs: openai_agents_tool_use.py SITUATION INSTRUMENTATION"""

import asyncio
import sys

from agents import Agent, MaxTurnsExceeded, RunConfig, Runner, WebSearchTool, function_tool, set_default_openai_api
from openai_agents_tracing import instrument
from pydantic import BaseModel

MINI, FULL = "gpt-4.1-mini", "gpt-4.1"


async def parallel():
    @function_tool
    async def venue_record(venue: str) -> str:
        """Read what is on file for a venue."""
        await asyncio.sleep(1.2 if venue == "Corn Hall" else 0.1)
        return {"Corn Hall": "cap=340; reverb=2.1s", "Old Tramshed": "cap=520; reverb=0.7s"}[venue]

    async def stagger(options):
        """The model server plays its steps in turn, so the two runs must reach it in a known order."""
        words = options["params"]["input"]
        await asyncio.sleep(0 if "Corn Hall" in words else 0.3)
        return words

    scout = Agent("venue_scout", instructions="You assess one concert venue.", model=MINI, tools=[venue_record])
    assess = scout.as_tool("assess_venue", "Have one venue assessed.", input_builder=stagger)
    manager = Agent("tour_manager", instructions="You plan a choir's tour.", model=FULL, tools=[assess])
    print((await Runner.run(manager, "Should the choir sing at Corn Hall or the Old Tramshed?")).final_output)


async def server_side():
    agent = Agent("road_watch", instructions="You report on mountain roads.", model=FULL, tools=[WebSearchTool()])
    print((await Runner.run(agent, "Can I drive over Larch Pass this weekend?")).final_output)


async def step_limit():
    @function_tool
    def search_lost_property(description: str) -> str:
        """Search the things that were handed in."""
        return ""

    agent = Agent("lost_property", instructions="You trace lost things.", model=MINI, tools=[search_lost_property])
    try:
        await Runner.run(agent, "I left an oboe on the number 9 tram.", max_turns=3)
    except MaxTurnsExceeded as error:
        print(error)


class Booking(BaseModel):
    confirmation: str
    court: int


async def rejected():
    set_default_openai_api("chat_completions")

    @function_tool
    def hold_court(hour: int) -> str:
        """Hold a squash court from an hour of the 24-hour clock."""
        return "hold SQ-904 on court 4"

    agent = Agent("court_clerk", instructions="You book courts.", model=MINI, tools=[hold_court], output_type=Booking)
    config = RunConfig(tool_not_found_behavior="return_error_to_model")
    print((await Runner.run(agent, "Get me a squash game at seven tonight.", run_config=config)).final_output)


async def cancellation():
    rendering = asyncio.Event()

    @function_tool
    def check_mesh(part: str) -> str:
        """Check that a model can be printed."""
        return "manifold, 48210 faces"

    @function_tool
    async def slice_model(part: str, layer_mm: float) -> str:
        """Slice a model for printing."""
        rendering.set()
        await asyncio.sleep(60)
        return "sliced"

    agent = Agent("print_shop", instructions="You prepare 3D prints.", model=MINI, tools=[check_mesh, slice_model])
    result = Runner.run_streamed(agent, "Get the hinge bracket ready for printing.")

    async def press_stop():
        await rendering.wait()
        await asyncio.sleep(0.3)
        result.cancel()

    stop = asyncio.create_task(press_stop())
    async for _ in result.stream_events():
        pass
    await stop
    await asyncio.sleep(0.3)


if __name__ == "__main__":
    instrument(sys.argv[2])
    asyncio.run(globals()[sys.argv[1]]())
