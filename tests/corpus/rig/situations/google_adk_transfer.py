"""A Google ADK agent transfers the conversation to another, with ADK's default telemetry."""

import asyncio
import os

os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"

import scenario
import shop
from google.adk.agents import LlmAgent
from google.adk.models.lite_llm import LiteLlm
from google.adk.runners import InMemoryRunner
from google.adk.telemetry.setup import maybe_set_otel_providers

maybe_set_otel_providers()


def agent(name, **options):
    return LlmAgent(name=name, model=LiteLlm(f"openai/{scenario.MODEL}"), instruction=f"You are the {name}.", **options)


dispatcher = agent("dispatcher", sub_agents=[agent("cashier", tools=[shop.find_order])])
asyncio.run(InMemoryRunner(dispatcher, app_name="shop").run_debug(shop.REFUND, quiet=True))
