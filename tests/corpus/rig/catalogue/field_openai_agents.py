"""Small applications on the OpenAI Agents SDK: field_openai_agents.py CASE INSTRUMENTATION"""

import asyncio
import sys

from agents import (
    Agent,
    GuardrailFunctionOutput,
    MaxTurnsExceeded,
    Runner,
    SQLiteSession,
    WebSearchTool,
    function_tool,
    input_guardrail,
    set_default_openai_api,
    trace,
)
from openai_agents_tracing import instrument
from pydantic import BaseModel

MINI, FULL = "gpt-4.1-mini", "gpt-4.1"


class Relevance(BaseModel):
    reasoning: str
    is_relevant: bool


async def broadband():
    rule = "Decide whether the latest message concerns broadband service."
    checker = Agent("relevance_check", instructions=rule, model=MINI, output_type=Relevance)

    @input_guardrail
    async def on_topic(context, agent, words):
        verdict = (await Runner.run(checker, words, context=context.context)).final_output
        return GuardrailFunctionOutput(verdict, tripwire_triggered=not verdict.is_relevant)

    @function_tool
    def test_line(account: str) -> str:
        """Test a customer's line."""
        return "sync lost 14 times in 24h, fault near cabinet 22"

    @function_tool
    def book_engineer(account: str, slot: str) -> str:
        """Book an engineer's visit."""
        return "appointment ENG-3307 status=confirmed"

    faults = Agent(
        "faults",
        instructions="You fix line faults.",
        model=FULL,
        tools=[test_line, book_engineer],
        input_guardrails=[on_topic],
    )
    billing = Agent("billing", instructions="You explain bills.", model=MINI)
    agent = Agent(
        "reception",
        instructions="You pass customers to the right team.",
        model=MINI,
        handoffs=[faults, billing],
        input_guardrails=[on_topic],
    )
    session = SQLiteSession("chat-618")
    with trace("Broadband support", group_id="chat-618"):
        for words in ("My internet keeps cutting out, account BB-40417.", "Friday morning suits me."):
            agent = (await Runner.run(agent, words, session=session)).last_agent


class RecallNotice(BaseModel):
    headline: str
    units_to_pull: int


async def recall():
    @function_tool
    def stock_by_batch(batch: str) -> str:
        """Count the stock of a batch."""
        return "aisle_6=18 back_room=24"

    agent = Agent(
        "recall_watch",
        instructions="You check product recalls for a grocer.",
        model=FULL,
        tools=[WebSearchTool(), stock_by_batch],
        output_type=RecallNotice,
    )
    print((await Runner.run(agent, "A customer says our tahini has been recalled. Are we affected?")).final_output)


async def invoice():
    set_default_openai_api("chat_completions")

    @function_tool
    def search_invoices(supplier: str, year: int) -> list[str]:
        """Search the purchase ledger."""
        return []

    @function_tool
    def search_mailbox(query: str) -> str:
        """Search the accounts mailbox."""
        raise TimeoutError("mail index did not respond in 10s")

    tools = [search_invoices, search_mailbox]
    agent = Agent("ledger_clerk", instructions="You find suppliers' invoices.", model=MINI, tools=tools)
    try:
        await Runner.run(agent, "Dig out the scaffolding invoice from Ridge Access for the auditors.", max_turns=3)
    except MaxTurnsExceeded as error:
        print(error)


if __name__ == "__main__":
    instrument(sys.argv[2])
    asyncio.run(globals()[sys.argv[1]]())
