"""LangGraph's patterns, LangMem and the supervisor: langchain_graphs.py CASE INSTRUMENTATION"""

import operator
from typing import Annotated, TypedDict

from langchain.agents import create_agent
from langchain_core.messages import AnyMessage
from langchain_tracing import ask, main, model, span
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.store.memory import InMemoryStore
from langgraph_supervisor import create_supervisor
from langmem import create_memory_store_manager
from langmem.short_term import SummarizationNode
from pydantic import BaseModel


class Summarised(MessagesState):
    context: dict
    summarized_messages: list[AnyMessage]


def summarise(config):
    coach = model("gemini-2.5-flash")
    shorten = SummarizationNode(
        model=model("gpt-4.1-mini"),
        token_counter=len,
        max_tokens=10,
        max_tokens_before_summary=4,
        max_summary_tokens=2,
    )

    def reply(state):
        return {"messages": [coach.invoke([("system", "You coach home bakers."), *state["summarized_messages"]])]}

    graph = StateGraph(Summarised).add_sequence([("summarize", shorten), reply]).add_edge(START, "summarize")
    chat = graph.compile(checkpointer=InMemorySaver(), name="baking_coach")
    turns = ["My rye starter smells of nail polish.", "The kitchen is about 27 degrees.", "Can I bake on Saturday?"]
    with span("coaching_chat"):
        return [ask(chat, words, config) for words in turns]


class Titled(MessagesState):
    title: str


def remember(config):
    store, runner = InMemoryStore(), model("claude-sonnet-4-6")
    store.put(("memories",), "shoes", {"kind": "Memory", "content": {"content": "Owns trail shoes"}})
    manager = create_memory_store_manager(model("gpt-4.1-mini"), namespace=("memories",), store=store)

    def respond(state):
        known = "\n".join(item.value["content"]["content"] for item in store.search(("memories",)))
        prompt = f"You suggest running routes.\n<memories>\n{known}\n</memories>"
        return {"messages": [runner.invoke([("system", prompt), *state["messages"]])]}

    def learn(state):
        manager.invoke({"messages": state["messages"]})

    def label(state):
        request = ("user", "Give this conversation a title of at most five words.")
        return {"title": model("claude-haiku-4-5").invoke([*state["messages"], request]).text}

    graph = StateGraph(Titled).add_sequence([respond, learn, label]).add_edge(START, "respond")
    words = "My left knee hates descents, so where can I run 8 km?"
    with span("route_request"):
        return ask(graph.compile(store=store, name="route_finder"), words, config)


class Plan(BaseModel):
    """The steps to follow."""

    steps: list[str]


class Progress(BaseModel):
    """The steps that are left, or else the response to the user."""

    steps: list[str]
    response: str


class Planned(TypedDict):
    input: str
    plan: list[str]
    past_steps: Annotated[list, operator.add]
    response: str


def plan(config):
    def cloud_cover(site: str) -> str:
        """Get the night's cloud cover."""
        return "8% after 22:00"

    def moonset(site: str) -> str:
        """Get the time at which the moon sets."""
        return "sets 23:17, waxing crescent"

    thinker = model("gpt-4.1")
    executor = create_agent(
        model("gpt-4.1-mini"), [cloud_cover, moonset], system_prompt="You carry out one step.", name="executor"
    )

    def planner(state):
        messages = [("system", "Come up with a simple plan for the objective."), ("user", state["input"])]
        return {"plan": thinker.with_structured_output(Plan).invoke(messages).steps}

    def execute(state):
        step, steps = state["plan"][0], "\n".join(state["plan"])
        task = f"For the following plan:\n{steps}\n\nYou are tasked with executing step 1, {step}."
        return {"past_steps": [(step, ask(executor, task, None))]}

    def replan(state):
        prompt = "Update the plan, or respond to the user.\nObjective: {input}\nPlan: {plan}\nDone: {past_steps}"
        progress = thinker.with_structured_output(Progress).invoke(prompt.format(**state))
        return {"plan": progress.steps, "response": progress.response}

    graph = StateGraph(Planned).add_sequence([planner, execute, replan]).add_edge(START, "planner")
    graph.add_conditional_edges("replan", lambda state: END if state["response"] else "execute")
    return graph.compile().invoke({"input": "Is tonight any good for meteors at Crow Ridge?"}, config)["response"]


def supervise(config):
    def count_costumes(kind: str) -> str:
        """Count the costumes in store."""
        return "rail C: 11 clean, 3 at the laundry"

    wardrobe = create_agent(
        model("gpt-4.1-mini"), [count_costumes], system_prompt="You keep the wardrobe.", name="wardrobe"
    )
    team = create_supervisor([wardrobe], model=model("gpt-4.1"), prompt="You manage a theatre's backstage.")
    return ask(team.compile(), "Do we have twelve pirate coats for the matinee?", config)


main(summarise, remember, plan, supervise)
