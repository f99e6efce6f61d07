"""The back office on Agno. Usage: back_office_agno.py INSTRUMENTATION"""

import os
import sys

import back_office_story as story
from agno.agent import Agent
from agno.db.sqlite import SqliteDb
from agno.memory import MemoryManager
from agno.models.openai import OpenAIChat
from agno.tools import tool
from long_run_tracing import instrument

os.environ["AGNO_TELEMETRY"] = "false"
span = instrument(sys.argv[1], "agno")
db = SqliteDb(db_file="agno.db")


def agent(name, instructions, model="gpt-4.1-mini", **options):
    return Agent(name=name, model=OpenAIChat(model), instructions=instructions, telemetry=False, **options)


def find_terms(query, num_documents=None, **_):
    return [{"content": passage} for passage in story.TERMS]


billing = agent(
    "billing",
    story.BILLING,
    "gpt-4.1",
    tools=[*story.READS, *(tool(requires_confirmation=True)(one) for one in story.CHANGES)],
    knowledge_retriever=find_terms,
    search_knowledge=True,
    db=db,
    session_id="dispute-7731",
    user_id="clerk-4",
    add_history_to_context=True,
    num_history_runs=5,
)
proofreader = agent("proofreader", story.REVIEWER)
desks = {"billing": billing, "transport": agent("transport", story.TRANSPORT)}
with span("invoice dispute"):
    desk = desks[agent("sorter", story.ROUTER, output_schema=story.Route).run(story.TURNS[0]).content.desk]
    for words in story.TURNS:
        run = desk.run(words)
        if run.is_paused:
            for requirement in run.active_requirements:
                if story.allowed(requirement.tool_execution.tool_name):
                    requirement.confirm()
                else:
                    requirement.reject(story.DENIAL)
            run = desk.continue_run(run_id=run.run_id, requirements=run.requirements)
        while story.is_note(run.content) and (verdict := proofreader.run(run.content).content).startswith("REVISE"):
            run = desk.run(story.feedback(verdict))
        print(run.content)
    MemoryManager(model=OpenAIChat("gpt-4.1-mini"), db=db).create_user_memories(story.TURNS[2], user_id="clerk-4")
