"""Pydantic AI over several runs: pydantic_ai_dialogues.py SITUATION INSTRUMENTATION [bare]"""

import asyncio
import sys

from anthropic import AsyncAnthropic
from pydantic import BaseModel
from pydantic_ai import Agent, DeferredToolRequests, DeferredToolResults, RunContext, ToolDenied
from pydantic_ai.capabilities import ProcessHistory
from pydantic_ai.exceptions import RunCancelled
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.providers.anthropic import AnthropicProvider
from pydantic_ai_tracing import traced


async def summarising():
    condenser = Agent(
        "anthropic:claude-haiku-4-5",
        name="condenser",
        instructions="Summarise this conversation for later use. Keep figures, and leave out small talk.",
    )

    async def condense(messages):
        if len(messages) < 7:
            return messages
        summary = await condenser.run("Write the summary now.", message_history=messages[:-1])
        return summary.new_messages() + messages[-1:]

    agent = Agent(
        "anthropic:claude-sonnet-4-6",
        name="apiary_adviser",
        instructions="You advise a beekeeper. Be brief.",
        capabilities=[ProcessHistory(condense)],
    )

    @agent.tool_plain
    def hive_scale(hive: str) -> str:
        """Read the scale under a hive."""
        return {"orchard": "gross 31.4 kg, falling 90 g daily", "meadow": "gross 42.8 kg, level"}[hive]

    history = []
    for words in (
        "How heavy is the orchard hive today?",
        "Is that enough to get them through winter?",
        "And does the meadow one need feeding too?",
    ):
        history = (await agent.run(words, message_history=history)).all_messages()


async def trimming():
    def keep_recent(messages):
        return messages[-3:]

    agent = Agent(
        "google:gemini-2.5-flash",
        name="knitting_tutor",
        instructions="You teach knitting.",
        capabilities=[ProcessHistory(keep_recent)],
    )
    history = []
    for words in ("Which needles go with aran yarn?", "How many stitches for a hat?", "When do I start the crown?"):
        async with agent.run_stream(words, message_history=history) as result:
            await result.get_output()
        history = result.all_messages()


class Review(BaseModel):
    approved: bool
    remarks: str


async def reflection():
    writer = Agent("openai-chat:gpt-4.1", name="label_writer", instructions="You write museum labels. Use 25 words.")
    critic = Agent(
        "openai-chat:gpt-4.1-mini",
        name="curator",
        instructions="You review labels for young visitors. Approve only plain language.",
        output_type=Review,
    )
    draft = await writer.run("I need a label for our brass astrolabe, case 12.")
    while not (review := (await critic.run(f"Label under review:\n{draft.output}")).output).approved:
        draft = await writer.run(f"Revise the label. Remarks: {review.remarks}", message_history=draft.all_messages())
    print(draft.output)


async def router():
    tariffs = Agent("google:gemini-2.5-flash", name="tariff_desk", instructions="You explain water tariffs.")
    leaks = Agent("google:gemini-2.5-flash", name="leak_desk", instructions="You deal with reports of leaks.")

    @leaks.tool_plain
    def dispatch_crew(street: str, severity: str) -> dict:
        """Send a repair crew."""
        return {"job": "WK-5521", "eta_minutes": 50}

    async def to_tariff_desk(ctx: RunContext, reason: str) -> str:
        """Choose this for prices and bills."""
        return (await tariffs.run(ctx.prompt)).output

    async def to_leak_desk(ctx: RunContext, reason: str) -> str:
        """Choose this for escaping water."""
        return (await leaks.run(ctx.prompt)).output

    switchboard = Agent(
        "google:gemini-2.5-flash",
        name="switchboard",
        instructions="Pick the desk for each message. Never answer it yourself.",
        output_type=[to_tariff_desk, to_leak_desk],
    )
    print((await switchboard.run("Water is bubbling up through the pavement on Quarry Lane.")).output)


async def fallback():
    first = AnthropicModel(
        "claude-sonnet-4-6", provider=AnthropicProvider(anthropic_client=AsyncAnthropic(max_retries=0))
    )
    agent = Agent(FallbackModel(first, "openai-chat:gpt-4.1"), name="kiln_helper", instructions="You help potters.")
    titler = Agent("openai-chat:gpt-4.1-mini", name="titler", instructions="Name this chat in four words or fewer.")

    @agent.tool_plain
    def firing_log(kiln: int) -> str:
        """Read a kiln's last firing."""
        return "peak 1222 C, door opened at 310 C"

    question = "Why did everything from kiln 2 come out crazed?"
    reply = await agent.run(question)
    await titler.run(f"User: {question}\nAssistant: {reply.output}")


async def approval():
    agent = Agent(
        "openai-responses:gpt-4.1",
        name="backup_keeper",
        instructions="You look after backups.",
        output_type=[str, DeferredToolRequests],
    )

    @agent.tool_plain
    def list_snapshots(volume: str) -> list[str]:
        """List a volume's snapshots."""
        return ["snap-jan (410 GB)", "snap-feb (385 GB)"]

    @agent.tool_plain(requires_approval=True)
    def drop_snapshot(snapshot: str) -> str:
        """Delete a snapshot for good."""
        return f"{snapshot} erased, blocks reclaimed"

    paused = await agent.run("Clear the old snapshots off the render volume.")
    decisions = DeferredToolResults()
    for call in paused.output.approvals:
        allowed = call.args_as_dict()["snapshot"] == "snap-jan"
        decisions.approvals[call.tool_call_id] = allowed or ToolDenied("Refused: under audit hold until June")
    print((await agent.run(message_history=paused.all_messages(), deferred_tool_results=decisions)).output)


async def cancellation():
    agent = Agent("anthropic:claude-haiku-4-5", name="archive_guide", instructions="You search a newspaper archive.")
    scanning = asyncio.Event()

    @agent.tool_plain
    async def scan_issues(phrase: str, years: str) -> str:
        """Search the scanned issues."""
        if years != "1931":
            scanning.set()
            await asyncio.sleep(60)
        return "one hit: 1931-08-14, p. 3, Great Airship Passes Over Town"

    async def press_stop(run):
        await scanning.wait()
        await asyncio.sleep(0.3)
        run.cancel()

    try:
        async with agent.iter("Find every mention of the airship.") as run:
            stop = asyncio.create_task(press_stop(run))
            async for _ in run:
                pass
    except RunCancelled as cancelled:
        history = cancelled.all_messages()
    await stop
    async with agent.run_stream_events("Too slow, just try 1931.", message_history=history) as events:
        async for _ in events:
            pass


if __name__ == "__main__":
    with traced(sys.argv[2], None if sys.argv[3:] == ["bare"] else "chat request"):
        asyncio.run(globals()[sys.argv[1]]())
