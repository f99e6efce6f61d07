"""Pydantic AI beyond the scenario: pydantic_ai_cases.py chat|reasoning|refused|structured"""

import sys

import scenario
import shop
from pydantic import BaseModel
from pydantic_ai import Agent

scenario.tracer_provider()
Agent.instrument_all()


class Refund(BaseModel):
    order: str


def agent(name, model=f"openai-chat:{scenario.MODEL}", **options):
    return Agent(model, name=name, instructions=f"You are the {name}.", **options)


if sys.argv[1] == "chat":
    companion, history = agent("companion", tools=[shop.find_order]), []
    for words in shop.CHAT:
        history = companion.run_sync(words, message_history=history, conversation_id="thread-7").all_messages()
elif sys.argv[1] == "reasoning":
    agent("analyst", f"anthropic:{scenario.ANTHROPIC_MODEL}", tools=[shop.find_order]).run_sync(shop.CHAT[1])
elif sys.argv[1] == "refused":
    agent("stranger").run_sync(shop.REFUND)  # The model server has no lines for it, and answers 400.
else:
    agent("extractor", output_type=Refund).run_sync(shop.REFUND)
