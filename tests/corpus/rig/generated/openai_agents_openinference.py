"""The OpenAI Agents SDK on the Responses API, with OpenInference in place of its own processor. It plays handoffs."""

import play
from agents import Agent, Runner, function_tool
from openinference.instrumentation.openai_agents import OpenAIAgentsInstrumentor

OpenAIAgentsInstrumentor().instrument(tracer_provider=play.provider, exclusive_processor=True)


def agent(name):
    script = play.AGENTS[name]
    tools = [
        function_tool(one, failure_error_function=lambda _, error: str(error)) for one in play.functions(name, start)
    ]
    handoffs = [agent(script["successor"])] if script["successor"] else []
    return Agent(name=name, instructions=script["instructions"], model=play.MODEL, tools=tools, handoffs=handoffs)


def start(name):
    first, history = agent(name), []

    async def ask(text):
        result = await Runner.run(first, [*history, {"role": "user", "content": text}], max_turns=play.ENOUGH)
        history[:] = result.to_input_list()
        return result.final_output

    return ask


play.run(start)
