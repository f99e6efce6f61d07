"""The scenario on LangChain's create_agent, streamed, with a checkpointer and ModelRetryMiddleware."""

import desk
from langchain.agents import create_agent
from langchain.agents.middleware import ModelRetryMiddleware
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver


def ask(graph, text, config=None):
    events = graph.stream({"messages": [{"role": "user", "content": text}]}, config, stream_mode=["messages", "values"])
    return [value for mode, value in events if mode == "values"][-1]["messages"][-1].text


def agent(name, *more, **options):
    model = ChatOpenAI(model=desk.OPENAI, max_retries=0, streaming=True, stream_usage=True)
    retry = ModelRetryMiddleware(initial_delay=0.1)
    return create_agent(
        model,
        [*desk.TOOLS[name], *more],
        name=name,
        system_prompt=desk.INSTRUCTIONS[name],
        middleware=[retry],
        **options,
    )


def billing_specialist(task: str) -> str:
    """Ask billing a question."""
    return ask(agent(desk.SUB), task)


def run(**config):
    main = agent(desk.MAIN, billing_specialist, checkpointer=InMemorySaver())
    for turn in desk.TURNS:
        print(ask(main, turn, {"configurable": {"thread_id": "ticket-5521"}} | config))
