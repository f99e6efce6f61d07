"""Small applications on Pydantic AI: field_pydantic_ai.py CASE INSTRUMENTATION [bare]"""

import asyncio
import base64
import sys
from typing import Literal

from pydantic import BaseModel
from pydantic_ai import Agent, BinaryContent, DeferredToolRequests, DeferredToolResults, RunContext, ToolDenied
from pydantic_ai.capabilities import ProcessHistory
from pydantic_ai_tracing import traced

PHOTO = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)


class Claim(BaseModel):
    description: str
    amount_gbp: float
    within_policy: bool


async def receipt():
    agent = Agent(
        "google:gemini-2.5-flash",
        name="expense_reader",
        instructions="You turn receipts into claims.",
        output_type=Claim,
    )

    @agent.tool_plain
    def spending_cap(category: Literal["meals", "travel", "lodging"]) -> dict:
        """Get the cap on a category of spending."""
        return {"cap_gbp": 60, "rule": "EXP-12 per journey"}

    prompt = ["Claim this one from the airport run on Monday.", BinaryContent(PHOTO, media_type="image/png")]
    print((await agent.run(prompt)).output)


async def meals():
    facts = ["Cooks for two"]

    def keep_recent(messages):
        """Keep the last two questions and all that follows them."""
        starts = [n for n, one in enumerate(messages) if any(part.part_kind == "user-prompt" for part in one.parts)]
        return messages[starts[-2:][0] :]

    cook = Agent("anthropic:claude-sonnet-4-6", name="supper_coach", capabilities=[ProcessHistory(keep_recent)])
    keeper = Agent(
        "openai-chat:gpt-4.1-mini",
        name="profile_updater",
        instructions="List lasting facts about the customer that this chat reveals, one on a line.",
    )

    @cook.instructions
    def profile() -> str:
        return "You suggest suppers. Known about the customer: " + "; ".join(facts)

    @cook.tool_plain
    def find_recipe(ingredient: str, avoid: str) -> str:
        """Search the recipes."""
        return "R-208 leek and butter bean gratin, 35 min"

    history, lines = [], []
    for words in (
        "I have a bag of leeks to use up, and I'm allergic to walnuts.",
        "Will it work in an air fryer? I don't own an oven.",
        "What goes on the side?",
    ):
        result = await cook.run(words, message_history=history)
        history = result.all_messages()
        lines += [f"Customer: {words}", f"Coach: {result.output}"]
    facts += (await keeper.run("\n".join(lines))).output.splitlines()


class Review(BaseModel):
    approved: bool
    feedback: str


async def listing():
    translator = Agent("openai-chat:gpt-4.1-mini", name="translator", instructions="Translate into English.")
    writer = Agent("openai-responses:gpt-4.1", name="copywriter", instructions="You write web shop listings.")
    editor = Agent(
        "anthropic:claude-haiku-4-5",
        name="copy_editor",
        instructions="Review a listing. Reject claims that cannot be proved.",
        output_type=Review,
    )

    @writer.tool
    async def supplier_sheet(ctx: RunContext, sku: str) -> str:
        """Get the supplier's sheet for a product, in English."""
        sheet = "Edelstahl, 750 ml, hält 12 Stunden warm."
        return (await translator.run(sheet, usage=ctx.usage)).output

    draft = await writer.run("Write the blurb for flask FL-750, two sentences at most.")
    for _ in range(3):
        review = (await editor.run(draft.output)).output
        if review.approved:
            break
        draft = await writer.run(f"Revise it. Feedback: {review.feedback}", message_history=draft.all_messages())
    print(draft.output)


async def licences():
    agent = Agent(
        "openai-chat:gpt-4.1",
        name="licence_auditor",
        instructions="You keep software seats tidy.",
        output_type=[str, DeferredToolRequests],
    )

    @agent.tool_plain
    def recent_logins(seat: str) -> list[str]:
        """List a seat's logins of the last 90 days."""
        return []

    @agent.tool_plain(requires_approval=True)
    def release_seat(seat: str) -> str:
        """Give a seat back to the vendor."""
        return "released, credit note CN-8841"

    paused = await agent.run("Free up design seats D-4 and D-9 if nobody is using them.")
    first, second = paused.output.approvals
    approvals = {first.tool_call_id: True, second.tool_call_id: ToolDenied("Held for a starter in January.")}
    results = DeferredToolResults(approvals=approvals)
    print((await agent.run(message_history=paused.all_messages(), deferred_tool_results=results)).output)


if __name__ == "__main__":
    with traced(sys.argv[2], None if "bare" in sys.argv else "handle request"):
        asyncio.run(globals()[sys.argv[1]]())
