"""A town's services on LangChain and LangGraph: town_langchain.py CASE INSTRUMENTATION"""

from typing import Literal

from langchain.agents import create_agent
from langchain.agents.middleware import ModelFallbackMiddleware, SummarizationMiddleware, TodoListMiddleware
from langchain.agents.structured_output import ToolStrategy
from langchain_core.tools import tool
from langchain_tracing import ask, main, model, span
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, interrupt
from pydantic import BaseModel

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="


def permits(config):
    def zone_of(street: str) -> str:
        """Find a street's parking zone."""
        return "zone=K controlled=Mon-Sat 08:00-18:30"

    def permit_tariff(zone: str, fuel: str) -> str:
        """Get the yearly price of a resident's permit."""
        return "base=96 surcharge=40 currency=GBP"

    agent = create_agent(
        model("claude-sonnet-4-6"),
        [zone_of, permit_tariff],
        system_prompt="You handle residents' parking permits.",
        middleware=[SummarizationMiddleware(model("gpt-4.1-mini"), trigger=("messages", 8), keep=("messages", 2))],
        checkpointer=InMemorySaver(),
        name="permit_desk",
    )
    turns = (
        "We're moving to Tanyard Lane next month. Do we need a permit to park?",
        "How much for a diesel estate?",
        "Ok. Which papers should I have ready?",
    )
    with span("permit conversation"):
        return [ask(agent, words, config) for words in turns]


class Department(BaseModel):
    """The department that should answer."""

    department: Literal["waste_services", "highways"]


def sofa(config):
    def free_rounds(postcode: str) -> str:
        """List the bulky waste rounds that have room."""
        return "round B7 on 12 Jan has 3 spaces left"

    def book_collection(round_id: str, item: str) -> str:
        """Book a collection, once the resident accepts the fee."""
        if not interrupt({"item": item, "fee_gbp": 28}):
            return "The fee was declined."
        return "booked=true ref=BW-5512 charged=28"

    classifier = model("gpt-4.1-mini").with_structured_output(Department)

    def triage(state) -> Command[Literal["waste_services", "highways"]]:
        choice = classifier.invoke([("system", "Choose the department for this enquiry."), *state["messages"]])
        return Command(goto=choice.department)

    llm, tools = model("gpt-4.1", streaming=True, stream_usage=True), [free_rounds, book_collection]
    graph = StateGraph(MessagesState).add_node(triage).add_edge(START, "triage")
    graph.add_node(create_agent(llm, tools, system_prompt="You arrange waste collections.", name="waste_services"))
    graph.add_node(create_agent(llm, system_prompt="You log road defects.", name="highways"))
    app = graph.compile(checkpointer=InMemorySaver(), name="council_front_door")
    with span("resident enquiry"):
        ask(app, "Can someone take away an old sofa from TN4 8QX? Earliest date please.", config)
        return app.invoke(Command(resume=True), config)["messages"][-1].text


def fair(config):
    def site_record(site: str) -> str:
        """Read the estates register."""
        return {"Corn Square": "pitches=34 power=yes surface=setts", "Mill Green": "pitches=60 power=no"}[site]

    surveyor = create_agent(
        model("claude-haiku-4-5"), [site_record], system_prompt="You assess one site for an event.", name="surveyor"
    )

    @tool
    def assess_site(brief: str) -> str:
        """Have the surveyor assess one site."""
        return surveyor.invoke({"messages": [("user", brief)]})["messages"][-1].text

    agent = create_agent(
        model("gpt-4.1"),
        [assess_site],
        system_prompt="You organise the town's events.",
        middleware=[TodoListMiddleware(system_prompt="Keep a to-do list.", tool_description="Write the to-do list.")],
        name="events_officer",
    )
    return ask(agent, "Corn Square or Mill Green for the spring food fair? We have 30 stalls with fridges.", config)


class CleaningJob(BaseModel):
    """A job for the street cleaning crew."""

    work: str
    asset: str
    target_days: int


def graffiti(config):
    def nearest_asset(place: str) -> str:
        """Find the council's asset nearest to a place."""
        return "SH-114, polycarbonate panels, owner=council"

    agent = create_agent(
        model("claude-sonnet-4-6", max_retries=0),
        [nearest_asset],
        system_prompt="You turn street reports into jobs.",
        middleware=[ModelFallbackMiddleware(model("gemini-2.5-flash"))],
        response_format=ToolStrategy(CleaningJob),
        name="street_reports",
    )
    words = {"type": "text", "text": "This appeared overnight on the bus shelter outside the baths."}
    photo = {"type": "image", "base64": PIXEL, "mime_type": "image/png"}
    return agent.invoke({"messages": [("user", [words, photo])]}, config)["structured_response"]


main(permits, sofa, fair, graffiti)
