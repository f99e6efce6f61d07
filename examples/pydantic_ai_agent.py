"""A Pydantic AI orchestrator with two sub-agents. The call to `attach` is all that otel_runtree needs."""

from pydantic_ai import Agent, ModelRetry

import otel_runtree

otel_runtree.attach("runs/")
Agent.instrument_all()

MODEL = "openai-chat:gpt-4.1-mini"
orchestrator = Agent(MODEL, name="orchestrator", instructions="You are the orchestrator. Delegate, then answer.")
researcher = Agent(MODEL, name="researcher", instructions="You are the researcher. Look things up.")
booker = Agent(MODEL, name="booker", instructions="You are the booker. Reserve rooms.")


@researcher.tool_plain
def get_weather(city: str) -> str:
    """Get the forecast."""
    return "Sunny with a light wind, 24 °C"


@researcher.tool_plain
def search_sights(query: str) -> str:
    """Search for sights."""
    return "Three good stops: Belém, Alfama, Oceanário"


@booker.tool_plain
def book_hotel(name: str) -> str:
    """Book Hotel Azul or Casa Verde."""
    if name == "Hotel Azul":
        raise ModelRetry("no rooms left on those dates")
    return "Confirmed under reference CV-7731"


@orchestrator.tool_plain
async def ask_researcher(task: str) -> str:
    """Delegate research."""
    return (await researcher.run(task)).output


@orchestrator.tool_plain
async def ask_booker(task: str) -> str:
    """Delegate booking."""
    return (await booker.run(task)).output


print(orchestrator.run_sync("Plan two days in Lisbon and book me a room.").output)
