"""LangChain's create_agent, streamed, with OpenInference. Middleware retries a refused model call."""

import play
from langchain.agents import create_agent
from langchain.agents.middleware import ModelRetryMiddleware
from langchain_core.tools import StructuredTool, ToolException
from langchain_openai import ChatOpenAI
from openinference.instrumentation.langchain import LangChainInstrumentor

LangChainInstrumentor().instrument(tracer_provider=play.provider)
model = ChatOpenAI(model=play.MODEL, max_retries=0, streaming=True, stream_usage=True)


def start(name):
    functions, history = play.functions(name, start, ToolException), []
    tools = [StructuredTool.from_function(coroutine=function, handle_tool_error=True) for function in functions]
    instructions, retry = play.AGENTS[name]["instructions"], ModelRetryMiddleware(initial_delay=0.01)
    agent = create_agent(model, tools, name=name, system_prompt=instructions, middleware=[retry])

    async def ask(text):
        history[:] = (await agent.ainvoke({"messages": [*history, ("user", text)]}))["messages"]
        return history[-1].text

    return ask


play.run(start)
