"""Small applications on LangChain and LangGraph: field_langchain.py CASE INSTRUMENTATION"""

import operator
from typing import Annotated, Literal, TypedDict

from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware, ModelFallbackMiddleware, SummarizationMiddleware
from langchain_core.documents import Document
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.retrievers import BaseRetriever
from langchain_tracing import ask, main, model, span
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.types import Command, Send
from pydantic import BaseModel


class Handbook(BaseRetriever):
    def _get_relevant_documents(self, query, *, run_manager):
        return [
            Document("Up to five unused days roll into the next leave year.", metadata={"source": "leave.md"}),
            Document("Rolled days lapse on 31 March and are not paid out.", metadata={"source": "expiry.md"}),
        ]


class Route(BaseModel):
    """Where the message goes."""

    destination: Literal["handbook", "small_talk"]


class HandbookState(MessagesState):
    destination: str
    context: str


def handbook(config):
    writer = model("claude-haiku-4-5")

    def classify(state):
        rule = "Choose handbook for questions on company policy, and small_talk for anything else."
        chooser = model("gpt-4.1-mini").with_structured_output(Route)
        return {"destination": chooser.invoke([("system", rule), state["messages"][-1]]).destination}

    def retrieve(state):
        return {"context": "\n\n".join(one.page_content for one in Handbook().invoke(state["messages"][-1].text))}

    def generate(state):
        rule = f"Answer staff questions from these passages only.\n\n{state['context']}"
        return {"messages": [writer.invoke([("system", rule), *state["messages"]])]}

    def small_talk(state):
        return {"messages": [writer.invoke([("system", "Reply in one friendly line."), *state["messages"]])]}

    graph = StateGraph(HandbookState).add_node(classify).add_sequence([retrieve, generate]).add_node(small_talk)
    graph.add_edge(START, "classify")
    routes = {"handbook": "retrieve", "small_talk": "small_talk"}
    graph.add_conditional_edges("classify", lambda state: state["destination"], routes)
    app = graph.compile(checkpointer=InMemorySaver(), name="people_portal")
    turns = ["Can I carry my leftover holiday into next year?", "Lovely, that saves my ski week."]
    with span("portal_chat"):
        return [ask(app, words, config) for words in turns]


def dns(config):
    def list_records(zone: str) -> list[dict]:
        """List the records of a zone."""
        return [{"id": "rec_71", "name": "shop", "type": "A", "value": "192.0.2.14", "ttl": 3600}]

    def update_record(record_id: str, value: str) -> str:
        """Point a record at another address."""
        return "change CH-5530 published to 4 name servers"

    agent = create_agent(
        model("gpt-4.1", streaming=True, stream_usage=True),
        [list_records, update_record],
        system_prompt="You manage DNS for a hosting company's customers.",
        middleware=[
            SummarizationMiddleware(model("gpt-4.1-mini"), trigger=("messages", 7), keep=("messages", 2)),
            HumanInTheLoopMiddleware({"update_record": True}),
        ],
        checkpointer=InMemorySaver(),
        name="zone_keeper",
    )
    with span("support_session"):
        ask(agent, "Where does the shop subdomain of bakery.example point?", config)
        ask(agent, "We changed hosts, move it to 192.0.2.88 please.", config)
        return agent.invoke(Command(resume={"decisions": [{"type": "approve"}]}), config)["messages"][-1].text


class Plan(BaseModel):
    """The checks to make."""

    checks: list[str]


class SiteState(TypedDict):
    question: str
    checks: list[str]
    findings: Annotated[list[str], operator.add]
    report: str


def sites(config):
    def footfall(street: str) -> str:
        """Get the footfall and the rent of a street."""
        walkers, rent = {"Mill Lane": (2140, 1350), "Quay Road": (5980, 2100)}[street]
        return f"weekday_walkers={walkers} rent_pcm={rent}"

    analyst = create_agent(model("gpt-4.1-mini"), [footfall], system_prompt="You assess one site.", name="site_analyst")

    def plan(state):
        planner = model("gpt-4.1").with_structured_output(Plan)
        rule = "Split the request into independent checks."
        return {"checks": planner.invoke([("system", rule), ("user", state["question"])]).checks}

    def investigate(task):
        return {"findings": [analyst.invoke({"messages": [("user", task["check"])]})["messages"][-1].text]}

    def conclude(state):
        prompt = f"Question: {state['question']}\n\nFindings:\n" + "\n".join(state["findings"])
        return {"report": model("gpt-4.1").invoke([("system", "Write a short recommendation."), ("user", prompt)]).text}

    graph = StateGraph(SiteState).add_node(plan).add_node(investigate).add_node(conclude)
    graph.add_edge(START, "plan").add_edge("investigate", "conclude").add_edge("conclude", END)
    graph.add_conditional_edges("plan", lambda state: [Send("investigate", {"check": one}) for one in state["checks"]])
    question = "Where should we open our second juice bar, Mill Lane or Quay Road?"
    return graph.compile(name="site_selection").invoke({"question": question}, config)["report"]


def churn(config):
    def cancellations(month: int, year: int) -> dict:
        """Count the subscriptions that ended in a month."""
        return {"ended": 412, "active_at_start": 10300, "top_reason": "price_rise"}

    agent = create_agent(
        model("gpt-4.1", max_retries=0),
        [cancellations],
        system_prompt="You answer questions on subscription figures.",
        middleware=[ModelFallbackMiddleware(model("gemini-2.5-flash"))],
        name="metrics_analyst",
    )
    prompt = ChatPromptTemplate.from_template("Give this chat a name of at most five words.\n\nQ: {q}\nA: {a}")
    namer = (prompt | model("gpt-4.1-mini") | StrOutputParser()).with_config(run_name="name_thread")
    words = "How bad was churn in October 2026?"
    with span("POST /threads"):
        reply = ask(agent, words, config)
        return reply, namer.invoke({"q": words, "a": reply}, config)


main(handbook, dns, sites, churn)
