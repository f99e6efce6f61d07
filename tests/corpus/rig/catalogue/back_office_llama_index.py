"""The back office's first two turns as a LlamaIndex AgentWorkflow, under OpenInference."""

import asyncio

import back_office_story as story
from llama_index.core import Document, MockEmbedding, VectorStoreIndex
from llama_index.core.agent.workflow import AgentWorkflow, FunctionAgent
from llama_index.core.memory import ChatMemoryBuffer
from llama_index.core.tools import RetrieverTool
from llama_index.core.workflow import Context, HumanResponseEvent, InputRequiredEvent
from llama_index.llms.openai import OpenAI
from long_run_tracing import native
from openinference.instrumentation.llama_index import LlamaIndexInstrumentor

index = VectorStoreIndex.from_documents([Document(text=one) for one in story.TERMS], embed_model=MockEmbedding(4))
span = native("llama_index")
LlamaIndexInstrumentor().instrument()
small, memory = OpenAI("gpt-4.1-mini"), ChatMemoryBuffer.from_defaults(token_limit=4000)


async def ask_supervisor(context, name):
    request = InputRequiredEvent(prefix=f"Allow {name}?", tool=name)
    reply = await context.wait_for_event(HumanResponseEvent, request, name, requirements={"tool": name})
    if reply.response != "yes":
        raise PermissionError(story.DENIAL)


async def issue_credit(ctx: Context, invoice: int, amount: float) -> str:
    """Issue a credit note."""
    await ask_supervisor(ctx, "issue_credit")
    return story.issue_credit(invoice, amount)


async def waive_fee(ctx: Context, invoice: int) -> str:
    """Cancel the late fee of an invoice."""
    await ask_supervisor(ctx, "waive_fee")
    return story.waive_fee(invoice)


def agent(name, instructions, llm, **options):
    return FunctionAgent(name=name, description=name, system_prompt=instructions, llm=llm, streaming=False, **options)


async def say(office, context, words):
    run = office.run(words, ctx=context, memory=memory)
    async for event in run.stream_events():
        if isinstance(event, InputRequiredEvent):
            decision = "yes" if story.allowed(event.tool) else "no"
            run.ctx.send_event(HumanResponseEvent(response=decision, tool=event.tool))
    return str(await run)


async def main():
    terms = RetrieverTool.from_defaults(index.as_retriever(), name="search_terms", description="Search the terms.")
    tools = [terms, *story.READS, issue_credit, waive_fee]
    billing = agent("billing", story.BILLING, OpenAI("gpt-4.1"), tools=tools, can_handoff_to=[])
    office = AgentWorkflow([agent("reception", story.RECEPTION, small), billing], root_agent="reception")
    context = Context(office)
    with span("invoice dispute"):
        for words in story.TURNS[:2]:
            print(await say(office, context, words))


asyncio.run(main())
