"""Pydantic AI's tools and outputs: pydantic_ai_tool_use.py SITUATION INSTRUMENTATION"""

import asyncio
import base64
import sys
from datetime import date

from pydantic import BaseModel
from pydantic_ai import (
    Agent,
    BinaryContent,
    ModelRequest,
    ModelRetry,
    ToolReturn,
    UsageLimitExceeded,
    UsageLimits,
    WebSearchTool,
)
from pydantic_ai.capabilities import NativeTool
from pydantic_ai.direct import model_request
from pydantic_ai_tracing import traced

PHOTO = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)


class Quote(BaseModel):
    offer: str
    total_eur: float


async def structured():
    agent = Agent(
        "openai-chat:gpt-4.1-mini", name="hire_clerk", instructions="You quote for canoe hire.", output_type=Quote
    )

    @agent.tool_plain
    def day_rate(day: date, boats: int) -> dict:
        """Price boats for a day."""
        return {"per_boat_eur": 38, "band": "high-summer"}

    @agent.output_validator
    def check_total(quote: Quote) -> Quote:
        if quote.total_eur != 3 * 38:
            raise ModelRetry("The total must cover every boat.")
        return quote

    print((await agent.run("What would three canoes cost on 17 July 2027?")).output)


async def image():
    agent = Agent("anthropic:claude-haiku-4-5", name="tile_matcher", instructions="You match floor tiles.")

    @agent.tool_plain
    def sample_photo(code: str) -> ToolReturn:
        """Fetch the photo of a sample."""
        photo = BinaryContent(PHOTO, media_type="image/png")
        return ToolReturn("range Verdigris, 14 boxes left", content=["Showroom photo of the sample:", photo])

    prompt = ["Do you sell a tile like this cracked one?", BinaryContent(PHOTO, media_type="image/png")]
    print((await agent.run(prompt)).output)


async def inner_model():
    agent = Agent("openai-chat:gpt-4.1", name="plant_doctor", instructions="You diagnose garden plants from photos.")

    @agent.tool_plain
    async def read_leaflet(disease: str) -> str:
        """Get the gist of the leaflet on a disease."""
        leaflet = "Leaflet 44: Diplocarpon rosae overwinters on litter and spreads by splashing."
        request = ModelRequest.user_text_prompt(leaflet, instructions="Turn the leaflet into one line of advice.")
        return (await model_request("openai-chat:gpt-4.1-mini", [request])).text

    prompt = ["What are these blotches on my rose?", BinaryContent(PHOTO, media_type="image/png")]
    print((await agent.run(prompt)).output)


async def server_side():
    agent = Agent(
        "anthropic:claude-sonnet-4-6",
        name="sky_guide",
        instructions="You plan stargazing nights.",
        capabilities=[NativeTool(WebSearchTool())],
        model_settings={"max_tokens": 1024},  # With a higher limit, the reply is streamed.
    )

    @agent.tool_plain
    def reserve_dome(night: str) -> str:
        """Reserve the club's dome."""
        return "slot D-308 held, 22:00 to 02:00"

    print((await agent.run("Look up when the Lyrids are best and get me the dome for it.")).output)


async def step_limit():
    agent = Agent("google:gemini-2.5-flash", name="parts_finder", instructions="You find spare parts for mopeds.")

    @agent.tool_plain
    def search_stock(term: str) -> list[str]:
        """Search the shelves."""
        return []

    @agent.tool_plain
    def ask_wholesaler(term: str) -> None:
        """Look for an offer from the wholesaler."""

    try:
        await agent.run("Have we got a choke cable for a 1978 Velo 50?", usage_limits=UsageLimits(request_limit=3))
    except UsageLimitExceeded as error:
        print(error)


async def parallel():
    taster = Agent("openai-responses:gpt-4.1-mini", name="lot_grader", instructions="You grade one lot of coffee.")
    buyer = Agent("anthropic:claude-sonnet-4-6", name="green_buyer", instructions="You buy green coffee.")

    @taster.tool_plain
    async def cupping_sheet(lot: str) -> str:
        """Read a lot's cupping sheet."""
        await asyncio.sleep(1.2 if lot == "K7" else 0.1)
        return {"K7": "score=87.5 defects=0", "R2": "score=79.0 defects=6"}[lot]

    @buyer.tool_plain
    async def grade_lot(lot: str) -> str:
        """Have a lot graded."""
        await asyncio.sleep(0 if lot == "K7" else 0.3)
        return (await taster.run(f"Give your verdict on lot {lot}.")).output

    print((await buyer.run("Which should we take, K7 or R2?")).output)


if __name__ == "__main__":
    with traced(sys.argv[2], "handle message"):
        asyncio.run(globals()[sys.argv[1]]())
