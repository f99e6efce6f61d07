"""Pydantic AI on Gemini, with the main agent's tools in a traced MCP server that has its own service name."""

import asyncio
import os
import sys
from pathlib import Path

import desk
import pydantic_desk
from fastmcp.client.transports import StdioTransport
from google import genai
from pydantic_ai.mcp import MCPToolset
from pydantic_ai.models.google import GoogleModel
from pydantic_ai.providers.google import GoogleProvider

desk.tracer_provider()
client = genai.Client(http_options={"base_url": desk.URL, "retry_options": {"attempts": 2, "initial_delay": 0.1}})
model = GoogleModel(desk.GEMINI, provider=GoogleProvider(client=client))
script, env = str(Path(__file__).with_name("shop_mcp.py")), os.environ | {"OTEL_SERVICE_NAME": "shop-tools"}
asyncio.run(
    pydantic_desk.run(model, toolsets=[MCPToolset(StdioTransport(sys.executable, [script], env=env, keep_alive=False))])
)
