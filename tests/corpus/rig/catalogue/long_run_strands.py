"""The long story on Strands Agents. Usage: long_run_strands.py INSTRUMENTATION openai|anthropic|bedrock"""

import os
import sys

import long_run_story as story
from long_run_tracing import instrument
from strands import Agent, tool
from strands.agent.conversation_manager import SummarizingConversationManager
from strands.models import BedrockModel
from strands.models.anthropic import AnthropicModel
from strands.models.openai import OpenAIModel

INSTRUMENTATION, PROVIDER = sys.argv[1:]
span = instrument(INSTRUMENTATION, "strands")


def model(large, **options):
    if PROVIDER == "openai":
        return OpenAIModel(model_id="gpt-4.1" if large else "gpt-4.1-mini", **options)
    name = "claude-sonnet-4-6" if large else "claude-haiku-4-5"
    if PROVIDER == "bedrock":
        return BedrockModel(model_id=f"anthropic.{name}", endpoint_url=os.environ["AWS_ENDPOINT_URL"], **options)
    return AnthropicModel(model_id=name, max_tokens=800, **options)


@tool(description=story.DELEGATE)
def ask_surveyor(task: str) -> str:
    tools = [tool(story.hall_plan)]
    return str(
        Agent(model(False), name="surveyor", system_prompt=story.SURVEYOR, tools=tools, callback_handler=None)(task)
    )


manager = Agent(
    model(True, context_window_limit=2000),
    name="tour_manager",
    system_prompt=story.MANAGER,
    tools=[ask_surveyor, tool(story.hire_van), tool(story.road_closures)],
    conversation_manager=SummarizingConversationManager(0.8, preserve_recent_messages=2, proactive_compression=True),
    callback_handler=None,
)
with span("tour chat"):
    print(manager(story.FIRST))
    print(manager(story.SECOND, structured_output_model=story.TourSheet).structured_output)
