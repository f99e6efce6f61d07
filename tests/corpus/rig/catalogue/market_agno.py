"""Small applications on Agno. Usage: market_agno.py CASE openinference|openlit"""

import asyncio
import os
import sys

from agno.agent import Agent
from agno.db.in_memory import InMemoryDb
from agno.memory import MemoryManager
from agno.models.anthropic import Claude
from agno.models.openai import OpenAIChat
from agno.team import Team
from long_run_tracing import instrument

os.environ["AGNO_TELEMETRY"] = "false"
span = instrument(sys.argv[2], "agno")


def insurer():
    """A team routes the question to a member, whose first model is rate limited."""

    def policy_cover(policy: str) -> str:
        """Read what a pet policy covers."""
        return "dental: accident only, limit 1500, excess 95"

    cover = Agent(
        id="cover-desk",
        name="Cover Desk",
        role="Says what a policy covers",
        model=OpenAIChat(id="gpt-4.1", max_retries=0),
        fallback_models=[Claude(id="claude-sonnet-4-6")],
        instructions="You explain pet insurance cover.",
        tools=[policy_cover],
    )
    billing = Agent(id="billing-desk", name="Billing Desk", role="Handles premiums", model=OpenAIChat(id="gpt-4.1"))
    team = Team(
        name="Pet Line",
        mode="route",
        model=OpenAIChat(id="gpt-4.1-mini"),
        members=[cover, billing],
        instructions="Send each caller to the right desk.",
    )
    print(team.run("Our spaniel cracked a tooth on a stone. Does policy PT-5521 pay for that?").content)


def running():
    """A memory manager notes a fact by itself while the coach searches its knowledge base."""

    def coaching_notes(query, num_documents=None, **_):
        return [
            {"name": "return-to-run", "content": "After shin pain: alternate 2 min jog with 1 min walk, soft ground."}
        ]

    db = InMemoryDb()
    coach = Agent(
        name="Run Coach",
        model=Claude(id="claude-haiku-4-5"),
        instructions="You coach recreational runners.",
        knowledge_retriever=coaching_notes,
        search_knowledge=True,
        db=db,
        user_id="runner-914",
        memory_manager=MemoryManager(model=OpenAIChat(id="gpt-4.1-mini"), db=db),
        update_memory_on_run=True,
    )
    with span("POST /coach"):
        question = "I had shin splints in autumn and have a 10k in April. How do I start again?"
        print(asyncio.run(coach.arun(question)).content)


{case.__name__: case for case in (insurer, running)}[sys.argv[1]]()
