"""The back office on LangChain or LangGraph. Usage: back_office_langchain.py agent|graph INSTRUMENTATION MODEL SMALL

With `apart` after these, each invocation is left in a trace of its own. With `short`, the chat ends before the note.
"""

import sys
from contextlib import nullcontext

import back_office_story as story
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware, after_model
from langchain_core.documents import Document
from langchain_core.messages import HumanMessage, SystemMessage, ToolMessage
from langchain_core.retrievers import BaseRetriever
from langchain_core.tools import create_retriever_tool
from langchain_core.tracers.langchain import wait_for_all_tracers
from langchain_tracing import instrument, model, span
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command, Send, interrupt

KIND, INSTRUMENTATION, LARGE, SMALL, *FEATURES = sys.argv[1:]
config = {"callbacks": instrument(INSTRUMENTATION), "configurable": {"thread_id": "dispute-7731"}}
large, small, store = model(LARGE), model(SMALL), InMemoryStore()
tools = [*story.READS, *story.CHANGES]


class TermsRetriever(BaseRetriever):
    def _get_relevant_documents(self, query, *, run_manager):
        return [Document(passage, metadata={"source": "terms.md"}) for passage in story.TERMS]


def objection(reply):
    verdict = small.invoke([("system", story.REVIEWER), ("user", reply.text)]).text
    return HumanMessage(story.feedback(verdict)) if verdict.startswith("REVISE") else None


def remember(words, options=None):
    fact = small.invoke([("system", story.MEMORY), ("user", words)], options).text
    store.put(("preferences",), "letters", {"fact": fact})


def agent():
    """Middleware does the approval and the review. There is no router."""

    @after_model(can_jump_to=["model"])
    def proofread(state, runtime):
        if story.is_note(state["messages"][-1].text) and (message := objection(state["messages"][-1])):
            return {"messages": [message], "jump_to": "model"}
        return None

    return create_agent(
        large,
        [create_retriever_tool(TermsRetriever(), "search_terms", story.search_terms.__doc__), *tools],
        system_prompt=story.BILLING,
        middleware=[proofread, HumanInTheLoopMiddleware({one.__name__: True for one in story.CHANGES})],
        checkpointer=InMemorySaver(),
        name="billing",
    )


class State(MessagesState):
    search: str
    passages: list[str]


def graph():
    def sort_request(state):
        if state.get("passages"):
            return Command(goto="billing")
        route = small.with_structured_output(story.Route).invoke([SystemMessage(story.ROUTER), *state["messages"]])
        return Command(update={"search": route.search}, goto="look_up" if route.desk == "billing" else END)

    def look_up(state):
        return {"passages": [one.page_content for one in TermsRetriever().invoke(state["search"])]}

    def billing(state):
        reply = large.bind_tools(tools).invoke([SystemMessage(story.with_terms(state["passages"])), *state["messages"]])
        if reply.tool_calls:
            goto = "supervisor" if reply.tool_calls[0]["name"] == "issue_credit" else "tools"
        else:
            goto = "proofread" if story.is_note(reply.text) else END
        return Command(update={"messages": [reply]}, goto=goto)

    def supervisor(state):
        calls = state["messages"][-1].tool_calls
        decisions = interrupt({"action_requests": calls})["decisions"]
        granted = [call for call, one in zip(calls, decisions, strict=True) if one["type"] == "approve"]
        refusals = [
            ToolMessage(story.DENIAL, tool_call_id=call["id"], name=call["name"], status="error")
            for call in calls
            if call not in granted
        ]
        return Command(update={"messages": refusals}, goto=[Send("tools", [call]) for call in granted])

    def proofread(state):
        message = objection(state["messages"][-1])
        return Command(update={"messages": [message]}, goto="billing") if message else Command(goto="keep_preferences")

    def keep_preferences(state):
        remember(story.TURNS[2])

    builder = StateGraph(State).add_node("tools", ToolNode(tools))
    for node in (sort_request, look_up, billing, supervisor, proofread, keep_preferences):
        builder.add_node(node)
    builder.add_edge(START, "sort_request")
    builder.add_edge("look_up", "billing").add_edge("tools", "billing")
    return builder.compile(InMemorySaver(), store=store, name="back_office")


def decide(request):
    return {"type": "approve"} if story.allowed(request["name"]) else {"type": "reject", "message": story.DENIAL}


office = {"agent": agent, "graph": graph}[KIND]()
with nullcontext() if "apart" in FEATURES else span("invoice dispute"):
    for words in story.TURNS[: 2 if "short" in FEATURES else 3]:
        result = office.invoke({"messages": [{"role": "user", "content": words}]}, config)
        for pause in result.get("__interrupt__", ()):
            decisions = [decide(one) for one in pause.value["action_requests"]]
            result = office.invoke(Command(resume={"decisions": decisions}), config)
        print(result["messages"][-1].text)
    if KIND == "agent" and "short" not in FEATURES:
        remember(story.TURNS[2], config)
wait_for_all_tracers()
