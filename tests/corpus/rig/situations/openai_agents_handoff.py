"""One agent hands the conversation to another. The argument names the instrumentation."""

import sys

import scenario
import shop
from agents import Agent, Runner, function_tool, set_trace_processors

set_trace_processors([])  # The SDK's own processor would post to OpenAI.
if sys.argv[1] == "logfire":
    import logfire

    logfire.configure(send_to_logfire=False, console=False, metrics=False).instrument_openai_agents()
else:
    if sys.argv[1] == "openllmetry":
        from opentelemetry.instrumentation.openai_agents import OpenAIAgentsInstrumentor
    else:
        from openinference.instrumentation.openai_agents import OpenAIAgentsInstrumentor
    OpenAIAgentsInstrumentor().instrument(tracer_provider=scenario.tracer_provider())

tools = [function_tool(shop.find_order)]
cashier = Agent("cashier", instructions="You are the cashier.", model=scenario.MODEL, tools=tools)
receptionist = Agent("receptionist", instructions="You are the receptionist.", model=scenario.MODEL, handoffs=[cashier])
print(Runner.run_sync(receptionist, shop.REFUND).final_output)
