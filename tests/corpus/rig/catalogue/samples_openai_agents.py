"""After the OpenAI Agents SDK's research bot: plan, look up, report. Usage: samples_openai_agents.py INSTRUMENTATION"""

import asyncio
import sys

from agents import Agent, Runner, custom_span, function_tool, trace
from openai_agents_tracing import instrument
from pydantic import BaseModel


class Search(BaseModel):
    reason: str
    query: str


class Plan(BaseModel):
    searches: list[Search]


@function_tool
def search_bulletins(query: str) -> str:
    """Search the farm advisory bulletins."""
    return "Bulletin 88: 12 ewes per hectare" if "stocking" in query else "Bulletin 31: guards to 1.5 m"


async def main():
    planner = Agent("PlannerAgent", instructions="You plan searches for a query.", model="gpt-4.1", output_type=Plan)
    searcher = Agent(
        "SearchAgent", instructions="You search and sum up.", model="gpt-4.1-mini", tools=[search_bulletins]
    )
    writer = Agent("WriterAgent", instructions="You write short reports.", model="gpt-4.1")
    query = "Could I graze sheep under my young cider trees?"
    with trace("Orchard research"):
        plan = (await Runner.run(planner, f"Query: {query}")).final_output
        with custom_span("Search the bulletins"):
            prompts = [f"Search term: {one.query}\nReason for searching: {one.reason}" for one in plan.searches]
            found = [(await Runner.run(searcher, prompt)).final_output for prompt in prompts]
        report = Runner.run_streamed(writer, f"Original query: {query}\nSummarized search results: {found}")
        async for _ in report.stream_events():
            pass
    print(report.final_output)


instrument(sys.argv[1])
asyncio.run(main())
