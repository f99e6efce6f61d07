"""The scenario on Google ADK, with sub-agents behind AgentTool or as single-turn sub-agents."""

import asyncio
import os

os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"

import scenario
from google.adk.agents import LlmAgent
from google.adk.models.lite_llm import LiteLlm
from google.adk.runners import InMemoryRunner
from google.adk.tools.agent_tool import AgentTool

TOOLS = {"researcher": [scenario.get_weather, scenario.search_sights], "booker": [scenario.book_hotel]}


def report_failure(tool, args, tool_context, error):
    return {"error": str(error)}


def agent(name, **options):
    model, instruction = LiteLlm(f"openai/{scenario.MODEL}"), scenario.INSTRUCTIONS[name]
    return LlmAgent(name=name, model=model, instruction=instruction, on_tool_error_callback=report_failure, **options)


def run(*, as_tools):
    if as_tools:
        team = {"tools": [AgentTool(agent(name, tools=tools)) for name, tools in TOOLS.items()]}
    else:
        team = {"sub_agents": [agent(name, tools=tools, mode="single_turn") for name, tools in TOOLS.items()]}
    runner = InMemoryRunner(agent("orchestrator", **team), app_name="trip_planner")
    return asyncio.run(runner.run_debug(scenario.TASK, quiet=True))[-1].content.parts[0].text
