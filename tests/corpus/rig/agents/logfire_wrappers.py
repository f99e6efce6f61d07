"""Logfire's wrappers. The argument picks a plain loop (`openai`, `anthropic`) or the OpenAI Agents SDK (`agents`)."""

import sys

import logfire
import plain_loop

logfire.configure(send_to_logfire=False, console=False, metrics=False)


def run_loop(chat):
    return plain_loop.run(
        chat,
        agent=lambda name: logfire.instrument(name, record_return=True),
        tool=lambda call: logfire.instrument(call.name, record_return=True),
    )


if sys.argv[1] == "agents":
    import openai_agents_team
    from agents import set_trace_processors

    set_trace_processors([])  # The SDK's own processor would post to OpenAI.
    logfire.instrument_openai_agents()
    print(openai_agents_team.run())
elif sys.argv[1] == "anthropic":
    from anthropic import Anthropic

    logfire.instrument_anthropic()
    print(run_loop(plain_loop.AnthropicChat(Anthropic())))
else:
    from openai import OpenAI

    logfire.instrument_openai()
    print(run_loop(plain_loop.OpenAIChat(OpenAI())))
