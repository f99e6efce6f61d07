"""The help desk on LangChain. Usage: help_desk_langchain.py INSTRUMENTATION MODEL SMALL_MODEL [apart]

With `apart`, each turn is left in a trace of its own.
"""

import sys
from contextlib import nullcontext

import help_desk_story as story
from langchain.agents import create_agent
from langchain.agents.middleware import (
    ModelFallbackMiddleware,
    SummarizationMiddleware,
    ToolErrorMiddleware,
    before_agent,
)
from langchain.tools import tool
from langchain_core.messages import AIMessage
from langchain_core.tracers.langchain import wait_for_all_tracers
from langchain_tracing import ask, instrument, model, span
from langgraph.checkpoint.memory import InMemorySaver

INSTRUMENTATION, LARGE, SMALL, *FEATURES = sys.argv[1:]
config = {"callbacks": instrument(INSTRUMENTATION), "configurable": {"thread_id": "ticket-88"}}
small = model(SMALL)
engineer = create_agent(small, [story.fault_manual], system_prompt=story.ENGINEER, name="engineer")


@tool(description=story.DELEGATE)
def ask_engineer(task: str) -> str:
    return engineer.invoke({"messages": [{"role": "user", "content": task}]})["messages"][-1].text


@before_agent(can_jump_to=["end"])
def screen(state, runtime):
    if small.invoke([("system", story.GUARD), ("user", state["messages"][-1].text)]).text.startswith("BLOCK"):
        return {"messages": [AIMessage(story.REFUSAL)], "jump_to": "end"}
    return None


desk = create_agent(
    model(LARGE, max_retries=0),
    [ask_engineer, *story.TOOLS],
    system_prompt=story.DESK,
    middleware=[
        screen,
        SummarizationMiddleware(small, trigger=("messages", 12), keep=("messages", 2)),
        ModelFallbackMiddleware(small),
        ToolErrorMiddleware(lambda error, _: f"Failed: {error}" if isinstance(error, OSError) else None),
    ],
    checkpointer=InMemorySaver(),
    name="solar_desk",
)
photo = {"type": "image", "base64": story.PHOTO, "mime_type": "image/png"}
with nullcontext() if "apart" in FEATURES else span("support chat"):
    ask(desk, [{"type": "text", "text": story.TURNS[0]}, photo], config)
    for words in story.TURNS[1:]:
        print(ask(desk, words, config))
wait_for_all_tracers()
