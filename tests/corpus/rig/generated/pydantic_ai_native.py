"""Pydantic AI with its own instrumentation."""

import play
from pydantic_ai import Agent, ModelRetry, UsageLimits

Agent.instrument_all()


def start(name):
    tools, history = play.functions(name, start, ModelRetry), []
    instructions = play.AGENTS[name]["instructions"]
    agent = Agent(f"openai-chat:{play.MODEL}", name=name, instructions=instructions, tools=tools, retries=play.ENOUGH)

    async def ask(text):
        result = await agent.run(text, message_history=history, usage_limits=UsageLimits(request_limit=None))
        history.extend(result.new_messages())
        return result.output

    return ask


play.run(start)
