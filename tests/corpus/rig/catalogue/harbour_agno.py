"""Small applications on Agno. Usage: harbour_agno.py CASE openinference|openlit"""

import os
import sys

from agno.agent import Agent
from agno.db.in_memory import InMemoryDb
from agno.models.anthropic import Claude
from agno.models.openai import OpenAIChat
from long_run_tracing import instrument

os.environ["AGNO_TELEMETRY"] = "false"
span = instrument(sys.argv[2], "agno")


def handbook():
    """The first model is rate limited, and the fallback searches the knowledge base."""

    def handbook_pages(query, num_documents=None, **_):
        return [
            {"name": "leave-4.2", "content": "Up to five unused days roll over and lapse on 31 March."},
            {"name": "leave-4.5", "content": "Payment in lieu is made only on leaving the company."},
        ]

    agent = Agent(
        name="People Desk",
        model=OpenAIChat(id="gpt-4.1", max_retries=0),
        fallback_models=[Claude(id="claude-sonnet-4-6")],
        instructions="You answer from the staff handbook.",
        knowledge_retriever=handbook_pages,
        search_knowledge=True,
    )
    print(agent.run("I have eight days of holiday left. Do I lose them at new year?").content)


def groceries():
    """The agent has its memory manager note a fact, and goes on in a second turn."""

    def add_to_basket(product: str) -> str:
        """Add a product to this week's order."""
        return "line 12 added, basket total 47.30"

    agent = Agent(
        name="Basket Helper",
        model=OpenAIChat(id="gpt-4.1-mini"),
        instructions="You help with the weekly grocery order.",
        tools=[add_to_basket],
        db=InMemoryDb(),
        user_id="household-66",
        session_id="week-1",
        enable_agentic_memory=True,
        add_history_to_context=True,
    )
    with span("grocery chat"):
        for words in ("From now on nothing with sesame, we had a scare.", "Add a dip for the weekend."):
            print(agent.run(words).content)


{case.__name__: case for case in (handbook, groceries)}[sys.argv[1]]()
