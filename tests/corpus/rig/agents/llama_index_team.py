"""LlamaIndex's FunctionAgent, with sub-agents as tools, under OpenInference or (`otel`) OpenTelemetry's own."""

import asyncio
import sys

import scenario
from llama_index.core.agent.workflow import FunctionAgent
from llama_index.llms.openai import OpenAI

if sys.argv[1:] == ["otel"]:
    from opentelemetry.instrumentation.genai.llama_index import LlamaIndexInstrumentor
    from opentelemetry.instrumentation.genai.openai import OpenAIInstrumentor

    OpenAIInstrumentor().instrument()
else:
    from openinference.instrumentation.llama_index import LlamaIndexInstrumentor

LlamaIndexInstrumentor().instrument(tracer_provider=scenario.tracer_provider())


async def run(name, tools, task):
    model = OpenAI(scenario.MODEL, additional_kwargs={"stream_options": {"include_usage": True}})
    agent = FunctionAgent(name=name, llm=model, system_prompt=scenario.INSTRUCTIONS[name], tools=tools)
    return str(await agent.run(task))


print(asyncio.run(scenario.orchestrate_async(run)))
