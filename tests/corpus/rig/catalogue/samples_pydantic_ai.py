"""After the Code Mode guide of Pydantic AI's harness. Usage: samples_pydantic_ai.py INSTRUMENTATION"""

import sys

from pydantic_ai import Agent
from pydantic_ai_harness import CodeMode
from pydantic_ai_tracing import traced

agent = Agent(
    "anthropic:claude-sonnet-4-6",
    name="solar_clerk",
    instructions="You report on solar roofs.",
    capabilities=[CodeMode()],
)


@agent.tool_plain
def roof_yield(roof: str) -> dict[str, float]:
    """Get a roof's output for last month, and its size."""
    return {"barn": {"kwh": 913.5, "panels": 18}, "dairy": {"kwh": 447.25, "panels": 10}}[roof]


with traced(sys.argv[1], None):
    print(agent.run_sync("Which did better per panel last month, the barn or the dairy?").output)
