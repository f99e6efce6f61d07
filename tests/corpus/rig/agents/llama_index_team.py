"""LlamaIndex's FunctionAgent under OpenInference, with sub-agents as tools."""

import asyncio

import scenario
from llama_index.core.agent.workflow import FunctionAgent
from llama_index.llms.openai import OpenAI
from openinference.instrumentation.llama_index import LlamaIndexInstrumentor

LlamaIndexInstrumentor().instrument(tracer_provider=scenario.tracer_provider())


async def run(name, tools, task):
    model = OpenAI(scenario.MODEL, additional_kwargs={"stream_options": {"include_usage": True}})
    agent = FunctionAgent(name=name, llm=model, system_prompt=scenario.INSTRUCTIONS[name], tools=tools)
    return str(await agent.run(task))


print(asyncio.run(scenario.orchestrate_async(run)))
