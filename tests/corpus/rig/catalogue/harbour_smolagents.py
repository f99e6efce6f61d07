"""A code agent on smolagents that runs out of steps, traced by OpenInference."""

from long_run_tracing import native
from openinference.instrumentation.smolagents import SmolagentsInstrumentor
from smolagents import CodeAgent, LogLevel, OpenAIModel, tool


@tool
def fuel_log(month: str) -> list:
    """Get each van's fuel and distance in a month.

    Args:
        month: The month, as YYYY-MM.
    """
    return [{"van": "V1", "litres": 212, "km": 2650}, {"van": "V2", "litres": 305, "km": 2440}]


native("smolagents")
SmolagentsInstrumentor().instrument()
agent = CodeAgent([fuel_log], OpenAIModel("gpt-4.1"), name="fleet_analyst", max_steps=2, verbosity_level=LogLevel.OFF)
print(agent.run("Which of our vans was the thirstiest in November?"))
