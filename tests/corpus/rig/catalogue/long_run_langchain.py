"""The long story on LangChain or Deep Agents. Usage: long_run_langchain.py plain|deep INSTRUMENTATION MODEL SMALL"""

import sys

import long_run_story as story
from long_run_tracing import instrument

KIND, INSTRUMENTATION, LARGE, SMALL = sys.argv[1:]
span = instrument(INSTRUMENTATION, "langchain")

from langchain.agents import create_agent  # noqa: E402
from langchain.agents.middleware import SummarizationMiddleware, ToolErrorMiddleware  # noqa: E402
from langchain.agents.structured_output import ToolStrategy  # noqa: E402
from langchain.tools import tool  # noqa: E402
from langchain_tracing import model  # noqa: E402
from langgraph.checkpoint.memory import InMemorySaver  # noqa: E402

TOOLS = [story.hire_van, story.road_closures]
WHEN = {"trigger": ("messages", 10), "keep": ("messages", 2)}
SHARED = {"system_prompt": story.MANAGER, "checkpointer": InMemorySaver(), "name": "tour_manager"}
report_errors = ToolErrorMiddleware(lambda error, _: f"Failed: {error}" if isinstance(error, OSError) else None)


def plain(**options):
    """The failure ends the surveyor's run, and the manager is told."""
    surveyor = create_agent(model(SMALL), [story.hall_plan], system_prompt=story.SURVEYOR, name="surveyor")

    @tool(description=story.DELEGATE)
    def ask_surveyor(task: str) -> str:
        return surveyor.invoke({"messages": [{"role": "user", "content": task}]})["messages"][-1].text

    middleware = [SummarizationMiddleware(model(SMALL), **WHEN), report_errors]
    return create_agent(model(LARGE), [ask_surveyor, *TOOLS], middleware=middleware, **SHARED, **options)


def deep(**options):
    """The surveyor is told of the failure, and reports it."""
    from deepagents import create_deep_agent
    from deepagents.backends import StateBackend
    from deepagents.middleware.summarization import SummarizationMiddleware

    surveyor = {
        "name": "surveyor",
        "description": story.DELEGATE,
        "system_prompt": story.SURVEYOR,
        "tools": [story.hall_plan],
        "model": model(SMALL),
        "middleware": [report_errors],
    }
    shorten = SummarizationMiddleware(model(SMALL), backend=StateBackend(), **WHEN)
    return create_deep_agent(model(LARGE), TOOLS, subagents=[surveyor], middleware=[shorten], **SHARED, **options)


build, config = {"plain": plain, "deep": deep}[KIND], {"configurable": {"thread_id": "tour-6"}}
with span("tour chat"):
    print(build().invoke({"messages": [{"role": "user", "content": story.FIRST}]}, config)["messages"][-1].text)
    reporter = build(response_format=ToolStrategy(story.TourSheet))
    print(reporter.invoke({"messages": [{"role": "user", "content": story.SECOND}]}, config)["structured_response"])
