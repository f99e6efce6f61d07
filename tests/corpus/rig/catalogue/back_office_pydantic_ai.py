"""The back office on Pydantic AI. Usage: back_office_pydantic_ai.py INSTRUMENTATION MODEL SMALL_MODEL [apart] [reason]

With `apart`, only billing runs, each time in a trace of its own. With `reason`, the refusal has words of its own.
"""

import asyncio
import sys

import back_office_story as story
from pydantic_ai import Agent, DeferredToolRequests, DeferredToolResults, ModelRetry, Tool, ToolDenied
from pydantic_ai_tracing import traced

INSTRUMENTATION, LARGE, SMALL, *FEATURES = sys.argv[1:]
APART = "apart" in FEATURES
REFUSAL = ToolDenied(story.DENIAL) if "reason" in FEATURES else False


async def main():
    sorter = Agent(SMALL, name="sorter", instructions=story.ROUTER, output_type=story.Route)
    proofreader = Agent(SMALL, name="proofreader", instructions=story.REVIEWER)
    note_taker = Agent(SMALL, name="note_taker", instructions=story.MEMORY)
    billing = Agent(
        LARGE,
        name="billing",
        instructions=story.BILLING,
        tools=[story.search_terms, *story.READS, *(Tool(one, requires_approval=True) for one in story.CHANGES)],
        output_type=[str, DeferredToolRequests],
    )

    @billing.output_validator
    async def proofread(reply: str) -> str:
        if story.is_note(reply) and (verdict := (await proofreader.run(reply)).output).startswith("REVISE"):
            raise ModelRetry(story.feedback(verdict))
        return reply

    desks = {"billing": billing, "transport": Agent(LARGE, name="transport", instructions=story.TRANSPORT)}
    desk, history = billing if APART else desks[(await sorter.run(story.TURNS[0])).output.desk], []
    for words in story.TURNS:
        result = await desk.run(words, message_history=history)
        if isinstance(result.output, DeferredToolRequests):
            calls = result.output.approvals
            decisions = {call.tool_call_id: story.allowed(call.tool_name) or REFUSAL for call in calls}
            results = DeferredToolResults(approvals=decisions)
            result = await desk.run(message_history=result.all_messages(), deferred_tool_results=results)
        history = result.all_messages()
        print(result.output)
    if not APART:
        await note_taker.run(story.TURNS[2])


with traced(INSTRUMENTATION, None if APART else "invoice dispute"):
    asyncio.run(main())
