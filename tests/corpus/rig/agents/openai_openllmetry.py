"""A plain OpenAI loop under OpenLLMetry, with Traceloop's agent and tool decorators."""

import os

os.environ["TRACELOOP_TELEMETRY"] = "false"  # Old releases ignore telemetry_enabled.

import plain_loop
from openai import OpenAI
from traceloop.sdk import Traceloop
from traceloop.sdk.decorators import agent, tool

Traceloop.init(app_name="trip-planner", api_endpoint=os.environ["OTEL_EXPORTER_OTLP_ENDPOINT"], telemetry_enabled=False)

chat = plain_loop.OpenAIChat(OpenAI())
print(plain_loop.run(chat, agent=lambda name: agent(name=name), tool=lambda call: tool(name=call.name)))
