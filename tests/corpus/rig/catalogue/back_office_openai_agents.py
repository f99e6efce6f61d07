"""The back office on the OpenAI Agents SDK. Usage: back_office_openai_agents.py INSTRUMENTATION API FEATURE ...

The features are apart (a trace for each turn), stream, and reason (the refusal has words of its own).
"""

import asyncio
import sys
from contextlib import ExitStack

import agents
import back_office_story as story
from agents import Agent, Runner, SQLiteSession, function_tool
from long_run_tracing import plain_span
from openai_agents_tracing import instrument

INSTRUMENTATION, API, *FEATURES = sys.argv[1:]
agents.set_default_openai_api(API)
instrument(INSTRUMENTATION)

tools = [function_tool(one, needs_approval=True) for one in story.CHANGES]
tools += map(function_tool, (story.search_terms, *story.READS))
billing = Agent("billing", instructions=story.BILLING, model="gpt-4.1", tools=tools)
transport = Agent("transport", instructions=story.TRANSPORT, model="gpt-4.1")
reception = Agent("reception", instructions=story.RECEPTION, model="gpt-4.1-mini", handoffs=[billing, transport])
proofreader = Agent("proofreader", instructions=story.REVIEWER, model="gpt-4.1-mini")
note_taker = Agent("note_taker", instructions=story.MEMORY, model="gpt-4.1-mini")
history = SQLiteSession("dispute-7731")


async def run(agent, words):
    if "stream" not in FEATURES:
        return await Runner.run(agent, words, session=history)
    result = Runner.run_streamed(agent, words, session=history)
    async for _ in result.stream_events():
        pass
    return result


async def answer(agent, words):
    result = await run(agent, words)
    if result.interruptions:
        state = result.to_state()
        for call in result.interruptions:
            if story.allowed(call.name):
                state.approve(call)
            else:
                state.reject(call, rejection_message=story.DENIAL if "reason" in FEATURES else None)
        result = await run(agent, state)
    while story.is_note(result.final_output):
        verdict = (await Runner.run(proofreader, result.final_output)).final_output
        if verdict.startswith("ACCEPT"):
            break
        result = await run(agent, story.feedback(verdict))
    print(result.final_output)
    return result.last_agent


async def main():
    with ExitStack() as stack:
        if "apart" not in FEATURES:
            stack.enter_context(plain_span("invoice dispute"))
            stack.enter_context(agents.trace("back office"))
        agent = reception
        for words in story.TURNS:
            with agents.trace("back office", group_id="dispute-7731") if "apart" in FEATURES else ExitStack():
                agent = await answer(agent, words)
                if words == story.TURNS[2]:
                    await Runner.run(note_taker, words)


asyncio.run(main())
