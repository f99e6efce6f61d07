"""The help desk as a LangGraph graph. Usage: help_desk_langgraph.py INSTRUMENTATION guard|title

The application keeps the history, and sends only the last exchange with each new message, without its tool calls.
"""

import sys

import help_desk_story as story
from langchain.agents import create_agent
from langchain.tools import tool
from langchain_core.messages import AIMessage, SystemMessage
from langchain_core.tracers.langchain import wait_for_all_tracers
from langchain_tracing import instrument, model, span
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Command

INSTRUMENTATION, ASIDE = sys.argv[1:]
config = {"callbacks": instrument(INSTRUMENTATION)}
small = model("gpt-4.1-mini")
engineer = create_agent(small, [story.fault_manual], system_prompt=story.ENGINEER, name="engineer")


@tool(description=story.DELEGATE)
def ask_engineer(task: str) -> str:
    return engineer.invoke({"messages": [{"role": "user", "content": task}]})["messages"][-1].text


tools = [ask_engineer, *story.TOOLS]
large = model("gpt-4.1").bind_tools(tools)


def screen(state):
    if small.invoke([("system", story.GUARD), ("user", state["messages"][-1].text)]).text.startswith("BLOCK"):
        return Command(update={"messages": [AIMessage(story.REFUSAL)]}, goto=END)
    return Command(goto="respond")


def respond(state):
    reply = large.invoke([SystemMessage(story.DESK), *state["messages"]])
    return Command(update={"messages": [reply]}, goto="tools" if reply.tool_calls else END)


graph = StateGraph(MessagesState).add_node(respond).add_node("tools", ToolNode(tools, handle_tool_errors=True))
graph.add_edge("tools", "respond")
if ASIDE == "guard":
    graph.add_node(screen)
graph.add_edge(START, "screen" if ASIDE == "guard" else "respond")
desk = graph.compile(name="solar_desk")

photo = {"type": "image_url", "image_url": {"url": story.PHOTO_URL}}
history = []
with span("support chat"):
    for content in ([{"type": "text", "text": story.TURNS[0]}, photo], *story.TURNS[1:]):
        history.append({"role": "user", "content": content})
        words = desk.invoke({"messages": history[-3:]}, config)["messages"][-1].text
        history.append({"role": "assistant", "content": words})
        if ASIDE == "title" and len(history) == 2:
            small.invoke([("system", story.TITLE), ("user", story.ticket(words))], config)
wait_for_all_tracers()
