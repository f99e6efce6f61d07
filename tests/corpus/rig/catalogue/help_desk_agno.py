"""The help desk on Agno: a team whose history holds one run. Usage: help_desk_agno.py INSTRUMENTATION"""

import os
import sys

import help_desk_story as story
from agno.agent import Agent
from agno.db.sqlite import SqliteDb
from agno.media import Image
from agno.models.anthropic import Claude
from agno.models.openai import OpenAIChat
from agno.team import Team
from long_run_tracing import instrument

os.environ["AGNO_TELEMETRY"] = "false"
span = instrument(sys.argv[1], "agno")
engineer = Agent(
    id="engineer",
    name="engineer",
    role=story.DELEGATE,
    model=OpenAIChat("gpt-4.1-mini"),
    instructions=story.ENGINEER,
    tools=[story.fault_manual],
    telemetry=False,
)
desk = Team(
    [engineer],
    name="solar_desk",
    model=OpenAIChat("gpt-4.1", max_retries=0),
    fallback_models=[Claude("claude-haiku-4-5")],
    instructions=story.DESK,
    tools=list(story.TOOLS),
    db=SqliteDb(db_file="agno.db"),
    session_id="ticket-88",
    add_history_to_context=True,
    num_history_runs=1,
    telemetry=False,
)
with span("support chat"):
    desk.run(story.TURNS[0], images=[Image(content=story.PHOTO_BYTES, format="png", mime_type="image/png")])
    desk.set_session_name(autogenerate=True)
    for words in story.TURNS[1:]:
        print(desk.run(words).content)
