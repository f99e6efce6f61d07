"""A LangGraph orchestrator with two sub-agents, traced by OpenInference. otel_runtree adds only `attach`."""

from langchain.agents import create_agent
from langchain.agents.middleware import ToolErrorMiddleware
from langchain.tools import tool
from openinference.instrumentation.langchain import LangChainInstrumentor

import otel_runtree

otel_runtree.attach("runs/")
LangChainInstrumentor().instrument()


def get_weather(city: str) -> str:
    """Get the forecast."""
    return "Sunny with a light wind, 24 °C"


def search_sights(query: str) -> str:
    """Search for sights."""
    return "Three good stops: Belém, Alfama, Oceanário"


def book_hotel(name: str) -> str:
    """Book Hotel Azul or Casa Verde."""
    if name == "Hotel Azul":
        raise LookupError("no rooms left on those dates")
    return "Confirmed under reference CV-7731"


def agent(name, duty, tools):
    """An agent, as a function from a task to its answer."""
    graph = create_agent(
        "openai:gpt-4.1-mini",
        tools,
        name=name,
        system_prompt=f"You are the {name}. {duty}",
        middleware=[ToolErrorMiddleware(lambda error, _: f"Error: {error}")],
    )

    def ask(task: str) -> str:
        return graph.invoke({"messages": [("user", task)]})["messages"][-1].text

    return ask


researcher = agent("researcher", "Look things up.", [get_weather, search_sights])
booker = agent("booker", "Reserve rooms.", [book_hotel])
team = [
    tool("researcher", description="Delegate research.")(researcher),
    tool("booker", description="Delegate booking.")(booker),
]
orchestrator = agent("orchestrator", "Delegate, then answer.", team)

print(orchestrator("Plan two days in Lisbon and book me a room."))
