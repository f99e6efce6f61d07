"""After Agno's cookbook. Usage: samples_agno.py guardrail|title INSTRUMENTATION"""

import os
import sys

os.environ["AGNO_TELEMETRY"] = "false"

from agno.agent import Agent
from agno.db.in_memory import InMemoryDb
from agno.exceptions import CheckTrigger, InputCheckError
from agno.models.anthropic import Claude
from agno.models.google import Gemini
from agno.models.openai import OpenAIChat
from long_run_tracing import instrument
from pydantic import BaseModel

span = instrument(sys.argv[2], "agno")


class Verdict(BaseModel):
    is_safe: bool
    concern: str


def guardrail():
    """A pre-hook asks a second agent to validate the input."""

    def validate(run_input):
        validator = Agent(
            name="Input Validator",
            model=OpenAIChat(id="gpt-4.1-mini"),
            instructions="You validate foraging requests.",
            output_schema=Verdict,
        )
        verdict = validator.run(f"Validate this user request: '{run_input.input_content}'").content
        if not verdict.is_safe:
            raise InputCheckError(verdict.concern, check_trigger=CheckTrigger.INPUT_NOT_ALLOWED)

    def hedgerow_calendar(plant: str) -> str:
        """Get a plant's season."""
        return "ripe from week 41 to week 47"

    model = Gemini(
        id="gemini-2.5-flash", client_params={"http_options": {"base_url": os.environ["GOOGLE_GEMINI_BASE_URL"]}}
    )
    guide = Agent(
        name="Hedge Guide",
        model=model,
        instructions="You guide foragers.",
        tools=[hedgerow_calendar],
        pre_hooks=[validate],
    )
    print(guide.run("When are sloes ready for picking?").content)


def title():
    """The session is named by the model after the first turn."""
    tutor = Agent(
        name="Knot Tutor",
        model=Claude(id="claude-haiku-4-5"),
        instructions="You teach knots.",
        db=InMemoryDb(),
        session_id="lesson-12",
        add_history_to_context=True,
    )
    with span("knot lesson"):
        print(tutor.run("My hammock rope slides down the tree.").content)
        print(tutor.set_session_name(autogenerate=True).session_data["session_name"])
        print(tutor.run("Will it come undone after a wet night?").content)


{case.__name__: case for case in (guardrail, title)}[sys.argv[1]]()
