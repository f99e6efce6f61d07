"""The help desk on Strands. Usage: help_desk_strands.py native|openinference bedrock|anthropic summarise|trim"""

import os
import sys

import help_desk_story as story
from opentelemetry import trace
from strands import Agent, tool
from strands.agent.conversation_manager import SlidingWindowConversationManager, SummarizingConversationManager
from strands.models import BedrockModel
from strands.models.anthropic import AnthropicModel
from strands.telemetry import StrandsTelemetry

INSTRUMENTATION, PROVIDER, HISTORY = sys.argv[1:]
telemetry = StrandsTelemetry()
if INSTRUMENTATION == "openinference":
    from openinference.instrumentation.strands_agents import StrandsAgentsToOpenInferenceProcessor

    telemetry.tracer_provider.add_span_processor(StrandsAgentsToOpenInferenceProcessor())
telemetry.setup_otlp_exporter()


def model(name, **options):
    if PROVIDER == "bedrock":
        return BedrockModel(model_id=f"anthropic.{name}", endpoint_url=os.environ["AWS_ENDPOINT_URL"], **options)
    return AnthropicModel(model_id=name, max_tokens=800, **options)


def small_agent(name, instructions, **options):
    return Agent(model("claude-haiku-4-5"), name=name, system_prompt=instructions, callback_handler=None, **options)


@tool(description=story.DELEGATE)
def ask_engineer(task: str) -> str:
    return str(small_agent("engineer", story.ENGINEER, tools=[tool(story.fault_manual)])(task))


if HISTORY == "trim":
    manager = SlidingWindowConversationManager(window_size=6, should_truncate_results=False)
else:
    manager = SummarizingConversationManager(0.8, preserve_recent_messages=2, proactive_compression=True)
desk = Agent(
    model("claude-sonnet-4-6", context_window_limit=2000),
    name="solar_desk",
    system_prompt=story.DESK,
    tools=[ask_engineer, *map(tool, story.TOOLS)],
    conversation_manager=manager,
    callback_handler=None,
)
photo = {"image": {"format": "png", "source": {"bytes": story.PHOTO_BYTES}}}
with trace.get_tracer("app").start_as_current_span("support chat"):
    reply = desk([{"text": story.TURNS[0]}, photo])
    small_agent("subject_writer", story.TITLE)(story.ticket(reply))
    for words in story.TURNS[1:]:
        print(desk(words))
