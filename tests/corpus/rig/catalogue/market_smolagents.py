"""A code agent on smolagents that plans first, traced by OpenInference."""

from long_run_tracing import native
from openinference.instrumentation.smolagents import SmolagentsInstrumentor
from smolagents import CodeAgent, LogLevel, OpenAIModel, tool


@tool
def till_totals(market: str) -> dict:
    """Get the takings of the last market days, and the fee for a pitch.

    Args:
        market: The market's name.
    """
    books = {"riverside": {"takings": [410, 385, 465], "fee": 60}, "square": {"takings": [520, 300, 440], "fee": 95}}
    return books[market]


native("smolagents")
SmolagentsInstrumentor().instrument()
model = OpenAIModel("gpt-4.1")
agent = CodeAgent([till_totals], model, name="stall_books", planning_interval=5, verbosity_level=LogLevel.OFF)
print(agent.run("I can only keep one cheese stall, riverside or square. Which pays better?"))
