"""The OpenAI Agents SDK (Responses API, streamed) under AgentOps, with no API key and an OTLP exporter added."""

import asyncio

import agentops
import desk
from agents import Agent, Runner, function_tool
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace.export import BatchSpanProcessor

SINK = "http://127.0.0.1:4318"
# `init` has no argument for the metrics endpoint, so the tracer is set up before it.
agentops.tracer.initialize(
    service_name="support-desk", exporter_endpoint=f"{SINK}/unused", metrics_endpoint=f"{SINK}/v1/metrics"
)
agentops.init(endpoint=SINK, app_url=SINK, auto_start_session=False, env_data_opt_out=True)
agentops.tracer.provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))


def agent(name, *more):
    tools = [*map(function_tool, desk.TOOLS[name]), *more]
    return Agent(name=name, instructions=desk.INSTRUCTIONS[name], model=desk.OPENAI, tools=tools)


async def main():
    speaker, history = agent(desk.MAIN, agent(desk.SUB).as_tool(desk.SUB, desk.DELEGATE)), []
    ticket = agentops.start_trace("handle_ticket")
    for turn in desk.TURNS:
        result = Runner.run_streamed(speaker, [*history, {"role": "user", "content": turn}])
        async for _ in result.stream_events():
            pass
        history = result.to_input_list()
        print(result.final_output)
    agentops.end_trace(ticket)


asyncio.run(main())
