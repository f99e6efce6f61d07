"""A plain OpenAI loop under LangSmith's @traceable and client wrapper, exporting to OpenTelemetry only."""

import os

import plain_loop
import scenario
from langsmith import Client, traceable
from langsmith.wrappers import wrap_openai
from openai import OpenAI

os.environ.update(LANGSMITH_TRACING="true", LANGSMITH_TRACING_MODE="otel")
scenario.tracer_provider()
client = Client()

print(
    plain_loop.run(
        plain_loop.OpenAIChat(wrap_openai(OpenAI())),
        agent=lambda name: traceable(name=name, client=client),
        tool=lambda call: traceable(name=call.name, run_type="tool"),
    )
)
client.flush()
