"""A town's businesses on Pydantic AI: town_pydantic_ai.py CASE INSTRUMENTATION"""

import asyncio
import sys
from datetime import date

from pydantic_ai import Agent, RunContext
from pydantic_ai.capabilities import ProcessHistory
from pydantic_ai_tracing import traced


async def cleaner():
    def last_two_questions(messages):
        starts = [n for n, one in enumerate(messages) if any(part.part_kind == "user-prompt" for part in one.parts)]
        return messages[starts[-2:][0] :]

    agent = Agent(
        "google:gemini-2.5-flash",
        name="dry_cleaner",
        instructions="You answer a dry cleaner's customers.",
        capabilities=[ProcessHistory(last_two_questions)],
    )

    @agent.tool_plain
    def ticket_status(ticket: int) -> dict:
        """Look up a ticket."""
        return {"garment": "wool overcoat", "stage": "awaiting_press", "due": "2027-01-05"}

    @agent.tool_plain
    def arrange_delivery(ticket: int, day: date) -> str:
        """Put a ticket on the van."""
        return "van run V2, window 1600-1800"

    history = []
    for words in ("Is my coat done? Ticket 7731.", "Could you drop it round on Thursday?", "Can I pay the driver?"):
        history = (await agent.run(words, message_history=history)).all_messages()


async def library():
    notes = {"reading": "Finished the lighthouse trilogy; needs large print."}
    agent = Agent("anthropic:claude-sonnet-4-6", name="reader_adviser", instructions="You recommend library books.")
    namer = Agent("openai-chat:gpt-4.1-mini", name="thread_namer", instructions="Give this chat a short title.")

    @agent.tool_plain
    def recall_notes() -> dict:
        """Read what is remembered about this reader."""
        return notes

    @agent.tool_plain
    def remember(topic: str, note: str) -> str:
        """Remember something about this reader."""
        notes[topic] = note
        return f"Stored; {len(notes)} notes on file"

    @agent.tool_plain
    def search_shelves(genre: str, large_print: bool) -> list[str]:
        """Search the catalogue."""
        return ["The Salt Ledger (LP 823.9, on shelf)"]

    words = "Something new for the weekend please. I've gone off anything gory."
    async with agent.run_stream_events(words) as events:
        async for event in events:
            last = event
    print((await namer.run(f"User: {words}\nAssistant: {last.result.output}")).output)


async def planning():
    agent = Agent("openai-responses:gpt-4.1", name="planning_clerk", instructions="You explain planning cases.")
    digester = Agent("anthropic:claude-haiku-4-5", name="digester", instructions="Boil these public comments down.")
    fetching = asyncio.Event()

    @agent.tool
    async def public_comments(ctx: RunContext, case: str) -> str:
        """Get the gist of the comments on a case."""
        comments = "1. Lorries at 5am will wake us.\n2. No room to unload.\n3. Glad to see the old bank in use."
        return (await digester.run(comments, usage=ctx.usage)).output

    @agent.tool_plain
    async def fetch_drawings(case: str) -> str:
        """Fetch the scanned drawings from the archive."""
        fetching.set()
        await asyncio.sleep(60)
        return "12 sheets"

    run = asyncio.create_task(agent.run("What do neighbours think of case 26/0419, and where would the flue go?"))
    await fetching.wait()
    await asyncio.sleep(1)
    run.cancel()  # The visitor presses Stop.
    await asyncio.gather(run, return_exceptions=True)


if __name__ == "__main__":
    with traced(sys.argv[2], None if sys.argv[1] == "planning" else "chat session"):
        asyncio.run(globals()[sys.argv[1]]())
